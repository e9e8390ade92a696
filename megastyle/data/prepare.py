"""Writes a corpus: shards as the documents stream by, then an index that assigns them to splits."""

import hashlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from megastyle.data.corpus import CORPUS_VERSION, INDEX, Corpus, shard_name
from megastyle.data.holdout import DOCUMENT, SPLITS, split_documents
from megastyle.data.paragraphs import cut_paragraphs, tokenize
from megastyle.data.sources import Document, Sources
from megastyle.data.tokenizer import GPT2_TOKENIZER, Tokenizer
from megastyle.data.vocabulary import DEFAULT_SIZE, SENTENCEPIECE, SIZES, learn_tokenizer
from megastyle.errors import UsageError
from megastyle.files import describe_files, new_folder, write_manifest

SHARD_TOKENS = 2**24
_BATCH_CHARACTERS = 2_000_000
_PARAGRAPH_LIMITS = range(16, 2**16)


def prepare(
    inputs: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    text_field: str = "text",
    style_field: str = "style",
    tokenizer: str = GPT2_TOKENIZER,
    vocabulary: int | None = None,
    max_tokens: int = 512,
    encoding: str = "utf-8",
    on_progress: Callable[[int], object] = lambda tokens: None,
) -> Corpus:
    """Turns folders of texts and JSON Lines files into a corpus in the new folder `out`."""
    if max_tokens not in _PARAGRAPH_LIMITS:
        raise UsageError(f"max-tokens is {max_tokens}; it must be from 16 to {_PARAGRAPH_LIMITS[-1]}.")
    paths = [Path(inputs)] if isinstance(inputs, str | Path) else [Path(path) for path in inputs]
    with new_folder(Path(out)) as folder:
        sources = Sources(paths, text_field, style_field, encoding)
        writer = _ShardWriter(folder, _choose_tokenizer(str(tokenizer), vocabulary, sources), max_tokens)
        writer.tokenizer.save(folder)
        for batch in _batches(_without_repeats(sources)):
            for document in writer.add(batch):
                sources.skipped.add("texts of fewer than two tokens", document.origin)
            on_progress(writer.tokens.total())
        writer.flush()
        documents = {style: np.frombuffer(writer.documents[style], DOCUMENT) for style in sources.styles}
        _check_styles(documents, writer.tokens, max_tokens)
        summary = {
            "styles": sources.styles,
            "tokenizer": Path(tokenizer).name if Path(tokenizer).is_dir() else str(tokenizer),
            "max_tokens": max_tokens,
            "tokens": writer.tokens,
            "skipped": {
                reason: {"count": count, "first": sources.skipped.examples[reason]}
                for reason, count in sources.skipped.counts.items()
            },
            "splits": _write_index(folder, documents),
        }
        write_manifest(folder, "corpus", CORPUS_VERSION, {**summary, "files": describe_files(folder.iterdir())})
    return Corpus(Path(out))


def _choose_tokenizer(name: str, vocabulary: int | None, sources: Sources) -> Tokenizer:
    if name != SENTENCEPIECE:
        if vocabulary is not None:
            raise UsageError(f"{name} has its own vocabulary. To learn one, add --tokenizer {SENTENCEPIECE}.")
        return Tokenizer.from_pretrained(name)
    if (size := DEFAULT_SIZE if vocabulary is None else vocabulary) not in SIZES:
        raise UsageError(f"vocabulary is {size}; it must be from {SIZES[0]} to {SIZES[-1]}.")
    return learn_tokenizer((document.text for document in sources.documents()), size)


def _content_hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])


def _without_repeats(sources: Sources) -> Iterator[Document]:
    """A repeated text could land in two splits, or serve as its own reference."""
    seen: set[int] = set()
    for document in sources.documents():
        content = _content_hash(document.text)
        if document.text and content in seen:
            sources.skipped.add("exact repeats of an earlier text", document.origin)
        else:
            seen.add(content)
            yield document


def _batches(documents: Iterable[Document]) -> Iterator[list[Document]]:
    batch, size = [], 0
    for document in documents:
        batch.append(document)
        size += len(document.text)
        if size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    yield batch


