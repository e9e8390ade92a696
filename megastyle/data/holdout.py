"""Divides a style's documents between training, validation and test."""

import numpy as np

SPLITS = ("train", "validation", "test")
DOCUMENT = np.dtype([("hash", "u8"), ("shard", "i4"), ("row", "i4"), ("paragraphs", "i4")])
"""A run of rows in one shard: a whole document, or a section that stands in for one."""

_ENOUGH_DOCUMENTS = 8
_HELD_OUT_SHARE = 0.05
_SECTIONS = 40


def split_documents(documents: np.ndarray) -> dict[str, np.ndarray]:
    """In order of content hash, so that the order and names of the input files make no difference."""
    if len(documents) < _ENOUGH_DOCUMENTS:
        documents = _cut_into_sections(documents)
    # Held out, a document with over a fifth of the style would take too much of it from training.
    large = documents["paragraphs"] > documents["paragraphs"].sum() / 5
    documents = documents[np.lexsort([documents["hash"], large])]
    count = len(documents)
    # A pair needs two documents, so a split has two or none.
    held = max(2, round(_HELD_OUT_SHARE * count))
    validation, test = held * (count >= _ENOUGH_DOCUMENTS), held * (count >= 2 * _ENOUGH_DOCUMENTS)
    return {
        "train": documents[validation + test :],
        "validation": documents[:validation],
        "test": documents[validation : validation + test],
    }


def _cut_into_sections(documents: np.ndarray) -> np.ndarray:
    size = max(1, int(documents["paragraphs"].sum()) // _SECTIONS)
    too_long = documents["paragraphs"] > size
    sections = [
        (
            np.random.default_rng([content, start]).bit_generator.random_raw(),
            shard,
            row + start,
            min(size, count - start),
        )
        for content, shard, row, count in documents[too_long].tolist()
        for start in range(0, count, size)
    ]
    return np.concatenate([documents[~too_long], np.array(sections, dtype=DOCUMENT)])
