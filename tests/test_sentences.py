"""SALSA-TEXT: its corpus, its networks against plain PyTorch, its training on several ranks, and its commands."""

import copy
import csv
import gzip
import json
import re
import shutil

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import megastyle
from benchmarks import salsa_peer
from megastyle.config.recipes import load_settings
from megastyle.data.sampler import PairSampler
from megastyle.demo.corpus import TEXTS
from megastyle.kernels.packing import Packing
from megastyle.models.autoencoder import sentence_shape
from megastyle.models.portable import Steering
from megastyle.models.spectral import follow_weights, normalize_spectrally
from megastyle.models.transformer import Execution
from megastyle.parallel.launcher import Launch
from megastyle.parallel.mesh import join_mesh
from megastyle.tasks.sentence_noise import RowNoise
from megastyle.tasks.sentences import sentence_task
from megastyle.training.stepper import Stepper
from tests.helpers import (
    FP32,
    ROOT,
    assert_same_curves,
    cli,
    execute,
    metrics,
    randomize,
    read_lines,
    saved_tensors,
    texts_of,
    torchrun,
    words,
)

CPU = torch.device("cpu")
ALL = [
    each
    for path in sorted(TEXTS.glob("*.jsonl"))
    for line in read_lines(path)
    for each in re.split(r"(?<=\.)\s+|\n+", line["text"])
]
SENTENCES = sorted({each for each in ALL if 4 < len(each.split()) < 14})
RECIPES = ["salsa-aae", "salsa-arae", "lstm-aae", "lstm-arae", "sentence-lm"]
SMALL = FP32 | {"sentences.width": 16, "sentences.layers": 2, "sentences.heads": 4, "discriminator.width": 16}
SMALL |= {"train.steps": 4, "train.batch_size": 12, "train.log_every": 1, "train.validation_batches": 1}
SMALL |= {"sentences.optimizer.warmup_steps": 0, "sentences.adversarial_warmup": 0}
QUIET = {"sentences.word_dropout": 0, "sentences.head_dropout": 0, "sentences.code_noise": 0}


@pytest.fixture(scope="module")
def sentences(tmp_path_factory):
    (path := tmp_path_factory.mktemp("sentences") / "all.txt").write_text("\n".join(SENTENCES))
    return megastyle.prepare(path, path.parent / "corpus", vocabulary=600)


@pytest.fixture(scope="module")
def runs(sentences):
    return {name: megastyle.train(name, sentences.folder, sentences.folder.parent / name, SMALL) for name in RECIPES}


def build(recipe, corpus, overrides=QUIET):
    torch.manual_seed(0)
    settings = load_settings(recipe, SMALL | overrides)
    shape = sentence_shape(settings.sentences, corpus.tokenizer.size, 50)
    batch = PairSampler(corpus, "train", settings.data, 24, [0]).batch(0, range(24), CPU)
    return sentence_task(settings, shape, corpus.tokenizer, Execution()), batch


def test_googles_format_gives_the_corpus_of_plain_lines(tmp_path, sentences):
    records = [{"graph": {"sentence": each}, "compression": {"text": "Short."}} for each in [*SENTENCES, "word " * 60]]
    text = "\n\n".join(json.dumps(record, indent=2) for record in records)
    (tmp_path / "sent-comp.train01.json.gz").write_bytes(gzip.compress(text.encode()))
    found = megastyle.prepare(tmp_path, tmp_path / "corpus", tokenizer=sentences.folder)
    assert found.fingerprint == sentences.fingerprint
    assert found.manifest["skipped"]["sentences of more than 50 tokens"]["count"] == 1
    splits = [texts_of(found, split)["sentences"] for split in ("train", "validation", "test")]
    assert sorted(text for split in splits for text in split) == SENTENCES


