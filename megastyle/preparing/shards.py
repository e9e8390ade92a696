"""Joins parts into a corpus's shards, without the repeats, and writes the index that assigns documents to splits."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from megastyle.data.corpus import INDEX, shard_name
from megastyle.files import describe_files
from megastyle.preparing.documents import Skipped
from megastyle.preparing.holdout import DOCUMENT, SPLITS
from megastyle.preparing.parts import count_tokens, read_part
from megastyle.reading.record import plain_name

SHARD_TOKENS = 2**24


class ShardWriter:
    def __init__(self, folder: Path, styles: Sequence[str], skipped: Skipped):
        self.folder, self.skipped = folder, skipped
        self.tokens: Counter[str] = Counter()
        self.files: dict[str, Any] = {}
        self._spellings: dict[str, str] = {}
        self._documents: dict[str, list[np.ndarray]] = defaultdict(list)
        self._waiting: list[pa.Table] = []
        self._room, self._written = SHARD_TOKENS, 0
        for style in styles:
            self._spell(style)

    def write(self, parts: Sequence[Path]) -> dict[str, np.ndarray]:
        """Returns each style's documents."""
        for path, first_of_its_kind in zip(parts, _first_occurrences(parts), strict=True):
            table, notes = read_part(path)
            self.skipped.include(notes["skipped"])
            for style in notes["styles"]:
                self._spell(style)
            if len(repeats := np.flatnonzero(~first_of_its_kind)):
                self.skipped.add("exact repeats of an earlier text", table["origin"][repeats[0]], len(repeats))
                table = table.filter(first_of_its_kind)
            self._add(table)
        self._flush()
        empty = np.empty(0, DOCUMENT)
        return {style: np.concatenate([empty, *self._documents[style]]) for style in sorted(self._spellings.values())}

    def _spell(self, label: str) -> str:
        """As the style was first spelled. pandas writes 1.0 for 1 once a column has a gap."""
        plain = re.sub(r"^(-?\d+)\.0$", r"\1", plain_name(label))
        return self._spellings.setdefault(plain, " ".join(label.split()))

    def _add(self, table: pa.Table) -> None:
        """A shard ends with the document that fills it."""
        while len(table):
            running = count_tokens(table).cumsum()
            taken = min(len(table), int(running.searchsorted(self._room)) + 1)
            self._waiting.append(table.slice(0, taken))
            self._room -= int(running[taken - 1])
            table = table.slice(taken)
            if self._room <= 0:
                self._flush()

    def _flush(self) -> None:
        if not self._waiting:
            return
        table = pa.concat_tables(self._waiting)
        tokens, sentences = (table[name].combine_chunks() for name in ("tokens", "sentences"))
        labels = table["style"].combine_chunks().dictionary_encode()
        styles = pa.array(map(self._spell, labels.dictionary.to_pylist())).take(labels.indices).dictionary_encode()

        found = np.empty(len(table), DOCUMENT)
        found["hash"], found["group"], found["shard"] = table["hash"], table["group"], len(self.files)
        found["paragraphs"] = tokens.value_lengths()
        found["row"] = found["paragraphs"].cumsum() - found["paragraphs"]
        lengths, numbers = count_tokens(table), styles.indices.to_numpy()
        for number, style in enumerate(styles.dictionary.to_pylist()):
            self._documents[style].append(found[numbers == number])
            self.tokens[style] += int(lengths[numbers == number].sum())

        owners = np.repeat(np.arange(len(table)), found["paragraphs"])
        columns = {"document": owners + self._written, "style": styles.take(owners)}
        columns |= {"tokens": _compact(tokens.flatten()), "sentences": _compact(sentences.flatten())}
        path = self.folder / shard_name(len(self.files))
        write_arrow(path, columns)
        self.files |= describe_files([path])
        self._waiting, self._room, self._written = [], SHARD_TOKENS, self._written + len(table)


def write_index(folder: Path, documents: Mapping[str, Mapping[str, np.ndarray]]) -> dict[str, Any]:
    """From each style's documents in each split. Returns where those lie in the index."""
    parts: list[np.ndarray] = []
    splits: dict[str, Any] = {split: {} for split in SPLITS}
    first = 0
    for style, own in documents.items():
        for split, part in own.items():
            if len(part):
                paragraphs = int(part["paragraphs"].sum())
                splits[split][style] = {"first": first, "documents": len(part), "paragraphs": paragraphs}
                parts.append(part)
                first += len(part)
    columns = {name: np.concatenate([part[name] for part in parts]) for name in ("shard", "row")}
    columns["end"] = np.concatenate([part["paragraphs"].cumsum(dtype=np.int64) for part in parts])
    write_arrow(folder / INDEX, columns)
    return splits


def write_arrow(path: Path, columns: dict[str, Any]) -> None:
    table = pa.record_batch(columns)
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_batch(table)


def _first_occurrences(parts: Sequence[Path]) -> list[np.ndarray]:
    """A repeated text could land in two splits, or serve as its own reference."""
    hashes = [np.array(read_part(path)[0]["hash"].to_numpy(), np.uint64) for path in parts]
    if not hashes:
        return []
    first = np.zeros(sum(map(len, hashes)), bool)
    first[np.unique(np.concatenate(hashes), return_index=True)[1]] = True
    return np.split(first, np.cumsum(list(map(len, hashes)))[:-1])


def _compact(rows: pa.ListArray) -> pa.Array:
    """A slice keeps its neighbours' bytes as padding, and a shard's checksum must not depend on the parts."""
    offsets = rows.offsets.to_numpy()
    return pa.ListArray.from_arrays(offsets - offsets[0], rows.flatten().to_numpy().copy())
