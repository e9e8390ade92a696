"""A run's folder: its settings, its tokenizer, and a store of checkpoints for each stage."""

from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from megastyle.checkpoint.store import Checkpoint, Store
from megastyle.config.settings import Settings
from megastyle.data.tokenizer import Tokenizer
from megastyle.errors import UsageError
from megastyle.files import read_manifest
from megastyle.models.generator import Generator
from megastyle.models.gpt2 import Gpt2, Gpt2Shape
from megastyle.models.transformer import Execution
from megastyle.parallel.mesh import Mesh
from megastyle.parallel.splits import load_tensors

RUN_VERSION = 1
TEACHER, COMPARATOR, GAN = STAGES = ("teacher", "comparator", "gan")
CLASSIFIER = "classifier"
"""The one stage of the run that holds a corpus's style judge."""


class Run:
    def __init__(self, folder: Path, mesh: Mesh | None = None):
        """With a `mesh`, all its ranks must use the stores together."""
        self.folder, self.mesh = folder, mesh or Mesh()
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
        if stage in STAGES and stage not in stages_of(self.settings):
            raise UsageError(f"{self.folder} has no {stage} stage: its recipe leaves that out. Name another run.")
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


def stages_of(settings: Settings) -> list[str]:
    """Those that a finished run holds, in order."""
    if settings.sentences.method:
        return [GAN]
    return [TEACHER, *[COMPARATOR] * bool(settings.generator.style_weight), *[GAN] * bool(settings.train.steps)]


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


def is_run(folder: Path) -> bool:
    return (folder / "run.json").is_file()


def is_under_way(folder: Path) -> bool:
    """A run that failed before its first checkpoint has nothing to lose, and may start again with other settings."""
    return is_run(folder) and any(folder.glob("checkpoints/*/*step-*[0-9a-f]"))
