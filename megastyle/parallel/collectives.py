"""Moves between the three states of a tensor in a tensor-parallel group, each with its gradient.

whole:   the same on every rank, and so is its gradient
partial: a term of a sum over the ranks
shared:  cut along the first dimension, after padding it to a multiple of the ranks
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from megastyle.parallel.mesh import Group

Move = Callable[[Tensor], Tensor]


class _Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, forward: Move, backward: Move) -> Tensor:
        ctx.move = backward
        return forward(tensor)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.move(gradient), None, None


def _exchange(tensor: Tensor, group: Group, forward: Move, backward: Move) -> Tensor:
    return tensor if group.size == 1 else _Exchange.apply(tensor, forward, backward)


def _sum(tensor: Tensor, group: Group) -> Tensor:
    return group.sum_(tensor.clone(memory_format=torch.contiguous_format))


def _pad(whole: Tensor, group: Group) -> Tensor:
    missing = -len(whole) % group.size
    return F.pad(whole, (0, 0, 0, missing)) if missing else whole


def _own_share(whole: Tensor, group: Group) -> Tensor:
    return _pad(whole, group).chunk(group.size)[group.rank].clone()


def fan_out(whole: Tensor, group: Group) -> Tensor:
    """For a whole tensor that each rank uses on its own part of the work, so that its gradient is partial."""
    return _exchange(whole, group, torch.clone, lambda g: _sum(g, group))


def sum_partial(partial: Tensor, group: Group) -> Tensor:
    """Partial to whole."""
    return _exchange(partial, group, lambda x: _sum(x, group), lambda g: g)


def as_partial(whole: Tensor, group: Group) -> Tensor:
    """Whole to partial, which needs no communication either way."""
    return _exchange(whole, group, lambda x: x / group.size, lambda g: g)


def share(whole: Tensor, group: Group) -> Tensor:
    """Whole to shared."""
    rows = len(whole)
    return _exchange(whole, group, lambda x: _own_share(x, group), lambda g: group.gather(g)[:rows])


def unshare(shared: Tensor, rows: int, group: Group) -> Tensor:
    """Shared to whole."""
    return _exchange(shared, group, lambda x: group.gather(x)[:rows], lambda g: _own_share(g, group))


def unshare_and_fan_out(shared: Tensor, rows: int, group: Group) -> Tensor:
    """`unshare`, then `fan_out`, in one collective each way."""
    return _exchange(shared, group, lambda x: group.gather(x)[:rows], lambda g: group.sum_and_share(_pad(g, group)))


class _UnshareAndProject(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shared: Tensor, weight: Tensor, bias: Tensor, rows: int, group: Group) -> Tensor:
        ctx.group, whole = group, group.gather(shared)[:rows]
        ctx.save_for_backward(whole if weight.requires_grad else None, weight)
        return F.linear(whole, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        whole, weight = ctx.saved_tensors
        arrival = ctx.group.begin_sum_and_share(_pad(gradient @ weight, ctx.group))
        d_weight, d_bias = (None, None) if whole is None else (gradient.T @ whole, gradient.sum(0))
        return arrival(), d_weight, d_bias, None, None


def unshare_and_project(shared: Tensor, weight: Tensor, bias: Tensor, rows: int, group: Group) -> Tensor:
    """`unshare_and_fan_out`, then a linear layer. The input's gradient travels while the weight's is worked out."""
    return _UnshareAndProject.apply(shared, weight, bias, rows, group)


def sum_and_share(partial: Tensor, group: Group) -> Tensor:
    """`sum_partial`, then `share`, in one collective each way."""
    rows = len(partial)
    return _exchange(partial, group, lambda x: group.sum_and_share(_pad(x, group)), lambda g: group.gather(g)[:rows])
