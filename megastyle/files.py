"""Writing files so that a crash leaves the old state or the new, and reading versioned manifests."""

import hashlib
import json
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


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _partial_beside(target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    return target.with_name(f".{target.name}.{secrets.token_hex(4)}{PARTIAL}")


def replace_file(target: Path, content: str) -> None:
    partial = _partial_beside(target)
    try:
        partial.write_text(content, encoding="utf-8")
        sync(partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """A folder to fill, which takes the name `target` only once it is whole."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UsageError(f"{target} exists and is not an empty folder. Choose another --out, or remove it.")
    target = target.resolve()
    partial = _partial_beside(target)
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
    shutil.rmtree(folder.rename(_partial_beside(folder)))


def digest(content: Any) -> str:
    """A short name for anything that fits in JSON."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def describe_files(paths: Iterable[Path]) -> dict[str, Any]:
    return {path.name: {"bytes": path.stat().st_size, "sha256": _checksum(path)} for path in sorted(paths)}


def find_damage(folder: Path, described: dict[str, Any], *, read: bool) -> str | None:
    """What is wrong with the first file that is not as described. Without `read`, only sizes are compared."""
    for name, expected in described.items():
        path = folder / name
        if not path.is_file():
            return f"{path} is missing"
        if path.stat().st_size != expected["bytes"]:
            return f"{path} has {path.stat().st_size} bytes instead of {expected['bytes']}"
        if read and _checksum(path) != expected["sha256"]:
            return f"{path} does not match its checksum"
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
