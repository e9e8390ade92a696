"""Spectral normalisation (Miyato et al., 2018), with one power iteration after each update.

torch's own iterates in every forward pass, so its result would depend on micro-batches and ranks.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrize import ParametrizationList, register_parametrization

from megastyle.parallel.layers import Linear

_FIRST_ITERATIONS = 15


class _SpectralNorm(nn.Module):
    direction: Tensor
    """Tends to the weight's first left singular vector."""

    def __init__(self, weight: Tensor):
        super().__init__()
        self.register_buffer("direction", torch.randn(len(weight)))
        for _ in range(_FIRST_ITERATIONS):
            self.iterate(weight)

    @torch.no_grad()
    def iterate(self, weight: Tensor) -> None:
        exact = weight.float()
        self.direction.copy_(F.normalize(exact @ (self.direction.float() @ exact), dim=0))

    def forward(self, weight: Tensor) -> Tensor:
        return weight / (self.direction.to(weight.dtype) @ weight).norm()


def normalize_spectrally(network: nn.Module) -> None:
    for layer in [module for module in network.modules() if isinstance(module, Linear | nn.Linear)]:
        register_parametrization(layer, "weight", _SpectralNorm(layer.weight))


def follow_weights(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, ParametrizationList) and isinstance(norm := module[0], _SpectralNorm):
            norm.iterate(module.original)
