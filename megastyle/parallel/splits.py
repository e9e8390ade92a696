"""How a whole weight is cut over a tensor-parallel group and put together again.

A module with such weights lists them in a `splits` attribute. Every other tensor is whole on every rank.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from megastyle.errors import UsageError
from megastyle.parallel.mesh import ALONE, Group


@dataclass(frozen=True)
class Split:
    group: Group = ALONE
    dim: int = 0
    pieces: int = 1
    """Matrices fused along `dim` (query, key and value), each of which is cut by itself."""
    unpadded: int | None = None
    """The vocabulary's true size. Zero rows after it make each rank's part a multiple of 64."""

    def cut(self, whole: Tensor) -> Tensor:
        if self.unpadded is not None:
            padded = whole.new_zeros(len(whole) + -len(whole) % (64 * self.group.size), *whole.shape[1:])
            padded[: len(whole)] = whole
            whole = padded
        if self.group.size == 1:
            return whole
        parts = whole.unflatten(self.dim, (self.pieces, self.group.size, -1))
        return parts.select(self.dim + 1, self.group.rank).flatten(self.dim, self.dim + 1).clone()

    def merge(self, part: Tensor) -> Tensor:
        parts = self.group.gather(part.unflatten(self.dim, (self.pieces, -1))[None])
        return parts.movedim(0, self.dim + 1).flatten(self.dim, self.dim + 2)[: self.unpadded]


WHOLE = Split()


def named_tensors(network: nn.Module) -> Iterator[tuple[str, Tensor, Split]]:
    """Each parameter and buffer once, under its first name."""
    for name, tensor in [*network.named_parameters(), *network.named_buffers()]:
        owner, _, attribute = name.rpartition(".")
        yield name, tensor, getattr(network.get_submodule(owner), "splits", {}).get(attribute, WHOLE)


def whole_tensors(network: nn.Module) -> Iterator[tuple[str, Tensor]]:
    for name, tensor, split in named_tensors(network):
        yield name, split.merge(tensor.detach())


def load_tensors(network: nn.Module, find: Callable[[str], Tensor | None], prefix: str = "") -> None:
    """Gives a network, which may be on the meta device, its part of each whole tensor, one at a time."""
    for name, tensor, split in named_tensors(network):
        if (whole := find(prefix + name)) is None:
            raise UsageError(f"The saved model lacks the weight {prefix + name}. Its files are incomplete.")
        part = split.cut(whole.float()).contiguous()
        if part.shape != tensor.shape:
            raise UsageError(
                f"The saved weight {prefix + name} has shape {list(part.shape)}, but the model's settings "
                f"call for {list(tensor.shape)}. Restore the settings that it was saved with."
            )
        if tensor.is_meta:  # Swapping keeps the object, and so keeps tied weights tied.
            torch.utils.swap_tensors(tensor, nn.Parameter(part) if isinstance(tensor, nn.Parameter) else part.detach())
        else:
            tensor.data = part
