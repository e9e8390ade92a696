"""Layers whose weights are cut over a tensor-parallel group, as in Megatron-LM."""

from math import gcd

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from megastyle.parallel.collectives import as_partial, sum_and_share, sum_partial, unshare_and_project
from megastyle.parallel.mesh import Group
from megastyle.parallel.splits import Split

_FEW_ROWS, _FEWEST_ROWS = 64, 4


def random_weight(rows: int, columns: int, std: float, split: Split) -> nn.Parameter:
    """Every rank draws the whole matrix and keeps its part, so that no layout changes the first weights."""
    whole = torch.empty(rows, columns)
    return nn.Parameter(split.cut(whole if whole.is_meta else whole.normal_(std=std)))


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if len(inputs) > _FEW_ROWS or not inputs.is_cpu or inputs.dtype != torch.float32 or torch.is_grad_enabled():
        return F.linear(inputs, weight, bias)
    # For the few rows of a decoding step, MKL is up to twice as fast with the weight on the left.
    # For the fewest it uses one thread, unless the weight comes as a batch.
    parts = gcd(torch.get_num_threads(), len(weight)) if len(inputs) <= _FEWEST_ROWS else 1
    outputs = torch.bmm(weight.unflatten(0, (parts, -1)), inputs.T.expand(parts, -1, -1)).flatten(0, 1).T.contiguous()
    return outputs if bias is None else outputs.add_(bias)


class ColumnLinear(nn.Module):
    """Takes all input features, and gives this rank's output features."""

    def __init__(self, inputs: int, outputs: int, group: Group, std: float, pieces: int = 1, bias: bool = True):
        super().__init__()
        self.group, split = group, Split(group, pieces=pieces)
        self.splits = {"weight": split, "bias": split}
        self.weight = random_weight(outputs, inputs, std, split)
        self.bias = nn.Parameter(torch.zeros(outputs // group.size)) if bias else None

    def forward(self, inputs: Tensor, shared_rows: int | None = None) -> Tensor:
        """With `shared_rows`, `inputs` is this rank's share of that many rows."""
        if shared_rows is None or self.group.size == 1:
            return linear(inputs, self.weight, self.bias)
        assert self.bias is not None
        return unshare_and_project(inputs, self.weight, self.bias, shared_rows, self.group)


class RowLinear(nn.Module):
    """Takes this rank's input features, and gives all output features of this rank's share of the tokens."""

    def __init__(self, inputs: int, outputs: int, group: Group, std: float):
        super().__init__()
        self.group = group
        self.splits = {"weight": Split(group, dim=1)}
        self.weight = random_weight(outputs, inputs, std, self.splits["weight"])
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return sum_and_share(linear(inputs, self.weight, as_partial(self.bias, self.group)), self.group)


class Embedding(nn.Module):
    """A table of which each rank holds a range of rows."""

    def __init__(self, rows: int, width: int, group: Group, std: float):
        super().__init__()
        self.group = group
        self.splits = {"weight": Split(group, unpadded=rows)}
        self.weight = random_weight(rows, width, std, self.splits["weight"])

    def forward(self, ids: Tensor) -> Tensor:
        if self.group.size == 1:
            return F.embedding(ids, self.weight)
        local = ids - self.group.rank * len(self.weight)
        held = (local >= 0) & (local < len(self.weight))
        return sum_partial(F.embedding(local * held, self.weight) * held[:, None], self.group)
