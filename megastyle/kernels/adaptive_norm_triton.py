"""`adaptive_norm.add_and_normalize` in Triton.

Both kernels run on a grid of (sequence, lane). A lane takes every n-th token of its sequence, so it loads the scale
once, and sums the gradients of scale and shift in registers, with no atomics and in a fixed order.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from megastyle.kernels.packing import Packing

_FORWARD_PROGRAMS, _BACKWARD_PROGRAMS = 8192, 2048


@triton.jit
def _standardize(row: tl.tensor, inside: tl.tensor, width: int, eps: float) -> tuple[tl.tensor, tl.tensor]:
    centred = tl.where(inside, row - tl.sum(row, 0) / width, 0.0)
    inverse_std = tl.rsqrt(tl.sum(centred * centred, 0) / width + eps)
    return centred * inverse_std, inverse_std


@triton.jit
def forward_kernel(
    stream: tl.tensor,
    branch: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    bounds: tl.tensor,
    total: tl.tensor,
    output: tl.tensor,
    width: int,
    eps: float,
    ADD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    sequence = tl.program_id(0)
    columns = tl.arange(0, BLOCK)
    inside = columns < width
    gain = tl.load(scale + sequence * width + columns, inside, 0.0).to(tl.float32)
    bias = tl.load(shift + sequence * width + columns, inside, 0.0).to(tl.float32)
    token = tl.load(bounds + sequence) + tl.program_id(1)
    end = tl.load(bounds + sequence + 1)
    while token < end:
        at = token.to(tl.int64) * width + columns
        row = tl.load(stream + at, inside, 0.0)
        if ADD:
            # Rounded as it is stored, so that the backward pass sees the same numbers.
            row = (row.to(tl.float32) + tl.load(branch + at, inside, 0.0).to(tl.float32)).to(row.dtype)
            tl.store(total + at, row, inside)
        normal, _ = _standardize(row.to(tl.float32), inside, width, eps)
        tl.store(output + at, normal * gain + bias, inside)
        token += tl.num_programs(1)


@triton.jit
def backward_kernel(
    total: tl.tensor,
    scale: tl.tensor,
    bounds: tl.tensor,
    d_total: tl.tensor,
    d_output: tl.tensor,
    d_input: tl.tensor,
    d_affine: tl.tensor,
    width: int,
    eps: float,
    BLOCK: tl.constexpr,
) -> None:
    sequence = tl.program_id(0)
    columns = tl.arange(0, BLOCK)
    inside = columns < width
    gain = tl.load(scale + sequence * width + columns, inside, 0.0).to(tl.float32)
    d_gain = tl.zeros([BLOCK], tl.float32)
    d_bias = tl.zeros([BLOCK], tl.float32)
    token = tl.load(bounds + sequence) + tl.program_id(1)
    end = tl.load(bounds + sequence + 1)
    while token < end:
        at = token.to(tl.int64) * width + columns
        normal, inverse_std = _standardize(tl.load(total + at, inside, 0.0).to(tl.float32), inside, width, eps)
        upstream = tl.load(d_output + at, inside, 0.0).to(tl.float32)
        d_gain += upstream * normal
        d_bias += upstream
        d_normal = upstream * gain
        d_row = inverse_std * (d_normal - (tl.sum(d_normal, 0) + normal * tl.sum(d_normal * normal, 0)) / width)
        tl.store(d_input + at, d_row + tl.load(d_total + at, inside, 0.0).to(tl.float32), inside)
        token += tl.num_programs(1)
    sums = d_affine + (sequence * tl.num_programs(1) + tl.program_id(1)) * 2 * width + columns
    tl.store(sums, d_gain, inside)
    tl.store(sums + width, d_bias, inside)


def _grid(packing: Packing, programs: int) -> tuple[int, int]:
    return len(packing), max(1, min(programs // len(packing), max(packing.lengths)))


def _block_options(width: int) -> dict[str, int]:
    block = triton.next_power_of_2(width)
    return {"BLOCK": block, "num_warps": min(16, max(1, block // 256))}


class _AddAndNormalize(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, stream: Tensor, branch: Tensor | None, scale: Tensor, shift: Tensor, packing: Packing, eps: float
    ) -> tuple[Tensor, Tensor]:
        stream, scale, shift = stream.contiguous(), scale.contiguous(), shift.contiguous()
        add, width = branch is not None, stream.shape[1]
        addend = stream if branch is None else branch.contiguous()
        total, output = torch.empty_like(stream) if add else stream, torch.empty_like(stream)
        forward_kernel[_grid(packing, _FORWARD_PROGRAMS)](
            stream, addend, scale, shift, packing.bounds, total, output, width, eps, add, **_block_options(width)
        )
        ctx.save_for_backward(total, scale)
        ctx.packing, ctx.eps, ctx.add = packing, eps, add
        return total, output

    @staticmethod
    def backward(ctx: Any, d_total: Tensor, d_output: Tensor) -> tuple[Tensor | None, ...]:
        total, scale = ctx.saved_tensors
        grid, width = _grid(ctx.packing, _BACKWARD_PROGRAMS), total.shape[1]
        upstream = d_total.contiguous(), d_output.contiguous()
        d_input, d_affine = torch.empty_like(total), total.new_empty(*grid, 2, width, dtype=torch.float32)
        backward_kernel[grid](
            total, scale, ctx.packing.bounds, *upstream, d_input, d_affine, width, ctx.eps, **_block_options(width)
        )
        d_scale, d_shift = d_affine.sum(1).to(scale.dtype).unbind(1)
        return d_input, d_input if ctx.add else None, d_scale, d_shift, None, None


def add_and_normalize(
    stream: Tensor, branch: Tensor | None, scale: Tensor, shift: Tensor, packing: Packing, eps: float
) -> tuple[Tensor, Tensor]:
    if scale.dim() == 1:
        scale, shift, packing = scale[None], shift[None], packing.joined
    return _AddAndNormalize.apply(stream, branch, scale, shift, packing, eps)
