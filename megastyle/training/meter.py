"""Tokens a second and MFU."""

import torch

from megastyle.data.sampler import Batch
from megastyle.training.stepper import Stepper
from megastyle.training.task import Task


class Meter:
    """Speed since it was last read. Validation and saving are not counted."""

    def __init__(self, peak_rate: float):
        self.peak_rate = peak_rate
        self.tokens = self.flops = self.seconds = 0.0

    def add(self, batches: list[Batch], task: Task, seconds: float) -> None:
        self.tokens += sum(batch.own.tokens for batch in batches)
        self.flops += sum(task.cost(batch).flops for batch in batches)
        self.seconds += seconds

    def read(self, stepper: Stepper) -> dict[str, float]:
        own = {"tokens_per_s": self.tokens, "mfu": self.flops / self.peak_rate}
        work = stepper.total({name: torch.tensor(value, device=stepper.mesh.device) for name, value in own.items()})
        seconds, self.tokens, self.flops, self.seconds = self.seconds, 0.0, 0.0, 0.0
        return {name: value / seconds for name, value in work.items()}
