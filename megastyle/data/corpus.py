"""A prepared corpus, read through memory maps. docs/formats.md describes its files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from megastyle.data.tokenizer import Tokenizer
from megastyle.errors import UsageError, suggest
from megastyle.files import digest, find_damage, read_manifest

CORPUS_VERSION = 1
INDEX = "index.arrow"
_MAPPED_SHARDS = 2**15  # Half of the mappings that Linux allows a process.
_CHECKSUM_BYTES = 2**30  # Reading a larger corpus through would delay the start of every job.


def shard_name(number: int) -> str:
    return f"shard-{number:05d}.arrow"


@dataclass(frozen=True)
class Documents:
    """The documents of one style in one split."""

    shards: np.ndarray
    rows: np.ndarray
    ends: np.ndarray
    """The running total of their paragraphs."""

    def span(self, document: int) -> range:
        return range(int(self.ends[document - 1]) if document else 0, int(self.ends[document]))

    def locate(self, paragraph: int) -> tuple[int, int, int]:
        """Its document, shard and row."""
        document = int(self.ends.searchsorted(paragraph, side="right"))
        return document, int(self.shards[document]), int(self.rows[document]) + paragraph - self.span(document).start


class Corpus:
    def __init__(self, folder: Path, check_all: bool = False):
        self.folder = folder
        self.manifest = read_manifest(folder, "corpus", CORPUS_VERSION)
        files = self.manifest["files"]
        if damage := find_damage(folder, files, math.inf if check_all else _CHECKSUM_BYTES):
            raise UsageError(f"The corpus is damaged: {damage}. Restore it, or remove it and run prepare again.")
        self.styles: list[str] = self.manifest["styles"]
        self.max_tokens: int = self.manifest["max_tokens"]
        self.holds_sentences: bool = self.manifest.get("sentences", False)
        # The tokenizer's files are left out: their bytes change with the version of transformers.
        self.fingerprint = digest([self.styles, {name: files[name] for name in files if name.endswith(".arrow")}])
        self._index = _map(folder / INDEX)
        self._shard = lru_cache(_MAPPED_SHARDS)(self._map_shard)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.folder)

    def style_numbers(self, names: Sequence[str]) -> list[int]:
        """Of all styles, if none is named."""
        for name in names:
            if name not in self.styles:
                raise UsageError(f"The corpus has no style '{name}'. {suggest(name, self.styles)}")
        return [number for number, style in enumerate(self.styles) if style in names or not names]

    def documents(self, split: str) -> dict[int, Documents]:
        """By style number. A style with nothing in the split is absent."""
        columns = [self._index[name].to_numpy() for name in ("shard", "row", "end")]
        return {
            self.styles.index(style): Documents(*(column[part["first"] :][: part["documents"]] for column in columns))
            for style, part in self.manifest["splits"][split].items()
        }

    def paragraph(self, shard: int, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Its tokens, and where its later sentences begin."""
        (token_ends, tokens), (sentence_ends, sentences) = self._shard(shard)
        return tokens[token_ends[row] : token_ends[row + 1]], sentences[sentence_ends[row] : sentence_ends[row + 1]]

    def text(self, documents: Documents, document: int, most: int) -> str:
        """A document's first `most` paragraphs."""
        shard, first = int(documents.shards[document]), int(documents.rows[document])
        rows = range(first, first + min(most, len(documents.span(document))))
        return self.tokenizer.decode(np.concatenate([self.paragraph(shard, row)[0] for row in rows]).tolist())

    def sample(self, documents: Documents, most: int) -> list[np.ndarray]:
        """The tokens of up to `most` paragraphs, taken at even steps."""
        numbers = np.arange(0, documents.ends[-1], -(-documents.ends[-1] // most))
        owners = documents.ends.searchsorted(numbers, side="right")
        rows = documents.rows[owners] + numbers - np.where(owners, documents.ends[owners - 1], 0)
        return [
            self.paragraph(*place)[0] for place in zip(documents.shards[owners].tolist(), rows.tolist(), strict=True)
        ]

    def _map_shard(self, number: int) -> list[tuple[np.ndarray, np.ndarray]]:
        table = _map(self.folder / shard_name(number))
        return [(table[name].offsets.to_numpy(), table[name].values.to_numpy()) for name in ("tokens", "sentences")]


def _map(path: Path) -> pa.RecordBatch:
    with pa.memory_map(str(path)) as file:  # The mapping outlives the descriptor.
        return pa.ipc.open_file(file).get_batch(0)
