"""Attention within each of a set of packed sequences, and from each to a memory of its own."""

from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor

from megastyle.kernels.packing import Packing

_SHORT, _MANY = 64, 8


def packed_attention(qkv: Tensor, packing: Packing, scale: float, causal: bool = True) -> Tensor:
    """(tokens, 3, heads, head width) to (tokens, heads * head width). If not causal, it has a second derivative."""
    head_width = qkv.shape[-1]
    if causal and qkv.is_cuda and qkv.dtype == torch.bfloat16 and head_width % 8 == 0 and head_width <= 256:
        return _flash(qkv, packing, scale)
    # Neighbours of one length make one batch. For many short ones, padding costs less than so many calls.
    runs = [(len(list(run)), length) for length, run in groupby(packing.lengths)]
    if not causal or (len(runs) > _MANY and max(packing.lengths) <= _SHORT):
        return _padded(qkv, packing, scale, causal)
    outputs = []
    for part, run in zip(qkv.split([count * length for count, length in runs]), runs, strict=True):
        query, key, value = part.unflatten(0, run).permute(2, 0, 3, 1, 4)
        if qkv.is_cpu and qkv.dtype == torch.bfloat16:  # There the fused kernel is up to four times as slow.
            mixed = _by_products(query, key, value, _hide_later(query), scale)
        else:
            mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True, scale=scale)
        outputs.append(mixed.transpose(1, 2).reshape(len(part), -1))
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def memory_attention(queries: Tensor, packing: Packing, keys_and_values: Tensor, scale: float) -> Tensor:
    """From (tokens, heads, head width) to a memory of (sequences, steps, 2, heads, head width)."""
    key, value = keys_and_values.permute(2, 0, 3, 1, 4)
    mixed = _by_products(packing.pad(queries).transpose(1, 2), key, value, queries.new_zeros(()), scale)
    return packing.unpad(mixed.transpose(1, 2).flatten(2))


def _padded(qkv: Tensor, packing: Packing, scale: float, causal: bool) -> Tensor:
    query, key, value = packing.pad(qkv).permute(2, 0, 3, 1, 4)
    if causal:
        hidden = _hide_later(query)
    else:
        hidden = packing.pad(qkv.new_ones(packing.tokens)).log().repeat_interleave(query.shape[1], 0)[:, None]
    return packing.unpad(_by_products(query, key, value, hidden, scale).transpose(1, 2).flatten(2))


def _hide_later(query: Tensor) -> Tensor:
    return query.new_full((query.shape[2], query.shape[2]), -torch.inf).triu_(1)


def _by_products(query: Tensor, key: Tensor, value: Tensor, hidden: Tensor, scale: float) -> Tensor:
    """Each is (sequences, heads, tokens, head width). `hidden` is added to the scores."""
    scores = torch.baddbmm(hidden, query.flatten(0, 1), key.flatten(0, 1).mT, alpha=scale)
    return (scores.softmax(-1) @ value.flatten(0, 1)).unflatten(0, query.shape[:2])


def _flash(qkv: Tensor, packing: Packing, scale: float) -> Tensor:
    from torch.nn.attention.varlen import varlen_attn

    query, key, value = qkv.unbind(1)
    bounds, longest = packing.bounds, max(packing.lengths)
    mixed = varlen_attn(query, key, value, bounds, bounds, longest, longest, scale=scale, window_size=(-1, 0))
    assert isinstance(mixed, Tensor)
    return mixed.flatten(1)
