import shutil
import sys

import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

import megastyle
from megastyle import StyleCode, UsageError
from megastyle.config.decoding import Decoding
from megastyle.decoding.sampling import choose_tokens, penalize_repeats
from megastyle.demo.corpus import example_of_each_style
from megastyle.kernels.packing import Packing
from megastyle.models.portable import UNSTEERED
from tests.helpers import cli, execute, read_lines, write_lines

EXAMPLES = example_of_each_style()
VERSE, LEGAL = EXAMPLES["verse"], EXAMPLES["legal"]
REQUESTS = [
    ("The", VERSE),
    ("A much longer context, with a comma,", LEGAL[:40]),
    ("And so", [VERSE, LEGAL]),
    ("Stir", LEGAL),
]


@pytest.mark.parametrize(("code_only", "strength"), [(True, 0), (True, 1.5), (False, 0), (False, 1.5)])
def test_cached_decoding_equals_uncached(model, code_only, strength):
    context, reference, new = model.tokenizer.encode("The old house"), "Stir well, then serve.", []
    prefix = [] if code_only else model.tokenizer.encode(reference) + 2 * model.tokenizer.encode("\n")

    def next_logits(tokens, steering):
        return model.decoder.output(model.decoder.trunk(*Packing.pack([tokens], model.device), steering))[-1]

    for _ in range(24):
        text = prefix + context + new
        styled, bare = next_logits(text, model.steering(reference)), next_logits(context + new, UNSTEERED)
        for token in () if code_only else set(text):
            repeats = any(text[start : start + 4] == [*text[-3:], token] for start in range(len(text)))
            begins = model.tokenizer.decode([token])[0] in " .,;:!?"
            styled[token] -= (
                torch.inf if repeats and begins else 0.3 * new.count(token) + 2 * begins * new[-2:].count(token)
            )
        likely = styled >= styled.topk(200).values[-1]
        new.append(int((styled + strength * (styled - bare)).masked_fill(~likely, -torch.inf).argmax()))
    options = {"temperature": 0, "max_new_tokens": 24, "code_only": code_only, "strength": strength}
    assert model.generate("The old house", reference, **options) == model.tokenizer.decode(new)


@pytest.mark.parametrize(
    "options", [{"temperature": 0}, {}, {"code_only": True, "top_k": 0, "top_p": 0.9, "repetition_penalty": 1.3}]
)
def test_batched_equals_single_equals_streamed(model, options):
    options = options | {"seed": 7, "max_new_tokens": 20}
    single = [model.generate(*request, **options) for request in REQUESTS]
    assert model.generate_many(REQUESTS, **options) == single
    assert model.generate_many(REQUESTS[::-1], batch_size=3, **options) == single[::-1]
    assert ["".join(model.stream(*request, **options)) for request in REQUESTS] == single
    assert len(set(single)) > 1


def test_seeds_and_repeated_requests_give_new_samples(model):
    texts = [text for seed in (0, 1, None, None) for text in model.generate_many([REQUESTS[0]] * 2, seed=seed)]
    assert len(set(texts)) == 8


def test_a_text_ends_at_the_end_token_but_not_before_the_minimum(run):
    model = megastyle.load(run, precision="fp32")
    end = model.tokenizer.end_of_text
    model.decoder.output.register_forward_hook(
        lambda *call: call[2].index_fill(1, torch.tensor([end]).to(model.device), 99)
    )
    assert model.generate("The", VERSE) == ""
    assert len(list(model.stream("The", VERSE, min_new_tokens=5, temperature=0))) == 5


@pytest.mark.parametrize(("temperature", "top_k", "top_p"), [(1.0, 0, 1.0), (0.6, 7, 1.0), (1.4, 12, 0.8)])
def test_sampling_draws_from_transformers_distribution(temperature, top_k, top_p):
    torch.manual_seed(0)
    logits = wanted = 2 * torch.randn(1, 30)
    for warper in (TemperatureLogitsWarper(temperature), TopKLogitsWarper(top_k or 30), TopPLogitsWarper(top_p)):
        wanted = warper(None, wanted)
    uniforms = (torch.arange(10_000, dtype=torch.float64) + 0.5) / 10_000
    chosen = choose_tokens(
        logits.expand(10_000, -1), uniforms, Decoding(temperature=temperature, top_k=top_k, top_p=top_p)
    )
    torch.testing.assert_close(chosen.bincount(minlength=30) / 10_000, wanted[0].softmax(0), atol=2e-4, rtol=0)


