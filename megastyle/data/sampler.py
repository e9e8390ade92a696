"""The paper's two data streams (section 4.1). A step's batch depends on the seed and the step alone.

A batch is made of groups of four paragraphs: two styles, two documents of each. Within a group, paragraph n has
n ^ 1 as its same-style reference and n ^ 2 as its cross-style one, so every paragraph is encoded only once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from megastyle.config.settings import Data
from megastyle.data.corpus import Corpus, Documents
from megastyle.errors import UsageError
from megastyle.kernels.packing import Packing
from megastyle.parallel.mesh import Group

GROUP = 4


@dataclass(frozen=True)
class Paragraph:
    tokens: np.ndarray
    context: int
    """How many of its tokens are the context: at least one, and never all."""
    style: int
    document: int
    """Its document's number within the style and the split."""
    luck: float
    """A uniform random number, for choices that must not depend on which rank makes them."""


@dataclass(frozen=True)
class Batch:
    """One rank's part of a step. The first `rows` paragraphs are trained on; any others are only references."""

    paragraphs: list[Paragraph]
    rows: int
    same_style: list[int]
    other_style: list[int]
    tokens: Tensor
    packing: Packing

    @classmethod
    def pack(
        cls, paragraphs: list[Paragraph], same_style: list[int], other_style: list[int], device: torch.device
    ) -> "Batch":
        packed = Packing.pack([paragraph.tokens for paragraph in paragraphs], device)
        return cls(paragraphs, len(same_style), same_style, other_style, *packed)

    @property
    def own(self) -> Packing:
        """The packing of the rows, whose tokens come first."""
        return Packing(self.packing.lengths[: self.rows], self.packing.device)

    def styles(self) -> Tensor:
        return torch.tensor([paragraph.style for paragraph in self.paragraphs], device=self.tokens.device)

    def predicting(self, skips: Sequence[int]) -> Tensor:
        """The indices of the rows' tokens that have a next token, after the first `skips` of each."""
        lengths = [length - 1 - skip for length, skip in zip(self.own.lengths, skips, strict=True)]
        return self.packing.spans(range(self.rows), lengths, skips)[0]


def divide_batch(batch_size: int, micro_batch_size: int | None, data: Group) -> list[range]:
    """This rank's rows, as micro-batches. Every rank gets as many, and whole groups where that is possible."""
    if batch_size < data.size:
        raise UsageError(
            f"A batch of {batch_size} paragraphs cannot be divided among {data.size} data-parallel ranks. "
            f"Set train.batch_size={GROUP * data.size} or more."
        )
    most = -(-batch_size // data.size)
    passes = -(-most // (micro_batch_size or most))
    parts = passes * data.size
    if parts > batch_size:
        raise UsageError(
            f"A batch of {batch_size} paragraphs does not make {passes} micro-batches on each of {data.size} ranks. "
            f"Make train.batch_size a multiple of {data.size}."
        )
    whole_groups = batch_size % GROUP == 0 and batch_size >= GROUP * parts
    fits = GROUP * -(-batch_size // (GROUP * parts)) <= (micro_batch_size or most)
    unit = GROUP if whole_groups and fits else 1
    edges = [batch_size // unit * part // parts * unit for part in range(parts + 1)]
    return [range(*span) for span in pairwise(edges)][data.rank * passes :][:passes]


class PairSampler:
    def __init__(self, corpus: Corpus, split: str, settings: Data, batch_size: int, seed: Sequence[int]):
        self.corpus, self.settings, self.batch_size, self.seed = corpus, settings, batch_size, tuple(seed)
        chosen = corpus.style_numbers(settings.styles)
        # A held-out group may bring a single document of some style along, and that makes no pair.
        found = corpus.documents(split).items()
        self.documents = {style: own for style, own in found if style in chosen and len(own.ends) > 1}
        self._style_pairs = lru_cache(2)(self._draw_style_pairs)

    def batch(self, step: int, rows: range, device: torch.device) -> Batch:
        """Some rows of a step's batch, with the references that they need."""
        references = {row ^ flip for row in rows for flip in (1, 2)}
        wanted = [*rows, *sorted(references.difference(rows))]
        first_group = step * -(-self.batch_size // GROUP)
        groups = {number: self.group(first_group + number) for number in sorted({row // GROUP for row in rows})}
        place = {row: index for index, row in enumerate(wanted)}
        paragraphs = [groups[row // GROUP][row % GROUP] for row in wanted]
        return Batch.pack(paragraphs, [place[row ^ 1] for row in rows], [place[row ^ 2] for row in rows], device)

    def group(self, number: int) -> list[Paragraph]:
        cycle, turn = divmod(number, len(self.documents))
        random = np.random.default_rng([*self.seed, 0, number])
        return [paragraph for style in self._style_pairs(cycle)[turn] for paragraph in self._pair(style, random)]

    def _draw_style_pairs(self, cycle: int) -> list[tuple[int, int]]:
        """Neighbours in a shuffled ring: in each cycle of groups, every style comes exactly twice."""
        ring = np.random.default_rng([*self.seed, 1, cycle]).permutation(sorted(self.documents)).tolist()
        return list(zip(ring, ring[1:] + ring[:1], strict=True))

    def _pair(self, style: int, random: np.random.Generator) -> list[Paragraph]:
        """Two paragraphs of different documents. All paragraphs of a style are equally likely to be the first."""
        documents = self.documents[style]
        total = int(documents.ends[-1])
        first = self._paragraph(style, documents, int(random.integers(total)), random)
        taken = documents.span(first.document)
        number = int(random.integers(total - len(taken)))
        return [first, self._paragraph(style, documents, number + len(taken) * (number >= taken.start), random)]

    def _paragraph(self, style: int, documents: Documents, number: int, random: np.random.Generator) -> Paragraph:
        document, shard, row = documents.locate(number)
        tokens, stored = self.corpus.paragraph(shard, row)
        sentences = stored.tolist()
        start = self._window_start(len(tokens), sentences, random)
        tokens = tokens[start : start + self.settings.max_tokens]
        longest = min(self.settings.context_tokens, len(tokens) - 1)
        ends = [sentence - start for sentence in sentences if 0 < sentence - start <= longest]
        context = ends[-1] if ends else min(longest, len(tokens) // 2)
        return Paragraph(tokens, context, style, document, random.random())

    def _window_start(self, length: int, sentences: list[int], random: np.random.Generator) -> int:
        window = self.settings.max_tokens
        if length <= window:
            return 0
        anywhere = int(random.integers(length - window + 1))
        nearest = min([0, *sentences], key=lambda sentence: abs(sentence - anywhere))
        return nearest if abs(nearest - anywhere) < window // 2 else anywhere
