"""The files of `generate --input ... --out ...`."""

import json
import logging
import sys
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from megastyle.decoding.requests import Request
from megastyle.errors import UsageError
from megastyle.files import replace_file
from megastyle.reading.formats import FORMATS, read_records
from megastyle.reading.input_files import DECOMPRESSORS

log = logging.getLogger(__name__)


def read_requests(path: Path, default_references: Sequence[str], encoding: str) -> tuple[list[Any], list[Request]]:
    """A request without an id takes its place in the file, from 0."""
    ids, requests = [], []
    for number, record in enumerate(read_records(path, ["context", "id", "reference"], encoding)):
        context = record.require("context", str, "Each request needs the text to continue.")
        reference = record.get("reference")
        if number == 0 and reference is None and record.has("references"):
            log.warning("Warning: %s has 'references', which is not read. The style goes in 'reference'.", path)
        if reference == "" and default_references:  # A table has no other way to leave it out.
            reference = None
        ids.append(number if record.get("id") in (None, "") else record.get("id"))
        requests.append(Request(context, default_references if reference is None else reference, record.origin))
    if not requests:
        raise UsageError(f"{path} holds no requests. Write a JSON object with context and reference on each line.")
    return ids, requests


def check_destination(path: Path | None) -> None:
    """Before any work is done, so that none is lost."""
    if path is None:
        return
    if FORMATS.get(path.suffix.lower()) in ("table", "parquet") or path.suffix.lower() in DECOMPRESSORS:
        raise UsageError(f"Answers are plain JSON Lines, which {path} would belie. End --out in .jsonl.")
    if path.exists() and not (path.is_file() and _holds_answers(path)):
        raise UsageError(f"{path} exists and does not hold earlier answers. Choose another --out.")
    path.parent.mkdir(parents=True, exist_ok=True)


def write_answers(path: Path | None, ids: Sequence[Any], texts: Sequence[str]) -> None:
    lines = "".join(json.dumps({"id": id_, "text": text}) + "\n" for id_, text in zip(ids, texts, strict=True))
    if path is None:
        sys.stdout.write(lines)
        return
    if path.exists() and path.stat().st_size:
        spare = next(name for number in count(1) if not (name := path.with_name(f"{path.name}.{number}")).exists())
        log.warning("The earlier answers are kept as %s.", path.rename(spare))
    replace_file(path, lines)


def _holds_answers(path: Path) -> bool:
    try:
        return all(record.fields.keys() == {"id", "text"} for record in read_records(path, ["id", "text"]))
    except UsageError:
        return False
