"""The keys and values of a batch that is being decoded, allocated once."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from megastyle.kernels.attention import packed_attention
from megastyle.kernels.packing import Packing


class KeyValueCache:
    """The first pass takes whole prompts, packed. Each pass after an `advance` takes one token of each sequence."""

    def __init__(self, prompts: Packing, new_tokens: int):
        self.kept: dict[nn.Module, Any] = {}
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}
        self._capacity = max(prompts.lengths) + new_tokens
        self._longest, self._even = max(prompts.lengths), len(set(prompts.lengths)) == 1
        self._newest = prompts.bounds.diff().long() - 1
        self._unseen: Tensor | None = None
        self._prefilled = False

    def advance(self) -> None:
        self._prefilled = True
        self._newest = self._newest + 1
        self._longest += 1
        if not self._even:
            places = torch.arange(self._longest, device=self._newest.device)
            self._unseen = (places > self._newest[:, None])[:, None, None]

    def positions(self, packing: Packing) -> Tensor:
        return self._newest if self._prefilled else packing.positions

    def attend(self, layer: int, qkv: Tensor, packing: Packing, scale: float) -> Tensor:
        if not self._prefilled:
            self._layers[layer] = self._allocate(qkv, len(packing))
        query, key, value = qkv.unbind(1)
        keys, values = self._layers[layer]
        places = packing.owners, slice(None), self.positions(packing)
        keys[places], values[places] = key, value
        if not self._prefilled:
            return packed_attention(qkv, packing, scale)
        if qkv.is_cpu:
            return self._by_weighted_sums(query * scale, keys, values)
        keys, values = keys[:, :, : self._longest], values[:, :, : self._longest]
        visible = None if self._unseen is None else ~self._unseen
        return F.scaled_dot_product_attention(query[:, :, None], keys, values, visible, scale=scale).flatten(1)

    def _allocate(self, qkv: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Both are (sequences, heads, places, head width). On a CPU, each of a key's channels lies in a row."""
        heads, width = qkv.shape[2:]
        values = qkv.new_zeros(count, heads, self._capacity, width)
        if not qkv.is_cpu:
            return torch.zeros_like(values), values
        rows = torch.arange(count * heads)[:, None]
        self._key_rows = rows * width + torch.arange(width)
        self._value_rows = rows * self._capacity + torch.arange(self._capacity)
        return qkv.new_zeros(count, heads, width, self._capacity).mT, values

    def _by_weighted_sums(self, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """For one query both products are weighted sums of rows, which `embedding_bag` does at the memory's speed."""

        def weighted_sums(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
            return F.embedding_bag(rows, table.flatten(0, 2), mode="sum", per_sample_weights=weights.view(rows.shape))

        scores = weighted_sums(keys.mT, self._key_rows, query).view(*query.shape[:2], 1, -1)[..., : self._longest]
        if self._unseen is not None:
            scores = scores.masked_fill(self._unseen, -torch.inf)
        return weighted_sums(values, self._value_rows[:, : self._longest], scores.softmax(-1)).view(len(query), -1)
