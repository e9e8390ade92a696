"""A part: some megabytes of a source, tokenized and cut into paragraphs. It is what a resumed `prepare` keeps."""

import hashlib
import json
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from megastyle.data.tokenizer import Tokenizer
from megastyle.files import replace_file
from megastyle.preparing.bulk_encoder import BulkEncoder
from megastyle.preparing.documents import UNSORTED, Document, Entry, Feed, Skipped
from megastyle.preparing.paragraphs import cut_paragraphs, tokenize
from megastyle.preparing.topics import Topics

_BATCH_CHARACTERS = 2**18


def in_runs(entries: Iterable[Entry], characters: int) -> Iterator[list[Entry]]:
    run, size = [], 0
    for entry in entries:
        run.append(entry)
        size += 100 + sum(len(value) for value in entry[1].fields.values() if isinstance(value, str))
        if size >= characters:
            yield run
            run, size = [], 0
    if run:
        yield run


@dataclass(frozen=True)
class PartWriter:
    tokenizer: Tokenizer
    max_tokens: int
    keep_lines: bool
    topics: Topics | None
    sentences: bool
    """A longer text is then left out, instead of being cut into paragraphs."""

    @cached_property
    def _encoder(self) -> BulkEncoder:
        return BulkEncoder(self.tokenizer)

    def write(self, path: Path, feed: Feed, entries: Sequence[Entry]) -> None:
        results = [self._batch(feed, run) for run in in_runs(entries, _BATCH_CHARACTERS)]
        skipped, styles = Skipped(), [style for _, _, own in results for style in own]
        for _, own, _ in results:
            skipped.include(own.describe())
        notes = json.dumps({"skipped": skipped.describe(), "styles": list(dict.fromkeys(styles))})
        table = pa.Table.from_batches([batch for batch, _, _ in results]).combine_chunks()
        content = pa.BufferOutputStream()
        with pa.ipc.new_file(content, table.schema.with_metadata({"notes": notes})) as writer:
            writer.write_table(table)
        replace_file(path, content.getvalue().to_pybytes())

    def _batch(self, feed: Feed, entries: list[Entry]) -> tuple[pa.RecordBatch, Skipped, list[str]]:
        """A row for each document; what was skipped; and every style met, even one with no text."""
        skipped = Skipped()
        documents = list(feed.documents(entries, skipped, self.keep_lines))
        tokens, sentences = _Lists("H" if self.tokenizer.size <= 2**16 else "I"), _Lists("H")
        kept, styles, ends = [], [], [0]
        for document, found in zip(documents, tokenize([each.text for each in documents], self._encoder), strict=True):
            if len(found.tokens) < 2:
                skipped.add("texts of fewer than two tokens", document.origin)
                continue
            if self.sentences and len(found.tokens) > self.max_tokens:
                skipped.add(f"sentences of more than {self.max_tokens} tokens", document.origin)
                continue
            for paragraph, starts in cut_paragraphs(found, self.max_tokens, self.tokenizer):
                tokens.append(paragraph)
                sentences.append(starts)
            kept.append(document)
            styles.append(
                self.topics.of(found.tokens) if self.topics and document.style == UNSORTED else document.style
            )
            ends.append(len(tokens.offsets) - 1)
        columns = {
            "hash": pa.array([_hash(_identity(each, feed.source.keep_repeats)) for each in kept], pa.uint64()),
            "group": pa.array([_hash(each.group) if each.group else 0 for each in kept], pa.uint64()),
            "style": pa.array(styles, pa.string()),
            "origin": pa.array([each.origin.encode(errors="replace") for each in kept], pa.string()),
            "tokens": pa.ListArray.from_arrays(ends, tokens.to_arrow()),
            "sentences": pa.ListArray.from_arrays(ends, sentences.to_arrow()),
        }
        return pa.record_batch(columns), skipped, [*(each.style for each in documents if each.style), *styles]


def read_part(path: Path) -> tuple[pa.Table, dict[str, Any]]:
    with pa.memory_map(str(path)) as file:
        table = pa.ipc.open_file(file).read_all()
    return table, json.loads(table.schema.metadata[b"notes"])


def count_tokens(part: pa.Table) -> np.ndarray:
    """Of each document."""
    chunks = [chunk for chunk in part["tokens"].chunks if len(chunk)]
    counts = [np.diff(chunk.values.offsets.to_numpy()[chunk.offsets.to_numpy()]) for chunk in chunks]
    return np.concatenate([np.zeros(0, np.int64), *counts])


def _identity(document: Document, keep_repeats: bool) -> str:
    """Repeats differ by their file's name and line, and not by where that file lies."""
    return document.text + ascii(document.origin.rpartition("/")[2]) if keep_repeats else document.text


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])


class _Lists:
    def __init__(self, typecode: str):
        self.values, self.offsets = array(typecode), array("i", [0])

    def append(self, row: list[int]) -> None:
        self.values.fromlist(row)
        self.offsets.append(len(self.values))

    def to_arrow(self) -> pa.Array:
        return pa.ListArray.from_arrays(np.asarray(self.offsets), np.asarray(self.values))
