"""Writing files so that a crash leaves the old state or the new, and reading versioned manifests."""

import hashlib
import json
import math
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from megastyle.errors import UsageError

PARTIAL = ".partial"


class DamagedManifest(UsageError):
    """A folder's manifest is missing or altered."""


def user_path(name: str | Path) -> Path:
    """With `~` expanded, which a shell does not do in --out=~/run, nor Python anywhere."""
    return Path(os.path.expanduser(name))  # noqa: PTH111  # Path's own fails on a name such as ~draft.


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def partial_beside(target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    return target.with_name(f".{target.name}.{secrets.token_hex(4)}{PARTIAL}")


def replace_file(target: Path, content: str | bytes) -> None:
    partial = partial_beside(target)
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        sync(partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def check_vacant(target: Path) -> None:
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UsageError(f"{target} exists and is not an empty folder. Choose another --out.")


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """A folder to fill, which takes the name `target` only once it is whole."""
    check_vacant(target)
    target = target.resolve()
    partial = partial_beside(target)
    partial.mkdir()
    try:
        yield partial
        for path in partial.iterdir():
            path.chmod(partial.stat().st_mode & 0o666)  # safetensors ignores the umask, and shuts out colleagues.
            sync(path)
        sync(partial)
        partial.rename(target)
        sync(target.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def remove_folder(folder: Path) -> None:
    """Renamed first, so that half a folder is never seen under the old name."""
    shutil.rmtree(folder.rename(partial_beside(folder)))


def digest(content: Any) -> str:
    """A short name for anything that fits in JSON."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def describe_files(paths: Iterable[Path]) -> dict[str, Any]:
    return {path.name: {"bytes": path.stat().st_size, "sha256": _checksum(path)} for path in sorted(paths)}


def find_damage(folder: Path, described: dict[str, Any], most_bytes: float = math.inf) -> str | None:
    """What is wrong with a file that is not as described. Up to `most_bytes` are read, the newest files first."""
    changed = {}
    for name, expected in described.items():
        path = folder / name
        if not path.is_file():
            return f"{path} is missing"
        if (status := path.stat()).st_size != expected["bytes"]:
            return f"{path} has {status.st_size} bytes instead of {expected['bytes']}"
        changed[name] = status.st_mtime_ns
    for name in sorted(changed, key=changed.__getitem__, reverse=True):
        if described[name]["bytes"] <= most_bytes:
            most_bytes -= described[name]["bytes"]
            if _checksum(folder / name) != described[name]["sha256"]:
                return f"{folder / name} does not match its checksum"
    return None


def write_manifest(folder: Path, kind: str, version: int, content: dict[str, Any]) -> None:
    manifest = {"format": f"megastyle-{kind}", "version": version, **content, "digest": digest(content)}
    replace_file(folder / f"{kind}.json", json.dumps(manifest, indent=1) + "\n")


def read_manifest(folder: Path, kind: str, version: int) -> dict[str, Any]:
    path = folder / f"{kind}.json"
    if not path.is_file():
        reason = f"it has no {path.name}" if folder.is_dir() else "there is no such folder"
        raise DamagedManifest(f"{folder} is not a megastyle {kind}: {reason}. Check the path.")
    try:
        content = dict(json.loads(path.read_bytes()))
        if (found := content.pop("version")) > version:
            raise UsageError(f"{folder} has format version {found}; this megastyle reads {version}. Upgrade it.")
        del content["format"]
        if content.pop("digest") != digest(content):
            raise ValueError("it does not match its digest")
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedManifest(f"{path} is damaged ({error}). Restore it from a copy.") from error
    return content