def test_salsa_aae_has_the_losses_and_gradients_of_nn_transformer(sentences):
    task, batch = build("salsa-aae", sentences)
    randomize(task.autoencoder, task.discriminator, std=0.1)
    for _ in range(300):
        follow_weights(task.discriminator)
    autoencoder, discriminator = salsa_peer.Autoencoder(task), salsa_peer.Discriminator(task)
    for _ in range(100):  # torch's spectral norm settles as it is called.
        discriminator(torch.ones(1, 4, 16))
    reconstruction, codes = autoencoder(*autoencoder.padded(batch))
    wanted = reconstruction - task.settings.adversarial_weight * F.logsigmoid(discriminator(codes)).mean()
    notes = {}
    found = sum(each.value for each in task.autoencoder_losses(batch, notes).minimize) / batch.rows
    assert_close([found, notes["codes"]], [wanted, codes], rtol=1e-4, atol=1e-4)
    ours = task.autoencoder.encoder.position_embedding, task.autoencoder.decoder.trunk.position_embedding
    assert_close(torch.autograd.grad(found, ours), torch.autograd.grad(wanted, autoencoder.places), rtol=0, atol=2e-3)

    drawn = F.normalize(copy.deepcopy(notes["noise"]).gaussian(64)).view(-1, 4, 16)
    found = task.discriminator_losses(batch, notes).minimize[0].value / batch.rows
    assert_close(found, salsa_peer.discriminator_loss(discriminator, drawn, codes), rtol=1e-3, atol=0)


def test_a_spectral_norm_tends_to_the_largest_singular_value():
    torch.manual_seed(0)
    layer = nn.Linear(9, 5)
    normalize_spectrally(layer)
    randomize(layer, std=3)
    for _ in range(100):
        follow_weights(layer)
    weight = layer.parametrizations.weight.original
    wanted = weight / torch.linalg.matrix_norm(weight, 2)
    assert_close(*((*torch.autograd.grad(each[0].sum(), weight), each) for each in (layer.weight, wanted)))


@pytest.mark.parametrize("recipe", ["salsa-arae", "lstm-arae"])
def test_the_gradient_penalty_through_zero_is_that_of_plain_pytorch(sentences, recipe):
    (task, batch), (plain, _) = (build(recipe, sentences, {"sentences.discriminator_steps": 2}) for _ in range(2))
    notes, wanted = {}, {}
    for phase in plain.phases:
        optimizer = torch.optim.AdamW(phase.network.parameters(), 1e-3, phase.optimizer.betas, weight_decay=0)
        for other in plain.phases:
            other.network.train(other is phase)
        for _ in range(phase.repeats):
            optimizer.zero_grad()
            (sum(each.value for each in phase.losses(batch, notes).minimize) / batch.rows).backward()
            wanted[phase.name] = float(nn.utils.clip_grad_norm_(phase.network.parameters(), 1))
            optimizer.step()
            follow_weights(phase.network)
    stepper = Stepper(task, load_settings(recipe).parallel, torch.float32, join_mesh(Launch(), 1))
    figures, norms = stepper.train([batch], [1e-3] * 3)
    stepper.close()
    assert figures["loss/penalty"] > 0
    assert norms == pytest.approx(wanted, rel=2e-3)


def test_noise_has_its_stated_rates(sentences):
    noise = RowNoise(build("salsa-aae", sentences)[1])
    for row in noise.rows:
        object.__setattr__(row, "tokens", torch.arange(50).numpy())
    shifts = torch.tensor([each.tolist() for each in noise.sentences(0, 3, -1)]) - torch.arange(50)
    assert shifts.abs().max() == 3
    assert sum((each == -1).mean() for each in noise.sentences(0.2, 0, -1)) / 24 == pytest.approx(0.2, abs=0.04)
    assert noise.kept_heads(3, 8, 0.25).mean() == pytest.approx(1, abs=0.06)


def test_data_parallel_runs_match_one_process_and_resume_exactly(runs, sentences, tmp_path):
    layouts = {name: {"parallel.zero": 1 + n % 2, "train.micro_batch_size": 4} for n, name in enumerate(RECIPES[:4])}
    jobs = [(tmp_path / name, SMALL | own, name) for name, own in layouts.items()]
    constant = {f"{name}.optimizer.schedule": "constant" for name in ("sentences", "discriminator", "generator")}
    lengths = [("whole", 4), ("resumed", 2), ("resumed", 4)]
    jobs += [(tmp_path / name, SMALL | constant | {"train.steps": steps}, "salsa-arae") for name, steps in lengths]
    execute(*torchrun(2), "-m", "tests.programs.train_many", sentences.folder, json.dumps(jobs, default=str))
    for name in layouts:
        assert metrics(tmp_path / name)[-1]["world_size"] == 2
        assert_same_curves(tmp_path / name, runs[name])
    assert any(name.endswith("direction") for name in saved_tensors(tmp_path / "whole"))
    assert_close(saved_tensors(tmp_path / "resumed"), saved_tensors(tmp_path / "whole"), rtol=0, atol=0)


