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
        query, key, value = part.unflatten(0, run).permute(2, 0, 3, 1, 4)
        if qkv.is_cpu and qkv.dtype == torch.bfloat16:
            mixed = _by_products(query, key, value, scale)
        else:
            mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True, scale=scale)
        outputs.append(mixed.transpose(1, 2).reshape(len(part), -1))
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def _by_products(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """On a CPU this is two to four times as fast as PyTorch's fused attention, which gains nothing from bf16."""
    length = query.shape[2]
    hidden = query.new_full((length, length), -torch.inf).triu_(1)
    scores = torch.baddbmm(hidden, query.flatten(0, 1), key.flatten(0, 1).mT, alpha=scale)
    return (scores.softmax(-1) @ value.flatten(0, 1)).unflatten(0, query.shape[:2])


def _flash(qkv: Tensor, packing: Packing, scale: float) -> Tensor:
    from torch.nn.attention.varlen import varlen_attn

    query, key, value = qkv.unbind(1)
    bounds, longest = packing.bounds, max(packing.lengths)
    mixed = varlen_attn(query, key, value, bounds, bounds, longest, longest, scale=scale, window_size=(-1, 0))
    assert isinstance(mixed, Tensor)
    return mixed.flatten(1)
