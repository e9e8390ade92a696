"""Runs in one process: their files, resuming, sharing stages, and refusals."""

import errno
import fcntl
import shutil
import sys

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import megastyle
from megastyle import Stopped, UsageError
from megastyle.checkpoint import tensor_files
from megastyle.config.recipes import load_settings, without_effect
from megastyle.config.settings import Optimizer
from megastyle.demo.corpus import TEXTS
from megastyle.training.schedule import learning_rate
from tests.helpers import BRIEF, LIVELY, assert_identical, assert_same_curves, cli, execute, metrics, read_lines, words
from tests.test_gpt2 import save_gpt2

SAVING = BRIEF | {"train.checkpoint_every": 1, "model.dropout": 0.1}


@pytest.fixture
def train(tmp_path, corpus):
    return lambda name, settings=None: megastyle.train(
        "tiny", corpus.folder, tmp_path / name, SAVING | (settings or {})
    )


def checkpoints(run):
    return sorted(path.name for path in (run / "checkpoints" / "gan").iterdir())


def test_a_run_learns_and_records_it(run):
    assert load_settings(run / "config.yaml") == load_settings("tiny", LIVELY)
    teacher, gan = metrics(run, "teacher"), metrics(run, "gan")
    assert teacher[-1]["val/loss/lm"] < teacher[0]["loss/lm"] - 1
    assert gan[-1]["val/loss/label"] < gan[0]["loss/label"] - 0.1
    assert "val/accuracy" in metrics(run, "comparator")[-1]
    losses = {f"loss/{name}" for name in ("lm", "distill", "style", "gan", "discriminator")}
    assert (
        losses | {"grad_norm/generator", "grad_norm/discriminator", "tokens_per_s", "mfu", "started_at"} < gan[0].keys()
    )
    board = EventAccumulator(str(run / "tensorboard" / "gan")).Reload()
    assert [event.value for event in board.Scalars("loss/lm")] == pytest.approx([line["loss/lm"] for line in gan])
    assert [bool(sample["text"]) for sample in read_lines(run / "samples.jsonl")] == [True] * 4


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("zero", [1, 3])
def test_more_steps_continue_a_run_exactly(train, precision, zero):
    layout = {"train.precision": precision, "parallel.zero": zero}
    train("parts", layout | {"train.steps": 2})
    assert_identical(train("parts", layout), train("whole", layout))


def test_twenty_kills_lose_nothing(tmp_path, corpus):
    settings = SAVING | {"teacher.steps": 30, "comparator.steps": 30, "train.steps": 90, "train.checkpoint_every": 3}
    command = ["train", "tiny", "--corpus", corpus.folder, *words(settings | {"train.validate_every": 10})]
    torn = execute(sys.executable, "-m", "tests.programs.kill_repeatedly", 20, tmp_path / "killed", *command).stdout
    assert int(torn) >= 5
    execute(sys.executable, "-m", "megastyle", *command, "--out", tmp_path / "unbroken")
    assert_identical(tmp_path / "killed", tmp_path / "unbroken")
    assert read_lines(tmp_path / "killed" / "samples.jsonl") == read_lines(tmp_path / "unbroken" / "samples.jsonl")


@pytest.mark.parametrize("victim", ["weights-00000.safetensors", "optimizer-00000.safetensors", "checkpoint.json"])
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(train, victim, caplog):
    run = train("run")
    assert checkpoints(run) == ["step-000000003", "step-000000004"]
    path = run / "checkpoints" / "gan" / "step-000000004" / victim
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    train("run")
    assert f"step-000000004/{victim}" in caplog.text
    assert metrics(run)[-1]["started_at"] == 3
    assert_identical(run, train("unbroken"))


def test_a_stage_with_no_whole_checkpoint_is_not_started_over(train):
    for path in train("run").glob("checkpoints/gan/*/weights*"):
        path.write_bytes(b"")
    with pytest.raises(UsageError, match=r"No checkpoint in .* is whole"):
        train("run")


def test_a_full_disk_leaves_the_last_checkpoint_whole(train, monkeypatch):
    run, save_file = train("run", {"train.steps": 2, "train.keep_checkpoints": 1}), tensor_files.save_file

    def fill_the_disk(tensors, path):
        save_file(tensors, path)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(tensor_files, "save_file", fill_the_disk)
        with pytest.raises(UsageError, match=r"Step 3 could not be saved.*No space left"):
            train("run", {"train.keep_checkpoints": 1})
    assert checkpoints(run) == ["step-000000002"]
    assert_identical(train("run"), train("unbroken"))


def test_two_jobs_cannot_write_one_run(train):
    with (train("run") / ".lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(UsageError, match="Another job is training"):
            train("run", {"train.steps": 9})


def test_another_run_or_other_files_are_never_overwritten(train, tmp_path, tokenizer_folder):
    run = train("run")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "config.yaml").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(UsageError, match=r"model\.gpt2\.layers was 2 and is now 3"):
        train("run", {"model.gpt2.layers": 3})
    with pytest.raises(UsageError, match=r"past train\.steps=1"):
        train("run", {"train.steps": 1})
    with pytest.raises(UsageError, match="is not a megastyle run"):
        train("notes")
    other = megastyle.prepare(TEXTS, tmp_path / "other", tokenizer=tokenizer_folder)
    with pytest.raises(UsageError, match="on another corpus"):
        megastyle.train("tiny", other.folder, run, SAVING)
    assert all(path.read_bytes() == content for path, content in before.items())


