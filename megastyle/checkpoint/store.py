"""The checkpoints of one stage. They hold whole tensors, so they fit any parallel layout."""

import logging
import secrets
import shutil
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from megastyle.checkpoint.tensor_files import TensorFiles, write_tensors
from megastyle.errors import UsageError
from megastyle.files import (
    PARTIAL,
    DamagedManifest,
    describe_files,
    digest,
    find_damage,
    new_folder,
    read_manifest,
    remove_folder,
    write_manifest,
)
from megastyle.parallel.mesh import Mesh

CHECKPOINT_VERSION = 1
WEIGHTS, OPTIMIZER = "weights", "optimizer"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    state: dict[str, Any]
    files: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        manifest = read_manifest(folder, "checkpoint", CHECKPOINT_VERSION)
        return cls(folder, manifest["state"], manifest["files"])

    def files_of(self, kind: str) -> dict[str, Any]:
        return {name: file for name, file in self.files.items() if name.startswith(kind)}

    def tensors(self, kind: str = WEIGHTS) -> TensorFiles:
        return TensorFiles(self.folder / name for name in self.files_of(kind))

    @property
    def fingerprint(self) -> str:
        return digest(self.files_of(WEIGHTS))


class Store:
    def __init__(self, folder: Path, mesh: Mesh):
        self.folder, self.mesh = folder, mesh

    def newest(self, *, resuming: bool = False) -> Checkpoint | None:
        """The newest whole checkpoint. `resuming` also checks optimizer state, and sets damaged ones aside."""
        name = self.mesh.on_leader(lambda: self._find_newest(resuming))
        return Checkpoint.open(self.folder / name) if name else None

    def save(
        self, step: int, state: dict[str, Any], tensors: Mapping[str, Iterator[tuple[str, Tensor]]], keep: int
    ) -> Checkpoint:
        """Every rank calls this, since drawing from `tensors` gathers them. Only the leader writes."""

        def gather_the_rest() -> None:
            for stream in tensors.values():
                deque(stream, maxlen=0)

        def write() -> None:
            try:
                self._write(step, state, tensors, keep)
            except OSError as error:
                raise UsageError(
                    f"Step {step} could not be saved in {self.folder} ({error.strerror or error}). Earlier "
                    "checkpoints are whole. Make room on the disk, then run the same command again."
                ) from error
            finally:
                gather_the_rest()

        if not self.mesh.leads:
            gather_the_rest()
        self.mesh.on_leader(write)
        return Checkpoint.open(self._folder_of(step))

    def adopt(self, checkpoint: Checkpoint) -> Checkpoint:
        """Copies another run's checkpoint, so that this run does not depend on that one."""

        def copy() -> None:
            with new_folder(self.folder / checkpoint.folder.name) as folder:
                shutil.copytree(checkpoint.folder, folder, dirs_exist_ok=True)

        self.mesh.on_leader(copy)
        return Checkpoint.open(self.folder / checkpoint.folder.name)

    def last_step(self) -> int:
        return max((int(folder.name.removeprefix("step-")) for folder in self._folders()), default=0)

    def _folder_of(self, step: int) -> Path:
        return self.folder / f"step-{step:09d}"

    def _folders(self) -> list[Path]:
        return sorted(path for path in self.folder.glob("step-*") if path.name.removeprefix("step-").isdigit())

    def _write(
        self, step: int, state: dict[str, Any], tensors: Mapping[str, Iterator[tuple[str, Tensor]]], keep: int
    ) -> None:
        for left_by_a_crash in self.folder.glob(f".*{PARTIAL}"):
            shutil.rmtree(left_by_a_crash)
        with new_folder(self._folder_of(step)) as folder:
            for kind, stream in tensors.items():
                write_tensors(folder, kind, stream)
            content = {"state": state, "files": describe_files(folder.iterdir())}
            write_manifest(folder, "checkpoint", CHECKPOINT_VERSION, content)
        for old in self._folders()[:-keep]:
            remove_folder(old)

    def _find_newest(self, resuming: bool) -> str | None:
        damaged: dict[Path, str] = {}
        for folder in reversed(self._folders()):
            if damage := _damage(folder, resuming):
                damaged[folder] = damage
                continue
            for bad, damage in damaged.items():
                log.warning("The checkpoint %s is damaged: %s. Using %s instead.", bad, damage, folder.name)
                if resuming:
                    bad.rename(bad.with_name(f"damaged-{bad.name}-{secrets.token_hex(2)}"))
            return folder.name
        if damaged:
            raise UsageError(
                f"No checkpoint in {self.folder} is whole: {'; '.join(damaged.values())}. "
                "Restore one from a copy, or remove that folder to train the stage again."
            )
        return None


def _damage(folder: Path, with_optimizer: bool) -> str | None:
    try:
        checkpoint = Checkpoint.open(folder)
    except DamagedManifest:
        return f"{folder / 'checkpoint.json'} is missing or altered"
    return find_damage(folder, checkpoint.files if with_optimizer else checkpoint.files_of(WEIGHTS))