def test_the_repetition_penalty_ignores_the_offset_of_the_logits():
    logits, seen = torch.tensor([[2.0, 1.9, -1.0]]), torch.tensor([[True, False, False]])
    torch.testing.assert_close(penalize_repeats(logits - 100, seen, 1.5), penalize_repeats(logits, seen, 1.5))
    assert penalize_repeats(logits, seen, 1.5).argmax() == 1


def test_the_whole_of_a_long_reference_counts(model):
    long = " ".join(EXAMPLES.values())
    assert len(model.tokenizer.encode(long)) > model.decoder.shape.positions
    assert not torch.allclose(model.encode(long).vector, model.encode(long[:-200]).vector, atol=1e-4)
    assert model.generate("word " * 140, long, max_new_tokens=60, min_new_tokens=60)


def test_codes_save_load_and_blend(model, frozen_run, tmp_path):
    verse, legal = model.encode(VERSE), model.encode(LEGAL)
    verse.save(tmp_path / "verse.safetensors")
    options = {"code_only": True, "temperature": 0}
    loaded = StyleCode.load(tmp_path / "verse.safetensors")
    assert model.generate("The", loaded, **options) == model.generate("The", VERSE, **options)
    torch.testing.assert_close(StyleCode.blend([verse, legal]).vector, model.encode([VERSE, LEGAL]).vector)
    torch.testing.assert_close(
        StyleCode.blend([verse, legal], [3, 1]).vector, 0.75 * verse.vector + 0.25 * legal.vector
    )
    with pytest.raises(UsageError, match="made by another model"):
        megastyle.load(frozen_run).generate("The", verse)


def test_the_command_answers_files_as_the_api_does(run, model, tmp_path, capsys):
    records = [{"id": f"r{n}", "context": context, "reference": own} for n, (context, own) in enumerate(REQUESTS)]
    requests, out = write_lines(tmp_path / "in.jsonl", records), tmp_path / "new" / "out.jsonl"
    for seed in (1, 2):
        cli(capsys, "generate", run, "--input", requests, "--out", out, "--seed", seed, "--precision", "fp32")
    for seed, path in [(1, out.with_name("out.jsonl.1")), (2, out)]:
        wanted = model.generate_many(REQUESTS, seed=seed)
        assert read_lines(path) == [{"id": f"r{n}", "text": text} for n, text in enumerate(wanted)]
    assert "does not hold earlier answers" in cli(
        capsys, "generate", run, "--input", requests, "--out", requests, status=2
    )


def test_a_moved_run_generates_without_deepspeed(run, model, tmp_path):
    moved = shutil.copytree(run, tmp_path / "moved")
    files = [tmp_path / "verse.txt", tmp_path / "legal.txt"]
    files[0].write_bytes(("\ufeff" + VERSE + "\n").replace("\n", "\r\n").encode())
    files[1].write_text(LEGAL)
    program = "import sys; sys.modules['deepspeed'] = None; from megastyle.cli.main import main; main()"
    options = ["--context", "And so", "--reference", *files, "--temperature", 0, "--precision", "fp32"]
    printed = execute(sys.executable, "-c", program, "generate", moved, *options).stdout
    assert printed == model.generate("And so", [VERSE, LEGAL], temperature=0) + "\n"


@pytest.mark.parametrize(
    ("record", "options", "message"),
    [
        ({"context": " ", "reference": "x y"}, [], "line 2: The context is empty"),
        ({"context": "x", "reference": "\n"}, [], "line 2: The reference is empty"),
        ({"context": "x"}, [], "line 2: There is no reference"),
        ({"context": "x", "reference": 5}, [], "must be text"),
        ({"contxt": "x", "reference": "x"}, [], "its fields are ['contxt'"),
        ({"context": "word " * 600, "reference": "x"}, [], "the model holds 512"),
        ({"context": "x", "reference": "x" * 1_000_001}, [], "longer than 1,000,000"),
        ({"context": "x", "reference": "x"}, ["--temperature", "-1"], "temperature is -1.0"),
        ({"context": "x", "reference": "x"}, ["--min-new-tokens", "99"], "from 0 to max-new-tokens"),
    ],
)
def test_bad_requests_are_named_before_any_is_answered(run, tmp_path, capsys, record, options, message):
    requests = write_lines(tmp_path / "in.jsonl", [{"context": "Fine", "reference": "Fine too"}, record])
    assert message in cli(capsys, "generate", run, "--input", requests, "--out", tmp_path / "out", *options, status=2)
    assert not (tmp_path / "out").exists()