def test_a_time_budget_stops_a_run_that_then_resumes(train):
    with pytest.raises(Stopped, match=r"train\.max_minutes"):
        train("run", {"train.max_minutes": 1e-6})
    assert_identical(train("run"), train("unbroken"))


def test_lasting_divergence_stops_the_run(train):
    with pytest.raises(UsageError, match="not finite for 5 steps in a row"):
        train("run", {"teacher.steps": 20, "teacher.optimizer.lr": 1e30, "train.checkpoint_every": 99})
    assert metrics(train("run"))[-1]["step"] == 4  # It saved nothing, so its folder takes other settings.


def test_the_comparator_stops_when_it_no_longer_improves(train):
    stalled = {
        "comparator.steps": 50,
        "comparator.optimizer.lr": 1e-12,
        "comparator.patience": 2,
        "train.validate_every": 3,
    }
    assert metrics(train("run", stalled), "comparator")[-1]["step"] == 9


def test_a_teacher_and_comparator_can_be_shared(train):
    first, other = train("first"), train("other", {"train.seed": 1})
    with pytest.raises(UsageError, match="another teacher"):
        train("mixed", {"teacher.run": str(other), "comparator.run": str(first)})
    shared = {"teacher.run": str(first), "comparator.run": str(first)}
    second = train("second", shared)
    assert [line["loss/lm"] for line in metrics(second)] == [line["loss/lm"] for line in metrics(first, "gan")]
    shutil.rmtree(first)
    assert metrics(train("second", shared | {"train.steps": 5}))[-1]["step"] == 5


def test_a_pretrained_teacher_is_taken_as_it_is(train, tmp_path, tokenizer_folder):
    theirs = save_gpt2(tmp_path / "gpt2", tokenizer_folder, n_embd=32, tie_word_embeddings=False)
    run = train("run", {"model.gpt2": str(tmp_path / "gpt2"), "teacher.steps": 0})
    megastyle.export(run, tmp_path / "teacher", teacher=True)
    torch.testing.assert_close(
        theirs.from_pretrained(tmp_path / "teacher").state_dict(), theirs.state_dict(), rtol=0, atol=0
    )


def test_a_corpus_smaller_than_a_batch_trains(tmp_path, tokenizer_folder):
    for name, text in {"a/1": "One two.", "a/2": "Three four.", "b/1": "Five six.", "b/2": "Hi there"}.items():
        (tmp_path / "texts" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "texts" / f"{name}.txt").write_text(text)
    corpus = megastyle.prepare(tmp_path / "texts", tmp_path / "corpus", tokenizer=tokenizer_folder)
    run = megastyle.train("tiny", corpus.folder, tmp_path / "run", BRIEF)
    assert metrics(run)[-1]["step"] == 4
    assert megastyle.load(run).generate("One", "Five", min_new_tokens=3)


def test_recomputing_activations_keeps_dropout_the_same(train):
    assert_same_curves(train("recomputed", {"parallel.activation_checkpointing": True}), train("kept"), 1e-6)


def test_settings_of_the_other_kind_of_model_are_named():
    keys = ["sentences.layers", "teacher.steps", "generator.optimizer.lr", "model.dropout", "train.seed"]
    assert without_effect(load_settings("small"), keys) == ["sentences.layers"]
    assert without_effect(load_settings("salsa-arae"), keys) == ["teacher.steps"]


def test_the_schedule_is_torchs_cosine_after_its_warmup():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.5)
    cosine, wanted = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8), [0.25, 0.5]
    for _ in range(8):
        wanted += cosine.get_last_lr()
        optimizer.step()
        cosine.step()
    assert [learning_rate(Optimizer(lr=0.5, warmup_steps=2), step, 10) for step in range(1, 11)] == pytest.approx(
        wanted
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tiny", "train.stepz=3"], "no setting 'train.stepz'. Did you mean 'train.steps'?"),
        (["tiny", "paralel.zero=2"], "Did you mean 'parallel.zero'?"),
        (["tiny", "train.steps=many"], "train.steps cannot be 'many'"),
        (["tiny", "train.steps"], "Write key=value"),
        (["tiny", "parallel.zero=0"], "1, 2 or 3"),
        (["tiny", "parallel.tensor=2"], "needs a multiple of 2 ranks"),
        (["tiny", "parallel.tensor=3", "--dry-run", "--ranks", "3"], "does not divide GPT-2's heads (4)"),
        (["tiny", "model.gpt2.heads=5"], "multiple of heads"),
        (["tiny", "model.gpt2.positions=16"], "Set data.max_tokens=16"),
        (["tiny", "teacher.steps=0"], "untrained"),
        (["tiny", "teacher.run=nowhere"], "not a megastyle run"),
        (["small"], "Run prepare again with --tokenizer distilbert/distilgpt2"),
        (["small", "model.gpt2.layers=2"], "has its own size"),
        (["smal"], "neither a file nor one of"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(arguments, message, corpus, tmp_path, capsys):
    assert message in cli(capsys, "train", "--corpus", corpus.folder, "--out", tmp_path / "run", *arguments, status=2)
    assert not (tmp_path / "run").exists()
