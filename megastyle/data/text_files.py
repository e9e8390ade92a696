"""Reading users' text and JSON Lines files, for corpora, references and requests alike."""

import codecs
import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from megastyle.errors import UsageError

MAX_RECORD_CHARACTERS = 50_000_000


@dataclass(frozen=True)
class Record:
    """One line of a JSON Lines file."""

    fields: dict[str, Any]
    origin: str

    def get(self, name: str) -> Any:
        if name in self.fields:
            return self.fields[name]
        return next((value for key, value in self.fields.items() if key.strip().casefold() == name.casefold()), None)

    def require(self, name: str, kinds: type | tuple[type, ...], remedy: str) -> Any:
        value = self.get(name)
        if value is None:
            raise UsageError(f"{self.origin} has no value for '{name}'; its fields are {list(self.fields)}. {remedy}")
        if not isinstance(value, kinds):
            raise UsageError(f"{self.origin}: '{name}' should be text, not {type(value).__name__}. {remedy}")
        return value


def clean_text(text: str, origin: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UsageError(f"{origin} has a broken character at position {error.start}. Remove it.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def tidy(text: str) -> str:
    """Without the white space that nobody sees in an editor, but that a model would take for style."""
    return "\n".join(line.rstrip() for line in text.replace("\xa0", " ").strip().split("\n"))


def read_text(path: Path, encoding: str) -> str:
    with _opened(path, encoding) as file:
        return _within_limit(file.read(MAX_RECORD_CHARACTERS + 1), str(path))


def read_records(path: Path, encoding: str) -> Iterator[Record]:
    with _opened(path, encoding) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD_CHARACTERS + 1), ""), start=1):
            origin = f"{path}, line {number}"
            # Files that were joined with `cat` have a byte-order mark at each seam.
            if not (line := _within_limit(line, origin).lstrip("\ufeff").strip()):
                continue
            try:
                fields = json.loads(line, strict=False)
            except (json.JSONDecodeError, RecursionError) as error:
                reason = getattr(error, "msg", "nested too deeply")
                raise UsageError(f"{origin} is not JSON ({reason}). Write one object on each line.") from error
            if not isinstance(fields, dict):
                raise UsageError(f"{origin} is not a JSON object. Write one object on each line.")
            yield Record(fields, origin)


def _within_limit(text: str, origin: str) -> str:
    if len(text) > MAX_RECORD_CHARACTERS:
        raise UsageError(f"{origin} is longer than {MAX_RECORD_CHARACTERS:,} characters. Split it.")
    return text


@contextmanager
def _opened(path: Path, encoding: str) -> Iterator[IO[str]]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding) as file:
            yield file
    except LookupError as error:
        raise UsageError(f"There is no text encoding '{encoding}'. Try utf-8, utf-16 or cp1252.") from error
    except UnicodeError as error:
        raise UsageError(
            f"{path} is not {encoding} text. Save it as UTF-8, or name its encoding, as in --encoding cp1252."
        ) from error
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from error
