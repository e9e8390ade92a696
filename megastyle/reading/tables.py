"""CSV and TSV files, written for spreadsheets and read as people save them."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from megastyle.errors import UsageError
from megastyle.reading import input_files
from megastyle.reading.input_files import InputFile, too_long
from megastyle.reading.record import NoSuchField, Record, plain_name

_SEPARATORS, _LINES_ABOVE_HEADER = ",;\t|", 50


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    names: list[str]


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Without the mark, Excel guesses the encoding.
        csv.writer(file).writerows([header, *([_as_text(cell) for cell in row] for row in rows)])


def read_table(file: InputFile, wanted: Sequence[str], complete: bool = False) -> Iterator[Record]:
    """The header is the line that has most of the `wanted` columns (all, if `complete`), under whichever separator."""
    csv.field_size_limit(input_files.MAX_RECORD_CHARACTERS)
    header = _find_header(file, wanted, complete)
    names, reader = header.names, _reader(file, header, _quoting(file, header))
    while True:
        origin = f"{file}, line {header.line + reader.line_num + 1}"
        try:
            row = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_long(origin) from error
            yield Record({}, origin, f"has a stray or unclosed quotation mark ({error}). Double those inside a cell.")
            continue
        if any(row[len(names) :]):
            yield Record({}, origin, f"has more cells than the header. Quote those that hold {header.separator!r}.")
        elif any(row) and not _repeats(row, names):
            yield Record(dict(zip(names, row, strict=False)), origin)


def _find_header(file: InputFile, wanted: Sequence[str], complete: bool) -> _Header:
    columns = set(map(plain_name, wanted))
    candidates = [
        _Header(number, separator, [plain_name(cell) for cell in next(csv.reader([line], **_dialect(separator)))])
        for number, line in enumerate(islice(file.lines(), _LINES_ABOVE_HEADER), start=1)
        for separator in _SEPARATORS
        if line.strip()
    ]
    best = max(candidates, key=lambda each: len(columns.intersection(each.names)), default=None)
    if best is None or len(columns.intersection(best.names)) < (len(columns) if complete else 1):
        raise NoSuchField(f"{file} has no header with the columns {', '.join(wanted)}. Add one, or name its columns.")
    if repeated := [name for name in sorted(columns) if best.names.count(name) > 1]:
        raise UsageError(f"{file} has two columns named '{repeated[0]}'. Rename or remove one.")
    while not best.names[-1]:
        best.names.pop()
    return best


def _dialect(separator: str) -> dict[str, Any]:
    return {"delimiter": separator, "skipinitialspace": True}


def _reader(file: InputFile, header: _Header, quoting: Any) -> Any:
    lines = (line.rstrip(" \n") + "\n" for line in islice(file.lines(), header.line, None))
    return csv.reader(lines, strict=True, quoting=quoting, **_dialect(header.separator))


def _quoting(file: InputFile, header: _Header) -> int:
    """Spreadsheets quote cells between tabs. Scripts do not, and there a quotation mark is only text."""
    if header.separator != "\t":
        return csv.QUOTE_MINIMAL
    try:
        swallowed = sum(_is_several_rows(row, len(header.names)) for row in _reader(file, header, csv.QUOTE_MINIMAL))
    except csv.Error:
        return csv.QUOTE_NONE
    return csv.QUOTE_NONE if swallowed else csv.QUOTE_MINIMAL


def _is_several_rows(row: list[str], columns: int) -> bool:
    """A mark that opens one row's text and one that closes another's make one cell of all between them.

    A true cell of several lines has some that are no rows: indented ones, or ones with too few or too many tabs.
    """
    if not any("\t" in cell and "\n" in cell for cell in row):
        return False
    lines = [line for line in "\t".join(row).split("\n") if line.strip()]
    return all(line.count("\t") >= columns - 1 >= line.rstrip().count("\t") and line[0] != "\t" for line in lines)


def _repeats(row: list[str], names: list[str]) -> bool:
    """Joined files repeat their header."""
    return all(len(cell) < 200 and plain_name(cell) == name for cell, name in zip(row, names, strict=False))


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
