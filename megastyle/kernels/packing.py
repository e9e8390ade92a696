"""Sequences laid end to end, with no padding."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from megastyle.parallel.mesh import Group


@dataclass(frozen=True)
class Packing:
    """Where each sequence lies. Lengths stay on the host, so that no use of them waits for a GPU."""

    lengths: tuple[int, ...]
    device: torch.device

    @classmethod
    def pack(cls, sequences: Sequence[Iterable[int]], device: torch.device) -> tuple[Tensor, Self]:
        arrays = [np.asarray(sequence, dtype=np.int64) for sequence in sequences]
        return torch.from_numpy(np.concatenate(arrays)).to(device), cls(tuple(map(len, arrays)), device)

    def __len__(self) -> int:
        return len(self.lengths)

    def __add__(self, other: "Packing") -> "Packing":
        return Packing(self.lengths + other.lengths, self.device)

    @cached_property
    def tokens(self) -> int:
        return sum(self.lengths)

    @cached_property
    def _bounds(self) -> np.ndarray:
        return np.cumsum((0, *self.lengths))

    @cached_property
    def bounds(self) -> Tensor:
        """Where each sequence starts, and the last one ends."""
        return torch.from_numpy(self._bounds).to(self.device, torch.int32)

    @cached_property
    def owners(self) -> Tensor:
        """Each token's sequence."""
        return torch.from_numpy(np.repeat(np.arange(len(self)), self.lengths)).to(self.device)

    @cached_property
    def positions(self) -> Tensor:
        """Each token's place in its sequence."""
        return torch.arange(self.tokens, device=self.device) - self.bounds[self.owners]

    @cached_property
    def joined(self) -> "Packing":
        """All the tokens as one sequence."""
        return Packing((self.tokens,), self.device)

    @cached_property
    def prefixed(self) -> "Packing":
        """With one more token in each sequence."""
        return Packing(tuple(length + 1 for length in self.lengths), self.device)

    def spans(
        self, sequences: Sequence[int], lengths: Sequence[int], skips: Sequence[int] | int = 0
    ) -> tuple[Tensor, "Packing"]:
        """The indices of `lengths` tokens of some sequences, after `skips` tokens, and the packing of those tokens."""
        packing = Packing(tuple(lengths), self.device)
        starts = torch.from_numpy(self._bounds[list(sequences)] + np.asarray(skips)).to(self.device)
        return starts[packing.owners] + packing.positions, packing

    def mean(self, values: Tensor) -> Tensor:
        """The mean over each sequence. A matrix product, because scattered sums do not repeat exactly on a GPU."""
        members = self.owners == torch.arange(len(self), device=self.device)[:, None]
        return members.to(values.dtype) @ values / self.bounds.diff()[:, None]

    def pad(self, values: Tensor) -> Tensor:
        """(tokens, ...) to (sequences, the longest's tokens, ...), with zeros after the shorter ones."""
        size = len(self), max(self.lengths)
        if self.tokens < size[0] * size[1]:
            values = values.new_zeros(size[0] * size[1], *values.shape[1:]).index_copy_(0, self._padded_places, values)
        return values.unflatten(0, size)

    def unpad(self, padded: Tensor) -> Tensor:
        rows = padded.flatten(0, 1)
        return rows if len(rows) == self.tokens else rows.index_select(0, self._padded_places)

    @cached_property
    def _padded_places(self) -> Tensor:
        return self.owners * max(self.lengths) + self.positions

    def share(self, group: Group) -> "Packing":
        """What `collectives.share` leaves this rank of each sequence. Padding counts to the last one."""
        if group.size == 1:
            return self
        rows = -(-self.tokens // group.size)
        bounds = np.clip(self._bounds - group.rank * rows, 0, rows)
        bounds[-1] = rows
        return Packing(tuple(np.diff(bounds).tolist()), self.device)
