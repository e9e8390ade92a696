import re
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2LMHeadModel

import megastyle
from megastyle.decoding import loop
from megastyle.models.modeling_megastyle import MegastyleForCausalLM
from megastyle.pipeline import exporting
from tests.helpers import cli, execute, saved_tensors
from tests.test_generate import LEGAL, VERSE

CONTEXTS, REFERENCES = ["The", "A much longer context, with a comma,"], [VERSE, LEGAL[:59]]


@pytest.fixture(scope="module", params=["run", "frozen_run"])
def source(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def full(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports") / "full"
    assert megastyle.export(source, folder) < 1e-4
    return folder


def batch_for(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    references = tokenizer(REFERENCES, padding=True, return_tensors="pt")
    inputs = tokenizer(CONTEXTS, padding=True, return_tensors="pt")
    return tokenizer, {**inputs, "reference_ids": references.input_ids, "reference_mask": references.attention_mask}


@pytest.mark.parametrize("options", [{}, {"code_only": True}, {"strength": 2.0}, {"strength": 0.0}])
def test_the_full_export_decodes_padded_batches_as_we_do(source, full, options, monkeypatch):
    (tokenizer, inputs), options = batch_for(full), options | {"max_new_tokens": 20, "min_new_tokens": 20}
    model = MegastyleForCausalLM.from_pretrained(full)
    output = model.generate(**inputs, **options, do_sample=False, return_dict_in_generate=True, output_scores=True)
    assert torch.equal(output.sequences[:, :-20], inputs["input_ids"])
    scores = []
    monkeypatch.setattr(loop, "choose_tokens", lambda logits, *rest: scores.append(logits.cpu()) or logits.argmax(-1))
    for folder in (source, full):
        ours = megastyle.load(folder, precision="fp32")
        wanted = [ours.generate(*request, **options) for request in zip(CONTEXTS, REFERENCES, strict=True)]
        assert tokenizer.batch_decode(output.sequences[:, -20:]) == wanted
        theirs = torch.stack(output.scores, 1).flatten(0, 1)
        torch.testing.assert_close(theirs.softmax(-1), torch.cat(scores[-40:]).softmax(-1), atol=1e-3, rtol=1e-3)


def test_the_full_export_takes_beams_and_several_samples(full):
    model, (_, inputs) = MegastyleForCausalLM.from_pretrained(full), batch_for(full)
    beams = {"num_beams": 3, "do_sample": False, "max_new_tokens": 8}
    alone = {name: rows[1:] for name, rows in inputs.items()}
    assert torch.equal(model.generate(**inputs, **beams)[1:], model.generate(**alone, **beams))
    sampled = model.generate(**inputs, num_return_sequences=3, max_new_tokens=5, return_dict_in_generate=True).sequences
    assert torch.equal(sampled[:, :-5], inputs["input_ids"].repeat_interleave(3, 0))


def test_a_code_moves_between_a_run_and_its_export(source, full):
    code = megastyle.load(source, precision="fp32").encode(VERSE)
    exported = megastyle.load(full, precision="fp32")
    torch.testing.assert_close(
        exported.log_probabilities("The sea", code), exported.log_probabilities("The sea", VERSE)
    )


def test_the_stock_export_writes_what_code_only_does(source, tmp_path, capsys):
    (tmp_path / "verse.txt").write_text(VERSE)
    (tmp_path / "legal.txt").write_text(LEGAL)
    stock, references = tmp_path / "stock", ["--reference", tmp_path / "verse.txt", tmp_path / "legal.txt"]
    cli(capsys, "export", source, "--out", stock, *references)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(stock), AutoTokenizer.from_pretrained(stock)
    assert type(model) is GPT2LMHeadModel
    assert not list(stock.glob("*.py"))
    assert {path.stat().st_mode for path in stock.iterdir()} == {(tmp_path / "verse.txt").stat().st_mode}
    inputs = tokenizer(CONTEXTS[1], return_tensors="pt")
    text = tokenizer.decode(model.generate(**inputs, do_sample=False)[0, inputs.input_ids.shape[1] :])
    greedy = ["--context", CONTEXTS[1], "--temperature", 0, "--precision", "fp32"]
    assert cli(capsys, "generate", source, *greedy, "--code-only", *references) == text + "\n"
    assert cli(capsys, "generate", stock, *greedy) == text + "\n"
    wanted = megastyle.load(source, precision="fp32").log_probabilities(CONTEXTS[1], [VERSE, LEGAL])
    torch.testing.assert_close(model(**inputs).logits[0].log_softmax(-1), wanted, atol=1e-4, rtol=0)


def test_the_teacher_exports_as_a_stock_gpt2(run, tmp_path, capsys):
    cli(capsys, "export", run, "--out", tmp_path / "teacher", "--teacher")
    exported = AutoModelForCausalLM.from_pretrained(tmp_path / "teacher").transformer.wte.weight
    assert torch.equal(exported, saved_tensors(run, "teacher")["teacher.trunk.token_embedding.weight"])


def test_a_wrong_export_never_appears(run, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "fold_style", lambda *arguments: None)
    with pytest.raises(megastyle.UsageError, match="differ from the source's"):
        megastyle.export(run, tmp_path / "stock", reference=VERSE)
    assert not list(tmp_path.iterdir())


def test_the_model_cards_example_runs(run, tmp_path):
    megastyle.export(run, tmp_path / "full")
    example = re.search(r"```python\n(.*?)```", (tmp_path / "full" / "README.md").read_text(), re.DOTALL)[1]
    printed = execute(
        sys.executable, "-c", example, cwd=tmp_path / "full", env={"HF_MODULES_CACHE": str(tmp_path / "cache")}
    )
    assert printed.stdout.startswith("The old house stood")
