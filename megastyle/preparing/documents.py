"""From a source's files to its documents, each with its style."""

import html
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

from megastyle.config.datasets import Source
from megastyle.errors import UsageError
from megastyle.preparing.dialogues import find_dialogues
from megastyle.reading import input_files
from megastyle.reading.cleaning import clean_text, tidy
from megastyle.reading.formats import FORMATS, READERS
from megastyle.reading.input_files import InputFile, too_long
from megastyle.reading.json_files import read_json_lines
from megastyle.reading.record import Record, plain_name

FILE, FOLDER = "@file", "@folder"
"""Fields that every record has: the names of its file, without suffixes, and of that file's folder."""
UNSORTED = ""
"""The style of a document that is left to the classifier."""
OPENING_RECORDS = 20
"""So many tell whether a file has the right fields."""
Entry = tuple[InputFile, Record]
_LINE_BREAK = re.compile(r"<br */?> *", re.IGNORECASE)


@dataclass(frozen=True)
class Document:
    text: str
    style: str
    origin: str
    group: str | None = None


@dataclass
class Skipped:
    """What was left out of a corpus: a count for each reason, and the first case."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    def add(self, reason: str, origin: object, count: int = 1) -> None:
        if count:
            self.counts[reason] += count
            self.examples.setdefault(reason, str(origin))

    def describe(self) -> dict[str, Any]:
        return {reason: {"count": count, "first": self.examples[reason]} for reason, count in self.counts.items()}

    def include(self, described: dict[str, Any]) -> None:
        for reason, found in described.items():
            self.add(reason, found["first"], found["count"])


@dataclass(frozen=True)
class Feed:
    """A source, and the files that were found for it."""

    source: Source
    files: Sequence[InputFile]
    joined: Sequence[InputFile] = ()

    def entries(self, files: Iterable[InputFile]) -> Iterator[Entry]:
        source = self.source
        labelled = source.rules or not (source.style or source.classify)
        fields = [
            *source.text,
            labelled and (source.join.on if source.join else source.style_field),
            source.group_field,
        ]
        wanted = list(dict.fromkeys(name for name in fields if isinstance(name, str) and name not in (FILE, FOLDER)))
        for file in files:
            if (format_ := source.format or FORMATS.get(file.suffix)) is None:
                raise UsageError(f"The name of {file} does not tell its format. Give its source a `format`.")
            yield from ((file, record) for record in READERS[format_](file, wanted))

    def documents(self, entries: Iterable[Entry], skipped: Skipped, keep_lines: bool) -> Iterator[Document]:
        for entry in entries:
            origin = entry[1].origin
            try:
                if _is_blank(entry[1].check()) and len(entry[1].fields) > 1:
                    continue
                text, style, group = self._text(entry[1], keep_lines), self._style(entry), self._group(entry)
            except UsageError:
                if not self.source.skip_bad_records:
                    raise
                skipped.add("bad records", origin)
                continue
            if style is None:
                skipped.add("texts that fit no style", origin)
            elif style in self.source.dialogues:
                yield from _dialogues(Document(text, style, origin, group), skipped)
            else:
                yield Document(text, style, origin, group)

    def check_opening(self) -> None:
        """Bad records may be skipped, but if the first are all bad, the fields are named wrongly."""
        entries, skipped = list(islice(self.entries(self.files), OPENING_RECORDS)), Skipped()
        if not list(self.documents(entries, skipped, True)) and skipped.counts["bad records"] == len(entries):
            strict = replace(self, source=self.source.model_copy(update={"skip_bad_records": False}))
            list(strict.documents(entries, skipped, True))

    def _text(self, record: Record, keep_lines: bool) -> str:
        names = [name for name in self.source.text if record.has(name)]
        parts = []
        for name in names or self.source.text[:1]:
            if names and record.get(name) is None:
                continue
            part = record.require(name, str, "Name the right field with --text-field.")
            if len(part) > input_files.MAX_RECORD_CHARACTERS:
                raise too_long(record.origin)
            part = clean_text(part, record.origin)
            if self.source.html:
                part = html.unescape(_LINE_BREAK.sub("\n", part))
            for pattern, replacement in self.source.replace:
                part = re.sub(pattern, replacement, part)
            parts.append(tidy(part, keep_lines))
        return "\n\n".join(filter(None, parts))

    def _style(self, entry: Entry) -> str | None:
        source = self.source
        if source.rules:
            if source.join:
                value = self._labels.get(self._join_key(_value(entry, source.join.on)))
            else:
                value = _value(entry, source.style_field)
            label = "\n".join(map(str, value)) if isinstance(value, list) else str(value or "")
            for style, pattern in source.rules.items():
                if re.search(pattern, label, re.IGNORECASE):
                    return style
        if source.style or source.classify or source.rules:
            return source.style or (UNSORTED if source.classify else None)
        return _label(
            entry, source.style_field, "Name the right field with --style-field, or give it @file or @folder."
        )

    def _group(self, entry: Entry) -> str | None:
        name = self.source.group_field
        return plain_name(_label(entry, name, "Name the right field with --group-field.")) if name else None

    def _join_key(self, value: object) -> str | None:
        assert self.source.join
        return found[1] if value is not None and (found := re.search(self.source.join.pattern, str(value))) else None

    @cached_property
    def _labels(self) -> dict[str | None, Any]:
        assert self.source.join
        key, label = self.source.join.key, self.source.style_field
        records = (record for file in self.joined for record in read_json_lines(file, [key, label]))
        return {self._join_key(record.get(key)): record.get(label) for record in records} | {None: None}


def _is_blank(record: Record) -> bool:
    """An empty row of a spreadsheet, saved as JSON or Parquet."""
    return all(record.get(name) in (None, "") for name in record.fields)


def _value(entry: Entry, name: str) -> Any:
    file, record = entry
    return file.plain_path.stem if name == FILE else file.folder if name == FOLDER else record.get(name)


def _label(entry: Entry, name: str, remedy: str) -> str:
    record = entry[1]
    value = _value(entry, name) if name in (FILE, FOLDER) else record.require(name, (str, int, float), remedy)
    if not (label := " ".join(clean_text(str(value), record.origin).split())):
        raise UsageError(f"{record.origin} has an empty '{name}'. Fill it in.")
    return label


def _dialogues(book: Document, skipped: Skipped) -> Iterator[Document]:
    paragraphs = re.split(r"\n\n+" if "\n\n" in book.text else r"\n", book.text)
    found = find_dialogues(paragraphs)
    skipped.add("paragraphs outside dialogues", book.origin, len(paragraphs) - sum(map(len, found)))
    return (replace(book, text="\n\n".join(dialogue)) for dialogue in found)
