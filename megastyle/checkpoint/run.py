"""A run's folder: its settings, its tokenizer, and a store of checkpoints for each stage."""

import errno
import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from megastyle.checkpoint.store import Checkpoint, Store
from megastyle.config.recipes import dump_settings, flatten
from megastyle.config.settings import Settings
from megastyle.data.corpus import Corpus
from megastyle.data.tokenizer import Tokenizer
from megastyle.errors import UsageError
from megastyle.files import PARTIAL, read_manifest, replace_file, write_manifest
from megastyle.models.generator import Generator
from megastyle.models.gpt2 import Gpt2, Gpt2Shape
from megastyle.models.transformer import Execution
from megastyle.parallel.mesh import Mesh
from megastyle.parallel.splits import load_tensors

RUN_VERSION = 1
TEACHER, COMPARATOR, GAN = STAGES = ("teacher", "comparator", "gan")
CLASSIFIER = "classifier"
"""The one stage of the run that holds a corpus's style judge."""
_LOCK, _CONFIG = ".lock", "config.yaml"
_FREE_ON_RESUME = [
    "parallel.*",
    "train.steps",
    "train.*_every",
    "train.max_*",
    "train.micro_batch_size",
    "train.precision",
    "train.keep_checkpoints",
]


class Run:
    def __init__(self, folder: Path, mesh: Mesh):
        self.folder, self.mesh = folder, mesh
        self.manifest = read_manifest(folder, "run", RUN_VERSION)
        self.shape = Gpt2Shape(**self.manifest["gpt2"])
        self.settings = read_settings(self.manifest, folder)

    @property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.folder)

    def store(self, stage: str) -> Store:
        return Store(self.folder / "checkpoints" / stage, self.mesh)

    def require(self, stage: str) -> Checkpoint:
        """The GAN is of use at any step; the stages before it, only once they are finished."""
        checkpoint = self.store(stage).newest()
        if checkpoint and (stage == GAN or checkpoint.state["finished"]):
            return checkpoint
        raise UsageError(f"{self.folder} has not trained its {stage} stage yet. Run its train command again.")

    def load_teacher(self, checkpoint: Checkpoint, execution: Execution) -> Gpt2:
        with torch.device("meta"):
            teacher = Gpt2(self.shape, execution)
        load_tensors(teacher, checkpoint.tensors().get, "teacher.")
        return teacher

    def load_generator(self, trained: Checkpoint) -> Generator:
        teacher = self.require(TEACHER)
        check_same_teacher(trained, teacher)
        with torch.device("meta"):
            generator = Generator(Gpt2(self.shape, Execution()), self.settings.model, self.manifest["styles"])
        load_tensors(generator.trained_parts(), trained.tensors().get, "generator.")
        if not self.settings.model.train_decoder:
            load_tensors(generator.decoder, teacher.tensors().get, "teacher.")
        elif not generator.own_encoder:
            load_tensors(generator.encoder, teacher.tensors().get, "teacher.trunk.")
        return generator


def read_settings(manifest: dict[str, Any], folder: Path) -> Settings:
    try:
        return Settings.model_validate(manifest["settings"])
    except ValidationError as error:
        raise UsageError(f"{folder} has settings of a newer megastyle. Upgrade it.") from error


def check_same_teacher(dependent: Checkpoint, teacher: Checkpoint) -> None:
    if dependent.state["teacher"] != teacher.fingerprint:
        raise UsageError(
            f"{dependent.folder} was trained on the features of another teacher than {teacher.folder}. "
            "Use that teacher too (teacher.run=...), or train this stage again."
        )


@contextmanager
def open_for_training(folder: Path, settings: Settings, corpus: Corpus, shape: Gpt2Shape, mesh: Mesh) -> Iterator[Run]:
    """Starts a run or takes up an earlier one, and keeps other jobs out of it meanwhile."""

    def claim() -> None:
        _check_folder(folder)
        folder.mkdir(parents=True, exist_ok=True)
        _lock(folder, held)
        if is_under_way(folder):
            _check_unchanged(Run(folder, Mesh()), settings, corpus)
        else:
            corpus.tokenizer.save(folder)
        replace_file(folder / _CONFIG, dump_settings(settings))
        facts: dict[str, Any] = {"corpus": corpus.fingerprint, "styles": corpus.styles, "gpt2": asdict(shape)}
        facts["window"] = min(settings.data.max_tokens, corpus.max_tokens)
        write_manifest(folder, "run", RUN_VERSION, {**facts, "settings": settings.model_dump(mode="json")})

    with ExitStack() as held:
        mesh.on_leader(claim)
        yield Run(folder, mesh)


def is_run(folder: Path) -> bool:
    return (folder / "run.json").is_file()


def is_under_way(folder: Path) -> bool:
    """A run that failed before its first checkpoint has nothing to lose, and may start again with other settings."""
    return is_run(folder) and any(folder.glob("checkpoints/*/*step-*[0-9a-f]"))


def _check_folder(folder: Path) -> None:
    if is_run(folder) or not folder.exists():
        return
    # With the lock file there, the files are those of a start that was killed before it wrote run.json.
    ours = (_LOCK, _CONFIG, "tokenizer*.json", f".*{PARTIAL}") if (folder / _LOCK).exists() else ()
    if not folder.is_dir() or any(not any(map(path.match, ours)) for path in folder.iterdir()):
        raise UsageError(f"{folder} exists and is not a megastyle run. Choose another --out.")


def _lock(folder: Path, held: ExitStack) -> None:
    """The kernel frees this lock when its process dies, however that happens."""
    file = held.enter_context((folder / _LOCK).open("a"))
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            raise UsageError(f"Another job is training in {folder}. Wait for it, or choose another --out.") from error
        raise UsageError(f"{folder} cannot be locked ({error.strerror}). Use a file system with flock.") from error


def _check_unchanged(run: Run, settings: Settings, corpus: Corpus) -> None:
    remedy = "or choose another --out for a new run."
    if run.manifest["corpus"] != corpus.fingerprint:
        raise UsageError(f"{run.folder} holds a run on another corpus. Give it that corpus to resume it, {remedy}")
    if (step := run.store(GAN).last_step()) > settings.train.steps:
        raise UsageError(f"{run.folder} is at step {step}, past train.steps={settings.train.steps}. Raise it, {remedy}")
    before, now = dict(flatten(run.settings.model_dump())), dict(flatten(settings.model_dump()))
    changes = [
        f"{key} was {before.get(key)} and is now {now.get(key)}"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key) and not any(fnmatch(key, free) for free in _FREE_ON_RESUME)
    ]
    if changes:
        listed = "; ".join(changes[:4]) + (f"; and {len(changes) - 4} more" if len(changes) > 4 else "")
        raise UsageError(
            f"{run.folder} holds a run with other settings ({listed}). Restore them to resume it, {remedy}"
        )
