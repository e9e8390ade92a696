"""Takes a folder for training: starts a run in it or checks the one that is there, and keeps other jobs out."""

import errno
import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from megastyle.checkpoint.run import GAN, RUN_VERSION, Run, is_run, is_under_way
from megastyle.config.recipes import dump_settings, flatten
from megastyle.config.settings import Settings
from megastyle.data.corpus import Corpus
from megastyle.errors import UsageError
from megastyle.files import PARTIAL, replace_file, write_manifest
from megastyle.models.gpt2 import Gpt2Shape
from megastyle.parallel.mesh import Mesh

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


@contextmanager
def open_for_training(folder: Path, settings: Settings, corpus: Corpus, shape: Gpt2Shape, mesh: Mesh) -> Iterator[Run]:
    def claim() -> None:
        _check_folder(folder)
        folder.mkdir(parents=True, exist_ok=True)
        _lock(folder, held)
        if is_under_way(folder):
            _check_unchanged(Run(folder), settings, corpus)
        else:
            corpus.tokenizer.save(folder)
        replace_file(folder / _CONFIG, dump_settings(settings))
        facts: dict[str, Any] = {"corpus": corpus.fingerprint, "styles": corpus.styles, "gpt2": asdict(shape)}
        facts["window"] = min(settings.data.max_tokens, corpus.max_tokens)
        write_manifest(folder, "run", RUN_VERSION, {**facts, "settings": settings.model_dump(mode="json")})

    with ExitStack() as held:
        mesh.on_leader(claim)
        yield Run(folder, mesh)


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
