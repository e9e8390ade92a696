"""Causal self-attention within each of a set of packed sequences."""

from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor

from megastyle.kernels.packing import Packing


def packed_attention(qkv: Tensor, packing: Packing, scale: float) -> Tensor:
    """(tokens, 3, heads, head width) to (tokens, heads * head width)."""
    head_width = qkv.shape[-1]
    if qkv.is_cuda and qkv.dtype == torch.bfloat16 and head_width % 8 == 0 and head_width <= 256:
        return _flash(qkv, packing, scale)
    # Neighbours of one length make one batch.
    runs = [(len(list(run)), length) for length, run in groupby(packing.lengths)]
    outputs = []
    for part, run in zip(qkv.split([count * length for count, length in runs]), runs, strict=True):
        query, key, value = (tensor.transpose(1, 2) for tensor in part.unflatten(0, run).unbind(2))
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True, scale=scale)
        outputs.append(mixed.transpose(1, 2).reshape(len(part), -1))
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def _flash(qkv: Tensor, packing: Packing, scale: float) -> Tensor:
    from torch.nn.attention.varlen import varlen_attn

    query, key, value = qkv.unbind(1)
    bounds, longest = packing.bounds, max(packing.lengths)
    mixed = varlen_attn(query, key, value, bounds, bounds, longest, longest, scale=scale, window_size=(-1, 0))
    assert isinstance(mixed, Tensor)
    return mixed.flatten(1)
