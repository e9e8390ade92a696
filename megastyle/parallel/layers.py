"""Layers whose weights are cut over a tensor-parallel group, as in Megatron-LM."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from megastyle.parallel.collectives import as_partial, sum_and_share, sum_partial, unshare_and_project
from megastyle.parallel.mesh import Group
from megastyle.parallel.splits import Split

Activation = Callable[[Tensor], Tensor]
_DECODED_ROWS = 32


def tanh_gelu(inputs: Tensor) -> Tensor:
    return F.gelu(inputs, approximate="tanh")


def random_weight(rows: int, columns: int, std: float, split: Split) -> nn.Parameter:
    """Every rank draws the whole matrix and keeps its part, so that no layout changes the first weights."""
    whole = torch.empty(rows, columns)
    return nn.Parameter(split.cut(whole if whole.is_meta else whole.normal_(std=std)))


class Linear(nn.Module):
    """A product with `weight`. On a CPU, one that needs no gradient can go straight to oneDNN."""

    weight: nn.Parameter
    _packed: Tensor | None = None

    def pack(self) -> None:
        """Keeps a copy of a weight that will not change in oneDNN's own layout, which a few rows read twice as fast."""
        if _suits_onednn(self.weight):
            self._packed = torch.ops.mkldnn._reorder_linear_weight(self.weight.detach(), _DECODED_ROWS)

    def project(self, inputs: Tensor, bias: Tensor | None = None, activation: Activation | None = None) -> Tensor:
        weight, fuses = self.weight, activation is tanh_gelu
        learns = torch.is_grad_enabled() and (inputs.requires_grad or weight.requires_grad)
        # Beside products in bf16, PyTorch's own tanh is slow enough to matter.
        gains = self._packed is not None or (fuses and weight.dtype == torch.bfloat16 and _suits_onednn(weight))
        if learns or not gains:
            outputs = F.linear(inputs, weight, bias)
        elif fuses:
            return _onednn_linear(inputs, weight if self._packed is None else self._packed, bias, "gelu", [], "tanh")
        else:
            outputs = _onednn_linear(inputs, self._packed, bias, "none", [], "")
        return activation(outputs) if activation else outputs


def pack_weights(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, Linear):
            module.pack()


def _suits_onednn(weight: Tensor) -> bool:
    if not (weight.is_cpu and torch.backends.mkldnn.is_available()):
        return False
    return weight.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _onednn_linear(*arguments: object) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(*arguments)


class ColumnLinear(Linear):
    """Takes all input features, and gives this rank's output features."""

    def __init__(self, inputs: int, outputs: int, group: Group, std: float, pieces: int = 1, bias: bool = True):
        super().__init__()
        self.group, split = group, Split(group, pieces=pieces)
        self.splits = {"weight": split, "bias": split}
        self.weight = random_weight(outputs, inputs, std, split)
        self.bias = nn.Parameter(torch.zeros(outputs // group.size)) if bias else None

    def forward(self, inputs: Tensor, shared_rows: int | None = None, activation: Activation | None = None) -> Tensor:
        """With `shared_rows`, `inputs` is this rank's share of that many rows."""
        if shared_rows is None or self.group.size == 1:
            return self.project(inputs, self.bias, activation)
        assert self.bias is not None
        outputs = unshare_and_project(inputs, self.weight, self.bias, shared_rows, self.group)
        return activation(outputs) if activation else outputs


class RowLinear(Linear):
    """Takes this rank's input features, and gives all output features of this rank's share of the tokens."""

    def __init__(self, inputs: int, outputs: int, group: Group, std: float):
        super().__init__()
        self.group = group
        self.splits = {"weight": Split(group, dim=1)}
        self.weight = random_weight(outputs, inputs, std, self.splits["weight"])
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return sum_and_share(self.project(inputs, as_partial(self.bias, self.group)), self.group)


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
