"""Divides each style's documents between training, validation and test."""

from collections.abc import Mapping

import numpy as np

from megastyle.config.datasets import Holdout

SPLITS = ("train", "validation", "test")
DOCUMENT = np.dtype([("hash", "u8"), ("group", "u8"), ("shard", "i4"), ("row", "i4"), ("paragraphs", "i4")])
"""A run of rows in one shard: a whole document, or a section that stands in for one. Group 0 is none."""

_ENOUGH_DOCUMENTS = 8
_SECTIONS = 40
_MOST_HELD_IN_GROUPS = 0.4  # Of a style's paragraphs. One of three books may go, but not one of two.


def split_styles(documents: Mapping[str, np.ndarray], sizes: Holdout) -> dict[str, dict[str, np.ndarray]]:
    """In order of content hash, so that the order and names of the input files make no difference."""
    styles = {
        style: own if len(own) >= _ENOUGH_DOCUMENTS else _cut_into_sections(own) for style, own in documents.items()
    }
    grouped = _split_groups({style: own for style, own in styles.items() if own["group"].any()}, sizes)
    return {style: grouped.get(style) or _split_documents(own, sizes) for style, own in styles.items()}


def _wanted(count: int, sizes: Holdout) -> tuple[int, int]:
    """A pair needs two documents, so a split has two or none."""
    held = max(2, round(sizes.validation * count))
    return held * (count >= _ENOUGH_DOCUMENTS), max(2, min(held, sizes.test or held)) * (count >= 2 * _ENOUGH_DOCUMENTS)


def _split_documents(documents: np.ndarray, sizes: Holdout) -> dict[str, np.ndarray]:
    # Held out, a document with over a fifth of the style would take too much of it from training.
    large = documents["paragraphs"] > documents["paragraphs"].sum() / 5
    documents = documents[np.lexsort([documents["hash"], large])]
    validation, test = _wanted(len(documents), sizes)
    return {
        "train": documents[validation + test :],
        "validation": documents[:validation],
        "test": documents[validation : validation + test],
    }


def _split_groups(styles: Mapping[str, np.ndarray], sizes: Holdout) -> dict[str, dict[str, np.ndarray]]:
    """A group has one split, even if it has several styles. Styles with few documents choose first."""
    if not styles:
        return {}
    styles = {style: own[own["hash"].argsort()] for style, own in styles.items()}
    names = {style: np.where(own["group"], own["group"], own["hash"]) for style, own in styles.items()}
    every = np.unique(np.concatenate(list(names.values())))
    members = {style: every.searchsorted(own) for style, own in names.items()}
    splits, settled = np.zeros(len(every), np.int8), np.zeros(len(every), bool)
    for style in sorted(styles, key=lambda style: (len(styles[style]), style)):
        groups, owners, counts = np.unique(members[style], return_inverse=True, return_counts=True)
        paragraphs = np.bincount(owners, styles[style]["paragraphs"])
        most = _MOST_HELD_IN_GROUPS * paragraphs.sum()
        held = splits[groups] > 0
        splits[groups[held & ((paragraphs * held).cumsum() > most)]] = 0  # Earlier styles took too much of this one.
        for split, wanted in enumerate(_wanted(len(owners), sizes), start=1):
            room, missing = most - paragraphs[splits[groups] > 0].sum(), wanted - counts[splits[groups] == split].sum()
            free = ~settled[groups] & (splits[groups] == 0) & (paragraphs <= room)
            needed, fits = (counts * free).cumsum() - counts < missing, (paragraphs * free).cumsum() <= room
            splits[groups[free & needed & fits]] = split
        if counts[splits[groups] == 0].sum() < 2:
            splits[groups] = 0
        settled[groups] = True
    return {
        style: {name: own[splits[members[style]] == split] for split, name in enumerate(SPLITS)}
        for style, own in styles.items()
    }


def _cut_into_sections(documents: np.ndarray) -> np.ndarray:
    size = max(1, int(documents["paragraphs"].sum()) // _SECTIONS)
    too_long = documents["paragraphs"] > size
    sections = [
        (
            np.random.default_rng([content, start]).bit_generator.random_raw(),
            group,
            shard,
            row + start,
            min(size, count - start),
        )
        for content, group, shard, row, count in documents[too_long].tolist()
        for start in range(0, count, size)
    ]
    return np.concatenate([documents[~too_long], np.array(sections, dtype=DOCUMENT)])