@pytest.mark.parametrize("recipe", ["salsa-aae", "lstm-arae"])
def test_cached_decoding_equals_uncached(runs, recipe):
    model = megastyle.load_sentences(runs[recipe], precision="fp32", device="cpu")
    randomize(model.autoencoder.from_code, model.autoencoder.decoder.trunk.token_embedding, std=0.05)
    model.autoencoder.decoder.output.pack()
    autoencoder, codes = model.autoencoder, model.encode(SENTENCES[:3])
    assert_close(model.encode(SENTENCES[1]), codes[1:2])
    for code, text in zip(codes, model.decode(codes), strict=True):
        tokens, steering = [autoencoder.end], Steering(memory=autoencoder.memory(code[None]))
        while len(tokens) <= 50 and autoencoder.end not in tokens[1:]:
            logits = autoencoder.decoder.output(autoencoder.decoder.trunk(*Packing.pack([tokens], CPU), steering))[-1]
            logits[autoencoder.end] -= 1e9 * (len(tokens) == 1)
            tokens.append(int(logits.argmax()))
        assert text.split() == model.tokenizer.decode(tokens).split()


@pytest.mark.parametrize("recipe", ["salsa-aae", "lstm-aae"])
def test_an_autoencoder_learns_to_reconstruct(tmp_path, sentences, recipe):
    few = sorted(SENTENCES, key=len)[:6]
    (tmp_path / "few.txt").write_text("\n".join(few))
    megastyle.prepare(tmp_path / "few.txt", tmp_path / "corpus", tokenizer=sentences.folder)
    settings = QUIET | {"train.steps": 160, "train.precision": "bf16", "sentences.optimizer.lr": 0.006}
    settings |= {"sentences.width": 32, "sentences.layers": 1, "sentences.adversarial_weight": 0, "train.log_every": 80}
    model = megastyle.load_sentences(megastyle.train(recipe, tmp_path / "corpus", tmp_path / "run", SMALL | settings))
    assert model.reconstruct(few) == few
    assert model.interpolate(few[0], few[1], 4)[::3] == few[:2]


def test_the_commands_give_the_same_from_a_run_and_from_its_export(runs, tmp_path, capsys):
    cli(capsys, "export", shutil.copytree(runs["salsa-arae"], tmp_path / "run"), "--out", tmp_path / "export")
    shutil.rmtree(tmp_path / "run")
    two, sampled = SENTENCES[:2], ["--seed", 1, "--temperature", 1, "--count", 3]
    for action, given, lines in [
        ("sample", [], 3),
        ("interpolate", two, 3),
        ("reconstruct", two, 2),
        ("encode", two, 2),
    ]:
        printed = [
            cli(capsys, "sentences", action, each, *given, *sampled)
            for each in (runs["salsa-arae"], tmp_path / "export")
        ]
        assert printed[0] == printed[1] and len(set(printed[0].splitlines())) == lines
    assert torch.tensor(json.loads(printed[0].splitlines()[0])["code"]).norm() == pytest.approx(1)


def test_the_python_in_the_docs_runs(runs, tmp_path, monkeypatch, capsys):
    shutil.copytree(runs["salsa-aae"], tmp_path / "runs" / "aae")
    monkeypatch.chdir(tmp_path)
    capsys.readouterr()
    exec(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "sentences.md").read_text(), re.DOTALL)[0])
    assert len(capsys.readouterr().out.splitlines()) == 2


def test_the_papers_full_codes_train(sentences, tmp_path, capsys):
    full = re.findall(r"```text\n(.*?)```", (ROOT / "docs" / "sentences.md").read_text(), re.DOTALL)[0].split()
    brief = words(SMALL | {"train.steps": 1, "train.batch_size": 4})
    cli(capsys, "train", "salsa-arae", "--corpus", sentences.folder, "--out", tmp_path / "run", *full, *brief)
    assert megastyle.load_sentences(tmp_path / "run").encode(SENTENCES[0]).shape == (1, 51, 304)


