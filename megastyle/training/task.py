"""What a task tells the trainer. Neither knows any more of the other."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn

from megastyle.config.settings import Optimizer
from megastyle.data.sampler import Batch


class Sum(NamedTuple):
    """A sum over one micro-batch. The trainer divides it by the whole step's count of `unit`, over all ranks."""

    value: Tensor
    unit: str


@dataclass(frozen=True)
class Losses:
    minimize: list[Sum]
    report: dict[str, Sum]

    def __add__(self, other: "Losses") -> "Losses":
        return Losses(self.minimize + other.minimize, self.report | other.report)


Notes = dict[str, Any]
"""What one phase leaves for a later phase of the same micro-batch."""


@dataclass(frozen=True)
class Phase:
    """`repeats` optimizer steps of one network. All other networks are frozen meanwhile."""

    name: str
    network: nn.Module
    optimizer: Optimizer
    losses: Callable[[Batch, Notes], Losses]
    repeats: int = 1


@dataclass(frozen=True)
class Plateau:
    """Ends a stage once a validation figure has failed to rise `patience` times in a row."""

    figure: str
    patience: int


@dataclass(frozen=True)
class Cost:
    """Of a step on a micro-batch, before it is divided over a tensor-parallel group."""

    flops: float
    activations: float
    """Numbers kept for the backward pass."""
    logit_tokens: int = 0
    """Rows of logits that the text loss works through, a chunk at a time."""

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.flops + other.flops, self.activations + other.activations, self.logit_tokens + other.logit_tokens
        )


class Task(ABC):
    phases: Sequence[Phase]
    frozen: Sequence[nn.Module] = ()
    plateau: Plateau | None = None
    step: int = 0
    """The one that the trainer is taking, from 1."""

    @abstractmethod
    def cost(self, batch: Batch) -> Cost: ...

    def counts(self, batch: Batch) -> dict[str, int]:
        """How many of each unit a micro-batch's sums run over."""
        return {"rows": batch.rows, "tokens": batch.own.tokens - batch.rows}

    def calibrate(self, batch: Batch) -> None:  # noqa: B027
        """Called before the first step, with the same batch on every rank."""

    def after_update(self, network: nn.Module) -> None:  # noqa: B027
        """Called on every rank, once a phase has changed its network."""

    def diagnose(self, validation: dict[str, float]) -> list[str]:
        """What the user should know of these figures."""
        return []

    def samples(self, batch: Batch) -> list[dict[str, str]]:
        """Texts to show the user. Called with the same batch on every rank."""
        return []
