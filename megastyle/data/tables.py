"""CSV files, written for spreadsheets and read as spreadsheets save them."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from megastyle.data.text_files import MAX_RECORD_CHARACTERS, Record, read_text
from megastyle.errors import UsageError

_SEPARATORS, _ROWS_ABOVE_HEADER = ",;\t|", 20


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Without the mark, Excel guesses the encoding.
        csv.writer(file).writerows([header, *([_as_text(cell) for cell in row] for row in rows)])


def read_table(path: Path, columns: Sequence[str], encoding: str) -> Iterator[Record]:
    """The header is the first row that has all of `columns`, under whichever separator gives one."""
    text = read_text(path, encoding)
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = ([cell.strip() for cell in row] for row in reader if any(map(str.strip, row)))
        for header in islice(rows, _ROWS_ABOVE_HEADER):
            if (names := [name.casefold() for name in header]) and set(columns) <= set(names):
                if repeated := [name for name in columns if names.count(name) > 1]:
                    raise UsageError(f"{path} has two columns named '{repeated[0]}'. Rename or remove one.")
                for row in rows:
                    if [cell.casefold() for cell in row] != names:  # Joined files repeat their header.
                        yield Record(dict(zip(names, row, strict=False)), f"{path}, line {reader.line_num}")
                return
    raise UsageError(f"{path} has no header with the columns {', '.join(columns)}. Save it as CSV, with its header.")


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
