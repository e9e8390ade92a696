"""Trains a corpus's style classifiers, once. They are kept as a run of one stage."""

from dataclasses import replace
from pathlib import Path

from megastyle.checkpoint.claiming import open_for_training
from megastyle.checkpoint.huggingface import fetch_model, load_gpt2, read_config, shape_from_config
from megastyle.checkpoint.run import CLASSIFIER, Run, is_run
from megastyle.config.evaluation import Evaluation
from megastyle.config.recipes import validate
from megastyle.config.settings import Settings
from megastyle.data.corpus import Corpus
from megastyle.data.tokenizer import Tokenizer
from megastyle.errors import UsageError
from megastyle.files import digest
from megastyle.models.gpt2 import Gpt2Shape
from megastyle.models.transformer import Execution
from megastyle.parallel.mesh import Mesh
from megastyle.tasks.classifier import ClassifierTask
from megastyle.terminal import console
from megastyle.training.stopping import StopRequests

_MOST_EPOCHS, _FEWEST_STEPS = 3, 20


def ensure_judge(corpus: Corpus, tokenizer: Tokenizer, settings: Evaluation, home: Path | None, mesh: Mesh) -> Run:
    name = digest([corpus.fingerprint, settings.judge.model_dump(), settings.new_tokens])
    folder = (home or corpus.folder / "judges") / name

    def is_trained() -> bool:
        newest = Run(folder).store(CLASSIFIER).newest() if is_run(folder) else None
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"The judges cannot be kept in {folder.parent} ({error.strerror}). Give --judges DIR."
            ) from error
        return bool(newest and newest.state["finished"])

    if not mesh.on_leader(is_trained):
        _train(folder, corpus, tokenizer, settings, mesh)
    return Run(folder)


def whole_shape(model: str) -> Gpt2Shape:
    return shape_from_config(read_config(fetch_model(model)), model)


def _train(folder: Path, corpus: Corpus, tokenizer: Tokenizer, settings: Evaluation, mesh: Mesh) -> None:
    from megastyle.training.trainer import Stage, Trainer, seed_torch  # DeepSpeed takes seconds to import.

    judge = settings.judge
    shape = whole_shape(judge.model)
    shape = replace(shape, layers=min(shape.layers, judge.layers))
    passages = sum(corpus.manifest["tokens"].values()) // settings.new_tokens
    steps = min(judge.steps, max(_FEWEST_STEPS, _MOST_EPOCHS * passages // judge.batch_size))
    entries = {
        "model.gpt2": judge.model,
        "teacher.optimizer": {"lr": judge.lr, "warmup_steps": steps // 20},
        "train.steps": steps,
        "train.batch_size": judge.batch_size,
        "train.precision": settings.precision,
        "train.validate_every": steps,
        "train.checkpoint_every": max(100, steps // 10),
        "train.log_every": max(1, steps // 10),
    }
    own = validate(Settings, entries.items())
    with StopRequests() as stop, open_for_training(folder, own, corpus, shape, mesh) as run:
        if mesh.leads:
            console.print(f"Training the style judges of this corpus, once, in {folder}.")
        seed_torch(0)
        start = load_gpt2(judge.model, shape, Execution())
        task = ClassifierTask(
            start, tokenizer, corpus, min(settings.new_tokens, shape.positions), own.teacher.optimizer
        )
        stage = Stage(CLASSIFIER, steps, judge.batch_size)
        Trainer(task, stage, run, corpus, run.store(CLASSIFIER).newest(resuming=True)).fit(stop)
