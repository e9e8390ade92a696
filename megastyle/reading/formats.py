"""Every kind of file that holds records, and its reader."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path

from megastyle.errors import UsageError
from megastyle.reading.input_files import InputFile
from megastyle.reading.json_files import read_json, read_json_lines, read_loose_json_lines
from megastyle.reading.record import Record, plain_name
from megastyle.reading.tables import read_table

FORMATS = {".txt": "text", ".md": "text", ".markdown": "text", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json"}
FORMATS |= {".csv": "table", ".tsv": "table", ".parquet": "parquet"}
_PARQUET_ROWS = 64  # A row may be a whole book.


def holds_records(file: InputFile) -> bool:
    return FORMATS.get(file.suffix, "text") != "text"


def read_records(path: Path, wanted: Sequence[str], encoding: str = "utf-8") -> Iterator[Record]:
    """Stops at the first bad one. A file whose suffix says nothing else is JSON Lines."""
    file = InputFile(path, encoding)
    return map(Record.check, READERS[FORMATS[file.suffix] if holds_records(file) else "jsonl"](file, wanted))


def read_sentences(path: Path, encoding: str = "utf-8") -> list[str]:
    """One on each line that is not blank, or in each record's `text`."""
    file = InputFile(path, encoding)
    records = read_records(path, ["text"], encoding) if holds_records(file) else _read_lines(file, [])
    texts = (record.require("text", str, "Give each sentence that field.").strip() for record in records)
    if not (sentences := [unicodedata.normalize("NFC", text) for text in texts if text]):
        raise UsageError(f"{path} holds no sentences. Write one on each line.")
    return sentences


def _read_text(file: InputFile, wanted: Sequence[str]) -> Iterator[Record]:
    yield Record({"text": file.read()}, str(file))


def _read_lines(file: InputFile, wanted: Sequence[str]) -> Iterator[Record]:
    for number, line in enumerate(file.lines(), start=1):
        if line.strip():
            yield Record({"text": line}, f"{file}, line {number}")


def _read_parquet(file: InputFile, wanted: Sequence[str]) -> Iterator[Record]:
    from pyarrow.parquet import ParquetFile

    with file.open_bytes() as stream:
        table = ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        names, outer = table.schema_arrow.names, [*wanted, *(name.partition(".")[0] for name in wanted)]
        columns = [name for name in names if plain_name(name) in map(plain_name, outer)]
        # The others are never converted. If a wanted one is missing, the message lists them.
        others = dict.fromkeys(names, ...) if len(columns) < len(wanted) else {}
        batches = table.iter_batches(_PARQUET_ROWS, columns=columns)
        for number, fields in enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), start=1):
            yield Record(others | fields, f"{file}, row {number}")


def _read_key_value(file: InputFile, wanted: Sequence[str]) -> Iterator[Record]:
    """Amazon's 2013 release: lines of `key: value`, with a blank line between records."""
    for blank, run in groupby(enumerate(file.lines(), start=1), key=lambda numbered: numbered[1].isspace()):
        if not blank:
            numbers, lines = zip(*run, strict=True)
            pairs = (line.partition(":") for line in lines)
            yield Record({key: value.strip() for key, _, value in pairs}, f"{file}, line {numbers[0]}")


def _read_unescaped_csv(file: InputFile, wanted: Sequence[str]) -> Iterator[Record]:
    """The AZLyrics crawl quotes every cell, but does not escape the quotation marks in the last."""
    names: list[str] = []
    for number, line in enumerate(file.lines(), start=1):
        if not names:
            names = line.strip().replace('"', "").split(",")
        elif line.strip():
            cells = line.strip().removeprefix('"').removesuffix('"').split('","', len(names) - 1)
            yield Record(dict(zip(names, cells, strict=False)), f"{file}, line {number}")


READERS: dict[str, Callable[[InputFile, Sequence[str]], Iterator[Record]]] = {
    "text": _read_text,
    "lines": _read_lines,
    "jsonl": read_json_lines,
    "json": read_json,
    "table": read_table,
    "parquet": _read_parquet,
    "loose-jsonl": read_loose_json_lines,
    "key-value": _read_key_value,
    "unescaped-csv": _read_unescaped_csv,
}
"""Each takes the names of the fields that matter, by which a table's header is found."""
