"""The lexicon, the decoding aids that lean on it, and the warnings of a GAN that fails."""

from collections import Counter

import pytest
import torch
from torch.testing import assert_close

import megastyle
from megastyle.models.aids import plan_aids
from megastyle.models.portable import Lexicon, Steering
from megastyle.tasks.diagnosis import diagnose_gan
from tests.helpers import BRIEF, metrics
from tests.test_generate import EXAMPLES, REQUESTS


def two_styles():
    """Token 0 is common to both, 1 and 2 belong to one each, and the corpus lacks 3."""
    lexicon = Lexicon(2, 4)
    lexicon.fit(torch.tensor([[500.0, 500, 0, 0], [5000, 0, 5000, 0]]))
    return lexicon


def test_ratios_compare_a_style_with_the_mean_of_the_styles():
    lexicon = two_styles()
    assert_close(lexicon.ratios, torch.tensor([[1.0, 2, 0, 1], [1, 0, 2, 1]]), atol=1e-3, rtol=0)
    assert lexicon.resemblance([0, 1]).argmax() == 0
    assert [float(lexicon.resemblance(text).sum()) for text in ([0, 2], [0, 3])] == pytest.approx([1, 0])
    assert lexicon(torch.tensor([[1.0, 0], [0, 0]])).round(decimals=3).sign().tolist() == [[0, 1, -1, 0], [0, 0, 0, 0]]


def test_it_counts_the_training_split_alone(frozen_run, corpus):
    model, wanted = megastyle.load(frozen_run, precision="fp32", device="cpu"), torch.zeros(421)
    for documents in corpus.documents("train").values():
        rows = [documents.locate(number)[1:] for number in range(documents.ends[-1])]
        counts = Counter(token for row in rows for token in corpus.paragraph(*row)[0].tolist())
        wanted += torch.tensor([counts[token] / counts.total() / 5 for token in range(421)])
    assert_close(model.generator.lexicon.frequencies, wanted)
    assert [corpus.styles[model.encode(text).vector[-5:].argmax()] for text in EXAMPLES.values()] == list(EXAMPLES)


def test_a_strange_reference_gets_guidance_and_its_own_words_instead_of_a_code():
    codes = torch.tensor([[7.0, 1, 0], [7, 0, 0], [7, 0, 0]])
    references, prompts = [[1], [3], []], [[0]] * 3

    def steer(own):
        return Steering(own, logits=two_styles()(own[:, 1:]))

    steering, aids = plan_aids(codes, steer, two_styles(), references, prompts, torch.zeros(4), 2)
    assert steering.bias[:, 0].tolist() == [7, 0, 7]
    assert aids.strengths[:, 0].tolist() == pytest.approx([0, 2, 2])
    assert steering.logits[1].argmax() == 3
    unused, used = (aids(steering.logits.clone(), None, torch.full((3, uses), 3))[1, 3] for uses in (0, 2))
    assert 0 < used < unused / 4


def test_with_a_lexicon_batched_equals_single(frozen_run):
    model, options = megastyle.load(frozen_run, precision="fp32"), {"seed": 7, "max_new_tokens": 20}
    assert model.generate_many(REQUESTS, **options) == [model.generate(*request, **options) for request in REQUESTS]


def test_training_warns_of_an_ignored_code(corpus, tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr("megastyle.training.trainer.log.warning", lambda text, *values: warnings.append(text % values))
    megastyle.train("tiny", corpus.folder, tmp_path / "run", BRIEF | {"generator.optimizer.lr": 1e-9})
    assert len(warnings) == 1
    assert "gan step 4: the decoder ignores the style code" in warnings[0]
    assert abs(metrics(tmp_path / "run")[-1]["val/code_gain"]) < 1e-5


@pytest.mark.parametrize(("loss", "gap", "words"), [(1.3, 0.2, []), (0.001, 20, ["always"]), (1.386, 0, ["same"])])
def test_a_collapsed_discriminator_is_told_from_a_balanced_one(loss, gap, words):
    warnings = diagnose_gan({"code_gain": 0.1, "loss/discriminator": loss, "discriminator_gap": gap})
    assert all(word in warning for word, warning in zip(words, warnings, strict=True))
