"""Trains the stages that a run lacks, in order: teacher, comparator, GAN."""

import gc
from dataclasses import asdict
from pathlib import Path

from megastyle.checkpoint.claiming import open_for_training
from megastyle.checkpoint.huggingface import load_gpt2
from megastyle.checkpoint.run import (
    COMPARATOR,
    GAN,
    STAGES,
    TEACHER,
    Run,
    check_same_teacher,
    is_run,
)
from megastyle.checkpoint.store import WEIGHTS, Checkpoint
from megastyle.config.settings import Settings
from megastyle.data.corpus import Corpus
from megastyle.hardware import keep_freed_memory
from megastyle.models.gpt2 import Gpt2
from megastyle.parallel.launcher import detect_launch
from megastyle.parallel.mesh import join_mesh
from megastyle.parallel.splits import load_tensors, whole_tensors
from megastyle.pipeline.job import Job
from megastyle.pipeline.planning import plan_job
from megastyle.tasks.style_gan import StyleGanTask
from megastyle.terminal import console
from megastyle.training.stopping import StopRequests
from megastyle.training.task import Task
from megastyle.training.trainer import Stage, State, Trainer, seed_torch


def train_stages(settings: Settings, corpus: Corpus, out: Path, stop: StopRequests) -> None:
    mesh = join_mesh(detect_launch(), settings.parallel.tensor)
    job = plan_job(settings, corpus, mesh, out)
    keep_freed_memory()
    with open_for_training(out, settings, corpus, job.shape, mesh) as run:
        stages = _Stages(job, run, stop)
        stages.say(
            f"Training {out} on {mesh.world.size} {mesh.device.type} rank{'s' * (mesh.world.size > 1)} "
            f"(tensor {mesh.tensor.size} x data {mesh.data.size}, ZeRO {settings.parallel.zero})."
        )
        if len(corpus.documents("validation")) < min(2, len(corpus.styles)):
            stages.say("The corpus is too small to hold texts out, so there is no validation.")
        stages.train_all()
        stages.say(f"{out} is trained to step {settings.train.steps}.")


class _Stages:
    def __init__(self, job: Job, run: Run, stop: StopRequests):
        self.job, self.run, self.stop = job, run, stop
        self.execution = job.execution(run.mesh.tensor)
        self.finished: dict[str, Checkpoint] = {}

    def say(self, message: str) -> None:
        if self.run.mesh.leads:
            console.print(message)

    def train_all(self) -> None:
        for name in self.job.stages:
            self.finished[name] = self._complete(name)

    def _complete(self, name: str) -> Checkpoint:
        job, store, teacher = self.job, self.run.store(name), self.finished.get(TEACHER)
        newest = store.newest(resuming=True)
        if not newest and (source := job.shared_from(name)):
            newest = store.adopt(Run(Path(source)).require(name))
        elif not newest and job.steps(name) == 0:
            pretrained = self._first_teacher().to(self.run.mesh.device)
            tensors = ((f"teacher.{key}", tensor) for key, tensor in whole_tensors(pretrained))
            newest = store.save(0, asdict(State(None, finished=True)), {WEIGHTS: tensors}, keep=1)
        if newest and teacher:
            check_same_teacher(newest, teacher)
        # Only the GAN can be given more steps once it has finished.
        if newest and (newest.state["step"] == job.steps(GAN) if name == GAN else newest.state["finished"]):
            return newest
        if newest:
            self.say(f"Resuming the {name} stage from step {newest.state['step']}.")
        seed_torch(job.settings.train.seed, STAGES.index(name))
        stage = Stage(name, job.steps(name), job.batch_size(name), teacher.fingerprint if teacher else None)
        finished = Trainer(self._task(name, newest), stage, self.run, job.corpus, newest).fit(self.stop)
        gc.collect()  # An engine is full of reference cycles, and the next stage needs its memory.
        return finished

    def _task(self, name: str, resumed: Checkpoint | None) -> Task:
        def load_teacher() -> Gpt2:
            saved = resumed if name == TEACHER else self.finished[TEACHER]
            return self.run.load_teacher(saved, self.execution) if saved else self._first_teacher()

        task = self.job.task(name, self.run.mesh.tensor, load_teacher)
        if isinstance(task, StyleGanTask) and task.comparator:
            load_tensors(task.comparator, self.finished[COMPARATOR].tensors().get, "comparator.judge.")
        return task

    def _first_teacher(self) -> Gpt2:
        start = self.job.settings.model.gpt2
        if not isinstance(start, str):
            return Gpt2(self.job.shape, self.execution)
        if is_run(Path(start)):
            source = Run(Path(start))
            return source.load_teacher(source.require(TEACHER), self.execution)
        return load_gpt2(start, self.job.shape, self.execution)
