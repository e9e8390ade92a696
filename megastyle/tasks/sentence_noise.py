"""All that is random in a step on sentences. Each row draws from its own luck, so no layout changes a draw."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from megastyle.data.sampler import Batch


class RowNoise:
    def __init__(self, batch: Batch):
        self.rows, self.device = batch.paragraphs[: batch.rows], batch.tokens.device
        self._sources = [np.random.default_rng(int(row.luck * 2**53)) for row in self.rows]

    def gaussian(self, *shape: int) -> Tensor:
        return self._each(lambda source: source.standard_normal(shape, np.float32))

    def uniform(self, *shape: int) -> Tensor:
        return self._each(lambda source: source.random(shape, np.float32))

    def kept_heads(self, layers: int, heads: int, dropout: float) -> Tensor | None:
        return (self.uniform(layers, 2, heads) >= dropout) / (1 - dropout) if dropout else None

    def sentences(self, dropout: float, shift: int, blank: int) -> list[np.ndarray]:
        """With some tokens blanked, and none moved by more than `shift` places."""
        noisy = []
        for row, source in zip(self.rows, self._sources, strict=True):
            dropped, moved = source.random((2, len(row.tokens)))
            order = (np.arange(len(row.tokens)) + moved * (shift + 1)).argsort()
            noisy.append(np.where(dropped < dropout, blank, row.tokens)[order])
        return noisy

    def _each(self, draw: Callable[[np.random.Generator], np.ndarray]) -> Tensor:
        return torch.from_numpy(np.stack([draw(source) for source in self._sources])).to(self.device)
