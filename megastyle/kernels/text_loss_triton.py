"""`text_loss.logit_gradient` in Triton: one read for the normalisers, then one read and write for the gradient."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK, _WARPS = 4096, 8


@triton.jit
def normalizer_kernel(logits: tl.tensor, normalizers: tl.tensor, COLUMNS: tl.constexpr, BLOCK: tl.constexpr) -> None:
    token = tl.program_id(0).to(tl.int64)
    highest = tl.full([], -float("inf"), tl.float32)
    mass = tl.zeros([], tl.float32)
    for start in range(0, COLUMNS, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        row = tl.load(logits + token * COLUMNS + columns, columns < COLUMNS, -float("inf")).to(tl.float32)
        raised = tl.maximum(highest, tl.max(row, 0))
        mass = mass * tl.exp(highest - raised) + tl.sum(tl.exp(row - raised), 0)
        highest = raised
    tl.store(normalizers + token, highest + tl.log(mass))


@triton.jit
def gradient_kernel(
    logits: tl.tensor,
    taught: tl.tensor,
    normalizers: tl.tensor,
    taught_normalizers: tl.tensor,
    targets: tl.tensor,
    expected: tl.tensor,
    lm_weight: float,
    distill_weight: float,
    DISTILL: tl.constexpr,
    COLUMNS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    normalizer = tl.load(normalizers + token)
    taught_normalizer = tl.load(taught_normalizers + token)
    target = tl.load(targets + token)
    products = tl.zeros([BLOCK], tl.float32)
    for start in range(0, COLUMNS, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        at, inside = token * COLUMNS + columns, columns < COLUMNS
        row = tl.load(logits + at, inside, 0.0).to(tl.float32)
        gradient = (lm_weight + distill_weight) * tl.exp(row - normalizer)
        if DISTILL:
            wanted = tl.exp(tl.load(taught + at, inside, -float("inf")).to(tl.float32) - taught_normalizer)
            products += wanted * row
            gradient -= distill_weight * wanted
        tl.store(logits + at, gradient - tl.where(columns == target, lm_weight, 0.0), inside)
    tl.store(expected + token, tl.sum(products, 0))


def _normalizers(logits: Tensor) -> Tensor:
    normalizers = logits.new_empty(len(logits), dtype=torch.float32)
    normalizer_kernel[(len(logits),)](logits, normalizers, logits.shape[1], _BLOCK, num_warps=_WARPS)
    return normalizers


def logit_gradient(
    logits: Tensor,
    taught: Tensor | None,
    targets: Tensor,
    weights: tuple[float, float],
    merge: Callable[[Tensor], Tensor],
) -> tuple[Tensor, Tensor, Tensor]:
    normalizers = merge(_normalizers(logits))
    taught_normalizers = normalizers if taught is None else merge(_normalizers(taught))
    expected = torch.empty_like(normalizers)
    tensors = logits, logits if taught is None else taught, normalizers, taught_normalizers, targets, expected
    constants = taught is not None, logits.shape[1], _BLOCK
    gradient_kernel[(len(logits),)](*tensors, *map(float, weights), *constants, num_warps=_WARPS)
    return logits, normalizers, expected
