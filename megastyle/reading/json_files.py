"""Records from JSON Lines, and from JSON files of any size."""

import ast
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from megastyle.errors import UsageError
from megastyle.reading import input_files
from megastyle.reading.input_files import InputFile, too_long
from megastyle.reading.record import Record

_DECODER = json.JSONDecoder(strict=False)
_BETWEEN_OBJECTS = re.compile(r"[\s\[\],\ufeff]*")
_BLOCK_CHARACTERS = 2**20


def read_json_lines(
    file: InputFile, wanted: Sequence[str], parse: Callable[[str], Any] = _DECODER.decode
) -> Iterator[Record]:
    for number, line in enumerate(file.lines(), start=1):
        if line.isspace() or not line:
            continue
        origin, remedy = f"{file}, line {number}", "Write one object on each line."
        try:
            fields = parse(line.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError) as error:
            yield Record({}, origin, f"is not JSON ({getattr(error, 'msg', error)}). {remedy}")
        else:
            is_object = isinstance(fields, dict)
            yield Record(fields, origin) if is_object else Record({}, origin, f"is not a JSON object. {remedy}")


def read_loose_json_lines(file: InputFile, wanted: Sequence[str]) -> Iterator[Record]:
    """Some of Amazon's 2014 files are written in Python's notation."""
    return read_json_lines(
        file, wanted, lambda line: ast.literal_eval(line) if line[1:2] == "'" else _DECODER.decode(line)
    )


def read_json(file: InputFile, wanted: Sequence[str]) -> Iterator[Record]:
    """A list of objects, objects one after another, or an object whose lists hold them."""
    for record in _objects(file):
        lists = [own for own in record.fields.values() if own and isinstance(own, list) and isinstance(own[0], dict)]
        if not lists or any(map(record.has, wanted)):
            yield record
            continue
        for number, item in enumerate((item for own in lists for item in own), start=1):
            origin = f"{record.origin}, item {number}"
            yield Record(item, origin) if isinstance(item, dict) else Record({}, origin, "is not a JSON object.")


def _objects(file: InputFile) -> Iterator[Record]:
    text, start, line, open_lists = "", 0, 1, 0
    with file.open_text() as stream:
        while True:
            gap = _BETWEEN_OBJECTS.match(text, start)
            assert gap
            line, open_lists = line + gap[0].count("\n"), open_lists + gap[0].count("[") - gap[0].count("]")
            start, origin = gap.end(), f"{file}, line {line}"
            if text[start : start + 1] not in ("{", ""):
                raise UsageError(f"{origin} is not a JSON object. Write a list of objects.")
            try:
                fields, end = _DECODER.raw_decode(text, start)
            except RecursionError as error:
                raise UsageError(f"{origin} is nested too deeply. Write a list of plain objects.") from error
            except json.JSONDecodeError as error:
                # An object that goes on past the block fails in its last string, or at the block's very end.
                unfinished = error.msg.startswith("Unterminated") or error.pos > len(text) - 16
                if unfinished and len(text) - start > input_files.MAX_RECORD_CHARACTERS:
                    raise too_long(origin) from error
                if unfinished and (more := stream.read(max(_BLOCK_CHARACTERS, len(text) - start))):
                    text, start = text[start:] + more, 0
                    continue
                if start == len(text) and not open_lists:
                    return
                line += text.count("\n", start, error.pos)
                raise UsageError(f"{file}, line {line} is not JSON ({error.msg}). Mend it there.") from error
            yield Record(fields, origin)
            line, start = line + text.count("\n", start, end), end
