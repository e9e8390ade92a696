"""Finds the documents in the paths given to `prepare`, and the style of each."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from megastyle.data.text_files import clean_text, read_records, read_text, tidy
from megastyle.errors import UsageError

TEXT_SUFFIXES, RECORD_SUFFIXES = (".txt", ".md"), (".jsonl", ".ndjson")
_KINDS = f"{', '.join(TEXT_SUFFIXES + RECORD_SUFFIXES)} (also as .gz)"


@dataclass(frozen=True)
class Document:
    text: str
    style: str
    origin: str


@dataclass
class Skipped:
    """What was left out of a corpus: a count for each reason, and the first case."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    def add(self, reason: str, origin: object) -> None:
        self.counts[reason] += 1
        self.examples.setdefault(reason, str(origin))


class Sources:
    def __init__(self, inputs: Sequence[Path], text_field: str, style_field: str, encoding: str):
        self.text_field, self.style_field, self.encoding = text_field, style_field, encoding
        self.skipped = Skipped()
        self._spellings: dict[str, str] = {}
        self._text_files: dict[Path, str] = {}
        self._record_files: list[Path] = []
        self._loose_files: list[Path] = []
        for path in inputs:
            self._scan(path)
        # Loose files of one folder are a style each; those of several folders take their folder's name.
        by_file = not self._text_files and len({path.parent.resolve() for path in self._loose_files}) == 1
        for path in self._loose_files:
            self._text_files[path] = self._style(_plain_name(path).stem if by_file else path.parent.resolve().name)
        if not (self._text_files or self._record_files):
            raise UsageError(f"No texts were found in {', '.join(map(str, inputs))}. prepare reads {_KINDS}.")

    @property
    def styles(self) -> list[str]:
        """Every style met so far, including any that turned out to hold no text."""
        return sorted(self._spellings.values())

    def documents(self) -> Iterator[Document]:
        for path, style in self._text_files.items():
            yield Document(tidy(read_text(path, self.encoding)), style, str(path))
        for path in self._record_files:
            for record in read_records(path, self.encoding):
                text = record.require(self.text_field, str, "Name the right field with --text-field.")
                label = record.require(self.style_field, (str, int, float), "Name the right field with --style-field.")
                if not (style := clean_text(str(label), record.origin).strip()):
                    raise UsageError(f"{record.origin} has an empty '{self.style_field}'. Give it a style.")
                yield Document(tidy(clean_text(text, record.origin)), self._style(style), record.origin)

    def _style(self, label: str) -> str:
        return self._spellings.setdefault(label.strip().casefold(), label.strip())

    def _scan(self, root: Path) -> None:
        if not root.exists():
            raise UsageError(f"{root} does not exist. Check the path.")
        files = list(_visible_files(root)) if root.is_dir() else [root]
        texts = [path for path in files if suffix_of(path) in TEXT_SUFFIXES]
        records = [path for path in files if suffix_of(path) in RECORD_SUFFIXES]
        if not root.is_dir() and not (texts or records):
            raise UsageError(f"{root} is not a kind of file that prepare reads: {_KINDS}.")
        for path in sorted(set(files) - {*texts, *records}):
            self.skipped.add("files of another kind", path)
        self._record_files += records
        nested = {path: path.relative_to(root).parts[0] for path in texts if root not in (path, path.parent)}
        loose = [path for path in texts if path not in nested]
        if not (nested or records):
            self._loose_files += loose
            if root.is_dir() and not loose:
                raise UsageError(f"No texts were found in {root}. prepare reads {_KINDS}.")
            return
        for path in loose:
            self.skipped.add("text files outside a style's folder", path)
        self._text_files |= {path: self._style(folder) for path, folder in nested.items()}
        if nested and not records:
            for folder in root.iterdir():
                if folder.is_dir() and _visible(folder.name):
                    self._style(folder.name)


def _visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX", "~$")) and name.lower() not in ("thumbs.db", "desktop.ini")


def _visible_files(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise UsageError(f"{error.filename} cannot be read: {error.strerror}.")

    for folder, folders, names in os.walk(root, followlinks=True, onerror=refuse):
        folders[:] = sorted(filter(_visible, folders))
        yield from (Path(folder, name) for name in sorted(filter(_visible, names)))


def _plain_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def suffix_of(path: Path) -> str:
    return _plain_name(path).suffix.lower()
