"""The one training loop: resume, step, validate, log, save, stop."""

import logging
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import torch

from megastyle.checkpoint.run import CLASSIFIER, STAGES, Run
from megastyle.checkpoint.store import OPTIMIZER, WEIGHTS, Checkpoint
from megastyle.data.corpus import Corpus
from megastyle.data.sampler import GROUP, Batch, PairSampler, divide_batch
from megastyle.errors import Stopped, UsageError
from megastyle.hardware import compute_dtype, peak_matrix_rate
from megastyle.training.meter import Meter
from megastyle.training.monitor import Monitor
from megastyle.training.schedule import learning_rate
from megastyle.training.stepper import Stepper
from megastyle.training.stopping import StopRequests
from megastyle.training.task import Task

_CALIBRATION_ROWS = 32
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stage:
    name: str
    steps: int
    batch_size: int
    teacher: str | None = None
    """The fingerprint of the teacher that it depends on."""

    @property
    def last(self) -> bool:
        return self.name == STAGES[-1]


@dataclass
class State:
    """With the tensors, all that a resumed stage needs: batches, dropout and learning rates follow from the step."""

    teacher: str | None
    step: int = 0
    finished: bool = False
    updates: dict[str, int] = field(default_factory=dict)
    best: float | None = None
    validations_since_best: int = 0


def seed_torch(*numbers: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(numbers).generate_state(1)[0]))


