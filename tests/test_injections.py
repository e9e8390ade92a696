"""Models A, B and C and the label baseline, in decoding and in both exports. test_losses.py has their training."""

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2LMHeadModel

import megastyle
from megastyle.kernels.packing import Packing
from megastyle.models.modeling_megastyle import MegastyleForCausalLM
from tests.helpers import FP32, cli, metrics
from tests.test_export import CONTEXTS, REFERENCES, batch_for

GREEDY = {"max_new_tokens": 12, "min_new_tokens": 12}


def train_variant(run, corpus, folder, settings):
    shared = {"teacher.run": run, "generator.style_weight": 0, "generator.gan_weight": 0}
    quick = {"train.steps": 10, "generator.optimizer.lr": 0.03, "generator.label_weight": 1.0}
    return megastyle.train("tiny", corpus.folder, folder / "run", FP32 | shared | quick | settings)


@pytest.fixture(scope="module", params=["A", "B", "C", "C+"])
def variant(request, run, corpus, tmp_path_factory):
    return train_variant(run, corpus, tmp_path_factory.mktemp("variant"), {"model.injection": request.param})


@torch.no_grad()
def test_cached_and_batched_decoding_equals_uncached(variant):
    model, wanted = megastyle.load(variant, precision="fp32"), []
    torch.manual_seed(0)
    codes = [megastyle.StyleCode(50 * torch.randn(16), model.fingerprint) for _ in CONTEXTS]
    assert not torch.allclose(*(model.log_probabilities(CONTEXTS[1], code) for code in codes), 0, 1e-3)
    for context, code in zip(CONTEXTS, codes, strict=True):
        tokens = model.tokenizer.encode(context)
        for _ in range(12):
            features = model.decoder.trunk(*Packing.pack([tokens], model.device), model.steering(code))
            tokens.append(int(model.decoder.output(features)[-1].argmax()))
        wanted.append(model.tokenizer.decode(tokens[-12:]))
    assert model.generate_many(zip(CONTEXTS, codes, strict=True), code_only=True, temperature=0, **GREEDY) == wanted


@torch.no_grad()
def test_the_full_export_computes_and_decodes_as_we_do(variant, tmp_path):
    assert megastyle.export(variant, tmp_path / "full") < 1e-4
    (tokenizer, inputs), theirs = batch_for(tmp_path / "full"), MegastyleForCausalLM.from_pretrained(tmp_path / "full")
    for options in (GREEDY, GREEDY | {"code_only": True}):
        written = tokenizer.batch_decode(theirs.generate(**inputs, **options, do_sample=False)[:, -12:])
        for source in (variant, tmp_path / "full"):
            ours = megastyle.load(source, precision="fp32")
            assert ours.generate_many(zip(CONTEXTS, REFERENCES, strict=True), temperature=0, **options) == written
    static = theirs.generate(**inputs, **options, do_sample=False, cache_implementation="static", disable_compile=True)
    assert tokenizer.batch_decode(static[:, -12:]) == written

    positions = (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)
    padded = theirs(**inputs, position_ids=positions).logits[0, -1].log_softmax(-1)
    assert_close(padded, ours.log_probabilities(CONTEXTS[0], REFERENCES[0])[-1], atol=1e-4, rtol=0)
    alone = {name: rows[1:] for name, rows in inputs.items()}
    wanted = ours.log_probabilities(CONTEXTS[1], REFERENCES[1])[:-1].gather(1, alone["input_ids"].T[1:]).mean()
    assert_close(theirs(**alone, labels=alone["input_ids"]).loss, -wanted)


def test_the_stock_export_writes_what_code_only_does(variant, tmp_path):
    stock = tmp_path / "stock"
    assert megastyle.export(variant, stock, reference=REFERENCES[0]) < 1e-4
    theirs, tokenizer = AutoModelForCausalLM.from_pretrained(stock), AutoTokenizer.from_pretrained(stock)
    assert type(theirs) is GPT2LMHeadModel
    inputs, ours = tokenizer(CONTEXTS, padding=True, return_tensors="pt"), megastyle.load(variant, precision="fp32")
    wanted = [ours.generate(context, REFERENCES[0], code_only=True, temperature=0, **GREEDY) for context in CONTEXTS]
    assert tokenizer.batch_decode(theirs.generate(**inputs, **GREEDY, do_sample=False)[:, -12:]) == wanted
    assert megastyle.load(stock, precision="fp32").generate(CONTEXTS[1], temperature=0, **GREEDY) == wanted[1]


def test_model_b_trains_and_writes_up_to_its_last_position(corpus, tmp_path):
    settings = {"model.injection": "B", "model.gpt2.positions": 32, "teacher.steps": 1, "comparator.steps": 1}
    model = megastyle.load(megastyle.train("tiny", corpus.folder, tmp_path / "run", settings | {"train.steps": 2}))
    room = 32 - len(model.tokenizer.encode("The"))
    assert model.generate("The", "Stir well.", max_new_tokens=room, min_new_tokens=room)


def test_the_label_baseline_takes_a_styles_name(run, corpus, tmp_path, capsys):
    settings = {"model.injection": "B", "model.code_from": "label", "generator.distill_weight": 0}
    label = train_variant(run, corpus, tmp_path, settings)
    assert {line["stage"] for line in metrics(label)} == {"gan"}
    assert {name for name in metrics(label)[0] if name.startswith("loss/")} == {"loss/lm", "loss/label"}
    model = megastyle.load(label, precision="fp32")
    assert not torch.allclose(*(model.log_probabilities("The", model.label(name)) for name in ("verse", "legal")))

    greedy = ["--context", "The", "--temperature", 0, "--precision", "fp32"]
    cli(capsys, "export", label, "--style", "verse", "--out", tmp_path / "stock")
    written = cli(capsys, "generate", label, *greedy, "--style", "verse", "--code-only")
    assert written == cli(capsys, "generate", tmp_path / "stock", *greedy)
    assert "Give --style one of: fairytale" in cli(capsys, "generate", label, *greedy, status=2)
    assert "Did you mean 'verse'" in cli(capsys, "generate", label, *greedy, "--style", "vers", status=2)
    assert "knows no style by name" in cli(capsys, "generate", run, *greedy, "--style", "verse", status=2)
    assert "with --style" in cli(capsys, "export", label, "--out", tmp_path / "full", status=2)
