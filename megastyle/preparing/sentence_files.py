"""Finds sentences without styles: lines of text files, records, and Google Sentence Compression's own files."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from megastyle.config.datasets import Source
from megastyle.preparing.documents import Feed, Skipped
from megastyle.reading.formats import FORMATS, holds_records
from megastyle.reading.input_files import InputFile, visible_files

ONLY_STYLE = "sentences"
_GOOGLE_FILES, _GOOGLE_FIELD = ("sent-comp.*.json", "comp-data.*.json"), "graph.sentence"


def can_only_be_sentences(inputs: Sequence[Path]) -> bool:
    """One text file cannot give two styles, and Google's files have none."""
    files = (InputFile(path) for root in inputs for path in visible_files(root))
    if len(inputs) == 1 and inputs[0].is_file() and FORMATS.get(InputFile(inputs[0]).suffix) == "text":
        return True
    return {any(map(file.plain_path.match, _GOOGLE_FILES)) for file in files if file.suffix in FORMATS} == {True}


def find_sentences(inputs: Sequence[Path], source: Source, encoding: str, skipped: Skipped) -> list[Feed]:
    """A file that is named by itself may have any suffix."""
    files = []
    for path in (path for root in inputs for path in visible_files(root)):
        if (file := InputFile(path, encoding)).suffix in FORMATS or path in inputs:
            files.append(file)
        else:
            skipped.add("files of another kind", file)
    of_records = source.model_copy(update={"text": (*source.text, _GOOGLE_FIELD), "style": ONLY_STYLE})
    of_lines = of_records.model_copy(update={"text": ("text",), "format": "lines"})
    return [Feed(of_records if records else of_lines, list(own)) for records, own in groupby(files, key=holds_records)]
