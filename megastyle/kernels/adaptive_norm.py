"""Residual add, LayerNorm, and a scale and shift for each sequence (equation 8), as one operation."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from megastyle.kernels.packing import Packing

_layer_norm_backward = torch.ops.aten.native_layer_norm_backward.default


def add_and_normalize(
    stream: Tensor, branch: Tensor | None, scale: Tensor, shift: Tensor, packing: Packing, eps: float
) -> tuple[Tensor, Tensor]:
    """Returns `stream + branch`, and that sum normalised.

    `scale` and `shift` are (sequences, width), or (width,) for an ordinary LayerNorm.
    """
    if stream.is_cuda:
        from megastyle.kernels import adaptive_norm_triton

        with torch.cuda.device_of(stream):  # Triton launches on the current GPU.
            return adaptive_norm_triton.add_and_normalize(stream, branch, scale, shift, packing, eps)
    if scale.dim() == 2 and max(packing.lengths) > 1:
        return _BySequence.apply(stream, branch, scale, shift, packing.lengths, eps)
    total = stream if branch is None else stream + branch
    if scale.dim() == 1:
        return total, F.layer_norm(total, total.shape[1:], scale, shift, eps)
    if min(packing.lengths) == 0:
        scale, shift = scale[packing.owners], shift[packing.owners]
    return total, torch.addcmul(shift, F.layer_norm(total, total.shape[1:], eps=eps), scale)


class _BySequence(torch.autograd.Function):
    """A native LayerNorm for each sequence fuses the modulation, and meets the sum while that is still in the cache."""

    @staticmethod
    def forward(
        ctx: Any, stream: Tensor, branch: Tensor | None, scale: Tensor, shift: Tensor, lengths: list[int], eps: float
    ) -> tuple[Tensor, Tensor]:
        total, normal = stream if branch is None else torch.empty_like(stream), torch.empty_like(stream)
        ctx.statistics, ctx.lengths, ctx.adds = [], lengths, branch is not None
        terms = zip(stream.split(lengths), (stream if branch is None else branch).split(lengths), strict=True)
        for own, out, gain, bias, pair in zip(
            total.split(lengths), normal.split(lengths), scale, shift, terms, strict=True
        ):
            if ctx.adds:
                torch.add(*pair, out=own)
            result, *statistics = torch.native_layer_norm(own, gain.shape, gain, bias, eps)
            out.copy_(result)
            ctx.statistics.append(statistics)
        ctx.save_for_backward(total, scale, shift)
        return total, normal

    @staticmethod
    def backward(ctx: Any, d_total: Tensor, d_normal: Tensor) -> tuple[Tensor | None, ...]:
        total, scale, shift = ctx.saved_tensors
        d_stream, d_affine = torch.empty_like(total), []
        rows = (each.split(ctx.lengths) for each in (total, d_total, d_normal, d_stream))
        for own, passed, upstream, out, gain, bias, statistics in zip(*rows, scale, shift, ctx.statistics, strict=True):
            d_own, *d_pair = _layer_norm_backward(upstream, own, gain.shape, *statistics, gain, bias, [True] * 3)
            torch.add(d_own, passed, out=out)
            d_affine += d_pair
        d_scale, d_shift = torch.stack(d_affine).unflatten(0, (-1, 2)).unbind(1)
        return d_stream, d_stream if ctx.adds else None, d_scale, d_shift, None, None
