"""One step of a task, over micro-batches and ranks."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from megastyle.config.settings import Parallel
from megastyle.data.sampler import Batch
from megastyle.parallel.mesh import Mesh
from megastyle.training.engine import Engine
from megastyle.training.task import Notes, Phase, Task


class Stepper:
    def __init__(self, task: Task, parallel: Parallel, dtype: torch.dtype, mesh: Mesh):
        self.task, self.mesh = task, mesh
        self.engines = [Engine(phase, parallel, dtype, mesh) for phase in task.phases]

    def train(
        self, batches: Sequence[Batch], rates: Sequence[float]
    ) -> tuple[dict[str, Tensor], dict[str, float | None]]:
        """Returns this rank's terms of the step's figures, and each network's gradient norm (None if skipped)."""
        tally = _Tally(self.task, batches, self.mesh)
        norms = {}
        for phase, engine, rate in zip(self.task.phases, self.engines, rates, strict=True):
            phase.network.train()
            with _frozen([other.network for other in self.task.phases if other is not phase]):
                for _ in range(phase.repeats):
                    for number in range(len(batches)):
                        loss = partial(tally.loss, phase, number, 1 / phase.repeats)
                        engine.accumulate(loss, last=number == len(batches) - 1)
                    norms[phase.name] = engine.step(rate)
                    self.task.after_update(phase.network)
        return tally.figures, norms

    @torch.no_grad()
    def evaluate(self, batches: Sequence[Batch]) -> dict[str, Tensor]:
        tally = _Tally(self.task, batches, self.mesh)
        for phase in self.task.phases:
            phase.network.eval()
        for number in range(len(batches)):
            for phase, engine in zip(self.task.phases, self.engines, strict=True):
                engine.call(partial(tally.loss, phase, number))
            tally.notes[number].clear()
        return tally.figures

    @torch.no_grad()
    def samples(self, batch: Batch) -> list[dict[str, str]]:
        found: list[dict[str, str]] = []
        self.engines[0].network.eval()
        self.engines[0].call(lambda: found.extend(self.task.samples(batch)))
        return found

    def close(self) -> None:
        for engine in self.engines:
            engine.close()

    def total(self, terms: dict[str, Tensor]) -> dict[str, float]:
        """Figures of the whole step, from every rank's terms."""
        sums = self.mesh.data.sum_(torch.stack(list(terms.values())))
        return dict(zip(terms, sums.tolist(), strict=True))


class _Tally:
    """Divides each sum by its count over the whole step, so that no way of cutting a batch changes the result."""

    def __init__(self, task: Task, batches: Sequence[Batch], mesh: Mesh):
        self.batches = batches
        self.notes: list[Notes] = [{} for _ in batches]
        self.figures: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=mesh.device))
        own = sum((Counter(task.counts(batch)) for batch in batches), Counter())
        totals = mesh.data.sum_(torch.tensor(list(own.values()), dtype=torch.float32, device=mesh.device))
        self.counts = dict(zip(own, totals, strict=True))

    def loss(self, phase: Phase, number: int, reported_share: float = 1.0) -> Tensor:
        losses = phase.losses(self.batches[number], self.notes[number])
        for name, (value, unit) in losses.report.items():
            self.figures[name] += reported_share * value.detach() / self.counts[unit]
        return torch.stack([value / self.counts[unit] for value, unit in losses.minimize]).sum()


@contextmanager
def _frozen(networks: Sequence[nn.Module]) -> Iterator[None]:
    """A gradient that reached another engine's weights would silently spoil that engine's next update."""
    for network in networks:
        network.requires_grad_(False).eval()
    try:
        yield
    finally:
        for network in networks:
            network.requires_grad_(True)