def test_mistakes_are_explained(runs, run, sentences, tmp_path, capsys):
    train = "train", "--corpus", sentences.folder, "--out", tmp_path / "run"
    for given, message in [
        ((*train, "tiny"), "sentences without styles"),
        ((*train, "salsa-aae", "parallel.zero=3"), "need whole weights"),
        (("generate", runs["lstm-aae"], "--context", "A"), "Use `megastyle sentences`"),
        (("sentences", "sample", sentences.folder), "neither a run nor an export"),
        (("export", runs["lstm-aae"], "--teacher", "--out", tmp_path / "export"), "no teacher or style"),
        (("sentences", "sample", runs["lstm-aae"], 20), "--count"),
        (("prepare", "a.csv", "--sentences", "--style-field", "a", "--out", tmp_path / "c"), "have no styles"),
        (("sentences", "sample", run), "Use `megastyle generate`"),
        (("sentences", "encode", runs["sentence-lm"], "A b."), "has no codes"),
        (("sentences", "encode", runs["lstm-aae"], "word " * 99), "50 tokens"),
        (("sentences", "interpolate", runs["lstm-aae"], "A b."), "takes 2 sentences"),
    ]:
        assert message in cli(capsys, *given, status=2)
    assert "trained parameters" in cli(capsys, *train, "salsa-arae", "--dry-run")


def test_the_report_tells_a_collapsed_system_and_gives_a_questionnaire(runs, sentences, tmp_path, capsys):
    (collapsed := tmp_path / "collapsed.txt").write_text("=A <b>man</b> has been arrested.\n" * 200)
    (other := tmp_path / "other.txt").write_text("\n".join(SENTENCES[::2]))
    settings = {"samples": 200, "temperatures": [1], "forward_text": str(other), "judge.width": 16, "precision": "fp32"}
    report = megastyle.evaluate([runs["sentence-lm"], collapsed], sentences.folder, tmp_path / "report", settings)
    real, (untrained, same) = report["real"]["scores"], report["systems"]
    assert real["reverse"]["high"] < same["scores"]["reverse"]["low"]
    assert real["forward"]["high"] < untrained["scores"]["forward"]["low"]
    assert same["scores"]["self_bleu5"]["value"] == pytest.approx(1) and same["scores"]["length"]["value"] == 5
    assert "Mode collapse" in same["warning"] and not untrained["warning"]
    page = (tmp_path / "report" / "report.html").read_text()
    assert "&lt;b&gt;man" in page and "sentence-lm, temperature 1" in page

    cli(capsys, "questionnaire", tmp_path / "report", "--out", tmp_path / "asked", "--questions", 4)
    rows = list(csv.DictReader((tmp_path / "asked" / "likert.csv").open(encoding="utf-8-sig")))
    answers = [f"{row['id']};{2 if row['sentence'].startswith(chr(39) + '=A') else 5};;3" for row in rows]
    (tmp_path / "answers.csv").write_text("\n".join(["ID;Grammaticality;consistency;overall", *answers]))
    scored = json.loads(
        cli(capsys, "questionnaire", tmp_path / "asked", "--answers", tmp_path / "answers.csv", "--json")
    )
    ratings = {(row["study"], row["system"]): row["rating"]["value"] for row in scored["scores"]}
    assert (
        len(ratings) == 6 and ratings["grammaticality", "collapsed.txt"] == 2 and ratings["overall", "real text"] == 3
    )


def test_perplexity_is_that_of_the_trainers_loss(runs, sentences):
    task, batch = build("sentence-lm", sentences)
    model = megastyle.load_sentences(runs["sentence-lm"], precision="fp32", device="cpu")
    task.autoencoder = model.autoencoder
    texts = [sentences.tokenizer.decode(row.tokens.tolist()) for row in batch.paragraphs]
    losses, counts = zip(*model.losses(texts), strict=True)
    assert sum(losses) == pytest.approx(float(task.autoencoder_losses(batch, {}).report["loss/lm"].value), rel=1e-5)
    assert sum(counts) == task.counts(batch)["tokens"]