class _ListColumn:
    def __init__(self, typecode: str):
        self.values, self.offsets = array(typecode), array("i", [0])

    def append(self, row: list[int]) -> None:
        self.values.fromlist(row)
        self.offsets.append(len(self.values))

    def to_arrow(self) -> pa.Array:
        return pa.ListArray.from_arrays(np.asarray(self.offsets), np.asarray(self.values))


class _ShardWriter:
    def __init__(self, folder: Path, tokenizer: Tokenizer, max_tokens: int):
        self.folder, self.tokenizer, self.max_tokens = folder, tokenizer, max_tokens
        self.documents: dict[str, bytearray] = defaultdict(bytearray)
        self.tokens: Counter[str] = Counter()
        self._shard = self._document = 0
        self._start_shard()

    def add(self, batch: list[Document]) -> list[Document]:
        """Returns the documents that are too short to hold a context and a continuation."""
        too_short = []
        for document, tokenized in zip(batch, tokenize([each.text for each in batch], self.tokenizer), strict=True):
            if len(tokenized.tokens) < 2:
                too_short.append(document)
                continue
            first = len(self._styles)
            for tokens, sentences in cut_paragraphs(tokenized, self.max_tokens, self.tokenizer):
                self._numbers.append(self._document)
                self._styles.append(document.style)
                self._tokens.append(tokens)
                self._sentences.append(sentences)
            entry = _content_hash(document.text), self._shard, first, len(self._styles) - first
            self.documents[document.style] += np.array(entry, DOCUMENT).tobytes()
            self.tokens[document.style] += len(tokenized.tokens)
            self._document += 1
            if len(self._tokens.values) >= SHARD_TOKENS:
                self.flush()
        return too_short

    def flush(self) -> None:
        if self._styles:
            columns = {
                "document": pa.array(self._numbers, pa.int64()),
                "style": pa.array(self._styles).dictionary_encode(),
                "tokens": self._tokens.to_arrow(),
                "sentences": self._sentences.to_arrow(),
            }
            _write_arrow(self.folder / shard_name(self._shard), columns)
            self._shard += 1
            self._start_shard()

    def _start_shard(self) -> None:
        self._numbers: list[int] = []
        self._styles: list[str] = []
        self._tokens = _ListColumn("H" if self.tokenizer.size <= 2**16 else "I")
        self._sentences = _ListColumn("H")


def _check_styles(documents: dict[str, np.ndarray], tokens: Counter[str], max_tokens: int) -> None:
    for style, own in documents.items():
        if not len(own):
            raise UsageError(f"The style '{style}' has no text of its own. Add some, or remove that style.")
    if len(documents) < 2:
        found = f"only the style '{next(iter(documents))}'" if documents else "no text"
        raise UsageError(
            f"The input has {found}, and training contrasts two or more styles. "
            "Give each style its own folder, or its own value of --style-field."
        )
    for style, own in documents.items():
        if own["paragraphs"].sum() < 2:
            raise UsageError(
                f"The style '{style}' has one text of {tokens[style]} tokens, and training pairs two texts of a "
                f"style. Add another, or cut it in two with a --max-tokens below {min(tokens[style], max_tokens)}."
            )


def _write_index(folder: Path, documents: dict[str, np.ndarray]) -> dict[str, Any]:
    parts: list[np.ndarray] = []
    splits: dict[str, Any] = {split: {} for split in SPLITS}
    first = 0
    for style, own in documents.items():
        for split, part in split_documents(own).items():
            if len(part):
                paragraphs = int(part["paragraphs"].sum())
                splits[split][style] = {"first": first, "documents": len(part), "paragraphs": paragraphs}
                parts.append(part)
                first += len(part)
    columns = {name: np.concatenate([part[name] for part in parts]) for name in ("shard", "row")}
    columns["end"] = np.concatenate([part["paragraphs"].cumsum(dtype=np.int64) for part in parts])
    _write_arrow(folder / INDEX, columns)
    return splits


def _write_arrow(path: Path, columns: dict[str, Any]) -> None:
    table = pa.record_batch(columns)
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_batch(table)
