"""Opening users' files, for corpora, references and requests alike."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import IO, Any

import pyarrow as pa

from megastyle.errors import UsageError

MAX_RECORD_CHARACTERS = 50_000_000
_MARKS_OF_OUTPUTS = [
    ["corpus.json", "index.arrow"],
    ["run.json", ".lock"],
    [".megastyle-report"],
    ["model.safetensors", "tokenizer.json"],
]


def _only_member(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not name.endswith("/") and all(map(is_visible, name.split("/")))]
    if len(names) != 1:
        raise OSError(f"it holds {len(names)} files instead of one, so unpack it")
    try:
        return archive.open(names[0])
    except RuntimeError as error:
        raise OSError("it has a password or a rare compression, so unpack it") from error


DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: pa.CompressedInputStream(file, "zstd"),
    ".zip": _only_member,
}
_DAMAGE = OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError, pa.ArrowException


@dataclass(frozen=True)
class InputFile:
    location: str | Path
    """A path, or a URL that fsspec knows."""
    encoding: str = "utf-8"
    errors: str = "strict"
    member: str | None = None
    """What to read of a tar archive."""

    def __str__(self) -> str:
        return str(self.location)

    @cached_property
    def plain_path(self) -> PurePath:
        """Without the suffix of its compression."""
        path = PurePath(self.location)
        return path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path

    @property
    def suffix(self) -> str:
        return self.plain_path.suffix.lower()

    @cached_property
    def folder(self) -> str:
        return self.plain_path.parent.name.strip(".") or Path(self.location).parent.resolve().name

    @cached_property
    def state(self) -> tuple[int, Any]:
        """Its size, and something that changes with its content."""
        if isinstance(self.location, Path):
            status = self.location.stat()
            return status.st_size, (str(self.location.absolute()), status.st_mtime_ns)
        from fsspec.core import url_to_fs

        system, path = url_to_fs(self.location)
        facts = system.info(path)
        return facts["size"], (self.location, facts.get("blob_id"))

    @contextmanager
    def open_bytes(self) -> Iterator[IO[bytes]]:
        try:
            with ExitStack() as held:
                file = held.enter_context(self._open_raw())
                if decompress := DECOMPRESSORS.get(PurePath(self.location).suffix.lower()):
                    file = held.enter_context(decompress(file))
                if self.member and self.suffix == ".tar":
                    # Reading only forwards, this never goes back in the compressed stream.
                    file = self._find_member(held.enter_context(tarfile.open(fileobj=file, mode="r:")))
                yield file
        except FileNotFoundError as error:
            raise UsageError(f"There is no file {self}. Check the path.") from error
        except IsADirectoryError as error:
            raise UsageError(f"{self} is a folder. Name the files in it instead.") from error
        except _DAMAGE as error:
            raise UsageError(f"{self} cannot be read: {getattr(error, 'strerror', None) or error}.") from error

    @contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        try:
            codec = codecs.lookup(self.encoding).name
        except LookupError as error:
            raise UsageError(f"There is no text encoding '{self.encoding}'. Try utf-8, utf-16 or cp1252.") from error
        try:
            with self.open_bytes() as file:
                yield io.TextIOWrapper(file, "utf-8-sig" if codec == "utf-8" else codec, self.errors)
        except UnicodeError as error:
            raise self._other_encoding() from error

    def read(self) -> str:
        with self.open_text() as file:
            return self._checked(file.read(MAX_RECORD_CHARACTERS + 1), None)

    def lines(self) -> Iterator[str]:
        with self.open_text() as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD_CHARACTERS + 1), ""), start=1):
                yield self._checked(line, number).lstrip("\ufeff")  # Files joined with `cat` have a mark at each seam.

    def _checked(self, text: str, line: int | None) -> str:
        if len(text) > MAX_RECORD_CHARACTERS:
            raise too_long(f"{self}, line {line}" if line else str(self))
        if line in (None, 1) and "\0" in text[:4] and self.errors == "strict":  # UTF-16 with no mark is valid UTF-8.
            raise self._other_encoding()
        return text

    def _other_encoding(self) -> UsageError:
        return UsageError(
            f"{self} is not {self.encoding} text. Save it as UTF-8. Only if all the input has one other encoding, "
            "name that with --encoding, such as cp1252 or utf-16."
        )

    def _open_raw(self) -> Any:
        if isinstance(self.location, Path):
            return self.location.open("rb")
        import fsspec

        return fsspec.open(self.location)

    def _find_member(self, archive: tarfile.TarFile) -> IO[bytes]:
        for entry in archive:
            if PurePath(entry.name).match(self.member or "") and (file := archive.extractfile(entry)):
                return file
        raise OSError(f"it holds no {self.member}")


def too_long(origin: str) -> UsageError:
    return UsageError(f"{origin} is longer than {MAX_RECORD_CHARACTERS:,} characters. Split it.")


def is_visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX", "~$")) and name.lower() not in ("thumbs.db", "desktop.ini")


def is_own_output(folder: Path) -> bool:
    """A corpus, a run, a report or a model, which may lie among the texts that it was made from."""
    return any(all((folder / name).is_file() for name in names) for names in _MARKS_OF_OUTPUTS)


def visible_files(root: Path) -> Iterator[Path]:
    """In order, at any depth. A file gives itself."""

    def refuse(error: OSError) -> None:
        raise UsageError(f"{error.filename} cannot be read: {error.strerror}.")

    if not root.exists():
        raise UsageError(f"{root} does not exist. Check the path.")
    if not root.is_dir():
        yield root
        return
    if is_own_output(root):
        raise UsageError(f"{root} is a corpus, a run or a model. Name the texts themselves.")
    for folder, folders, names in os.walk(root, followlinks=True, onerror=refuse):
        folders[:] = sorted(name for name in folders if is_visible(name) and not is_own_output(Path(folder, name)))
        yield from (Path(folder, name) for name in sorted(filter(is_visible, names)))
