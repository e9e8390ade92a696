import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

from megastyle.evaluation.bleu import ORDERS, bleu, self_bleu
from tests.helpers import cli

sentences = st.lists(st.lists(st.sampled_from("abcd"), max_size=9).map(" ".join), min_size=2, max_size=6)


def nltk(sample, references, order):
    others = [each.split() for each in references]
    return sentence_bleu(others, sample.split(), [1 / order] * order, SmoothingFunction().method1)


@given(samples=sentences, references=sentences)
def test_both_equal_nltk(samples, references):
    against_real, against_own = bleu(samples, references), self_bleu(samples)
    for order in ORDERS:
        assert against_real[order] == pytest.approx([nltk(each, references, order) for each in samples])
        others = [samples[:number] + samples[number + 1 :] for number in range(len(samples))]
        assert against_own[order] == pytest.approx(list(map(nltk, samples, others, [order] * len(samples))))


def test_the_command_reads_files_as_they_are_saved(tmp_path, capsys):
    samples, references = tmp_path / "samples.txt", tmp_path / "references.txt"
    samples.write_bytes(b"\xef\xbb\xbfa b c d\r\n\r\na b e f \r\n")
    references.write_text("a b c d\n")
    found = json.loads(cli(capsys, "bleu", samples, "--references", references, "--json"))
    assert [found["bleu"]["1"], found["self_bleu"]["2"]] == pytest.approx([0.75, (1 / 2 * 1 / 3) ** 0.5])
    references.write_text("\n")
    assert "holds no sentences" in cli(capsys, "bleu", samples, "--references", references, status=2)