class Trainer:
    def __init__(self, task: Task, stage: Stage, run: Run, corpus: Corpus, resumed: Checkpoint | None):
        self.task, self.stage, self.run, self.mesh = task, stage, run, run.mesh
        self.settings = run.settings.train
        self.dtype = compute_dtype(self.settings.precision, self.mesh.device)
        self.seed = self.settings.seed, (*STAGES, CLASSIFIER).index(stage.name)
        self.rows = divide_batch(stage.batch_size, self.settings.micro_batch_size, self.mesh.data)
        self.sampler = PairSampler(corpus, "train", run.settings.data, stage.batch_size, self.seed)
        held_out = PairSampler(corpus, "validation", run.settings.data, stage.batch_size, self.seed)
        self.held_out = held_out if len(held_out.documents) >= min(2, len(self.sampler.documents)) else None
        self.state = State(**{**resumed.state, "finished": False}) if resumed else State(stage.teacher)
        self.started_at = self.state.step

        for network in task.frozen:
            network.requires_grad_(False).eval().to(self.mesh.device, self.dtype)
        if not resumed:
            with torch.no_grad():
                task.calibrate(self.sampler.batch(0, range(_CALIBRATION_ROWS), self.mesh.device))
        self.stepper = Stepper(task, run.settings.parallel, self.dtype, self.mesh)
        if resumed:
            weights, moments = resumed.tensors(WEIGHTS), resumed.tensors(OPTIMIZER)
            for engine in self.stepper.engines:
                engine.restore(weights, moments, self.state.updates[engine.name])
        self.meter = Meter(peak_matrix_rate(self.mesh.device, self.dtype) * self.mesh.world.size)
        self.skipped_in_a_row = 0

    def fit(self, stop: StopRequests) -> Checkpoint:
        state, stage = self.state, self.stage
        with ExitStack() as held:
            held.callback(self.stepper.close)
            monitor = Monitor(self.run.folder, stage.name, state.step, stage.steps, self.mesh, held)
            while True:
                self._step(monitor)
                if state.finished:
                    return self._save(monitor)
                # Asked after the step, so that even the shortest job gets somewhere before it is requeued.
                reason = self._agree_to_stop(stop)
                if reason or state.step % self.settings.checkpoint_every == 0:
                    self._save(monitor)
                if reason:
                    raise Stopped(
                        f"Stopped by {reason} at {stage.name} step {state.step}, which is saved. "
                        "The same command resumes."
                    )

    def _batches(self, sampler: PairSampler, step: int) -> list[Batch]:
        return [sampler.batch(step, rows, self.mesh.device) for rows in self.rows]

    def _step(self, monitor: Monitor) -> None:
        state, began = self.state, time.perf_counter()
        batches = self._batches(self.sampler, state.step)
        state.step = self.task.step = state.step + 1
        # Each rank has its own dropout, which is right because dropout only meets a rank's own share of the tokens.
        seed_torch(*self.seed, state.step, self.mesh.world.rank)
        rates = [learning_rate(phase.optimizer, state.step, self.stage.steps) for phase in self.task.phases]
        terms, norms = self.stepper.train(batches, rates)
        self.meter.add(batches, self.task, time.perf_counter() - began)
        self._count_skips([name for name, norm in norms.items() if norm is None])
        monitor.advance(state.step)

        state.finished = state.step == self.stage.steps
        validating = state.finished or state.step % self.settings.validate_every == 0
        if validating or state.step % self.settings.log_every == 0:
            figures = self.stepper.total(terms) | {f"grad_norm/{name}": norm for name, norm in norms.items()}
            figures |= {"lr": rates[0]} | self.meter.read(self.stepper) | self._layout()
            monitor.record(state.step, figures | (self._validate() if validating else {}))
        if validating:
            batch = (self.held_out or self.sampler).batch(0, range(GROUP), self.mesh.device)
            monitor.show_samples(state.step, self.stepper.samples(batch))

    def _layout(self) -> dict[str, Any]:
        return {
            "world_size": self.mesh.world.size,
            "tensor_size": self.mesh.tensor.size,
            "zero_stage": self.run.settings.parallel.zero,
            "started_at": self.started_at,
            "optimizer_bytes": sum(engine.optimizer_bytes() for engine in self.stepper.engines),
        }

    def _count_skips(self, skipped: list[str]) -> None:
        self.skipped_in_a_row = self.skipped_in_a_row + 1 if skipped else 0
        where = f"{self.stage.name} step {self.state.step}"
        if self.skipped_in_a_row >= self.settings.max_skipped_steps:
            raise UsageError(
                f"The loss or gradient of the {skipped[0]} was not finite for {self.skipped_in_a_row} steps in a row, "
                f"up to {where}. Try train.precision=fp32, or a new run with a lower learning rate."
            )
        if skipped and self.mesh.leads:
            log.warning("Skipped %s for the %s: a loss or gradient was not finite.", where, " and ".join(skipped))

    def _validate(self) -> dict[str, float]:
        if self.held_out is None:
            return {}
        batches = [self._batches(self.held_out, step) for step in range(self.settings.validation_batches)]
        figures = self.stepper.total(self.stepper.evaluate(list(chain(*batches))))
        for warning in self.task.diagnose(figures) if self.mesh.leads else ():
            log.warning("Warning, at %s step %d: %s", self.stage.name, self.state.step, warning)
        if plateau := self.task.plateau:
            state, figure = self.state, round(figures[plateau.figure], 5)  # Rounding must not end a stage.
            if state.best is None or figure > state.best:
                state.best, state.validations_since_best = figure, 0
            else:
                state.validations_since_best += 1
            state.finished |= state.validations_since_best >= plateau.patience
        return {f"val/{name}": value for name, value in figures.items()}

    def _agree_to_stop(self, stop: StopRequests) -> str | None:
        reason = stop.reason(self.settings.max_minutes)
        asked = self.mesh.world.sum_(torch.tensor(float(reason is not None), device=self.mesh.device))
        return (reason or "another rank") if asked else None

    def _save(self, monitor: Monitor) -> Checkpoint:
        monitor.flush()
        engines, state = self.stepper.engines, self.state
        state.updates = {engine.name: engine.updates for engine in engines}
        tensors = {WEIGHTS: chain.from_iterable(engine.weights() for engine in engines)}
        # Later stages build on a finished one, so it can never go on, and needs nothing but its last weights.
        closed = state.finished and not self.stage.last
        if not closed:
            tensors[OPTIMIZER] = chain.from_iterable(engine.moments() for engine in engines)
        keep = 1 if closed else self.settings.keep_checkpoints
        return self.run.store(self.stage.name).save(state.step, asdict(state), tensors, keep)
