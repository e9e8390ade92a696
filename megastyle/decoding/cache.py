"""The keys and values of a batch that is being decoded, allocated once."""

import torch.nn.functional as F
from torch import Tensor, arange

from megastyle.kernels.attention import packed_attention
from megastyle.kernels.packing import Packing


class KeyValueCache:
    """The first pass takes whole prompts, packed. Each pass after an `advance` takes one token of each sequence."""

    def __init__(self, prompts: Packing, new_tokens: int):
        self._layers: dict[int, Tensor] = {}
        self._capacity = max(prompts.lengths) + new_tokens
        self._longest, self._even = max(prompts.lengths), len(set(prompts.lengths)) == 1
        self._newest = prompts.bounds.diff().long() - 1
        self._visible: Tensor | None = None
        self._prefilled = False

    def advance(self) -> None:
        self._prefilled = True
        self._newest = self._newest + 1
        self._longest += 1
        if not self._even:
            self._visible = (arange(self._longest, device=self._newest.device) <= self._newest[:, None])[:, None, None]

    def positions(self, packing: Packing) -> Tensor:
        return self._newest if self._prefilled else packing.positions

    def attend(self, layer: int, qkv: Tensor, packing: Packing, scale: float) -> Tensor:
        if not self._prefilled:
            self._layers[layer] = qkv.new_zeros(len(packing), 2, qkv.shape[2], self._capacity, qkv.shape[3])
        stored = self._layers[layer]
        stored[packing.owners, :, :, self.positions(packing)] = qkv[:, 1:]
        if not self._prefilled:
            return packed_attention(qkv, packing, scale)
        keys, values = stored[:, :, :, : self._longest].unbind(1)
        return F.scaled_dot_product_attention(qkv[:, 0, :, None], keys, values, self._visible, scale=scale).flatten(1)
