"""Trains the stages that a run lacks, in order: teacher, comparator, GAN."""

import gc
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from megastyle.checkpoint.huggingface import load_gpt2
from megastyle.checkpoint.run import (
    COMPARATOR,
    GAN,
    STAGES,
    TEACHER,
    Run,
    check_same_teacher,
    is_run,
    open_for_training,
)
from megastyle.checkpoint.store import WEIGHTS, Checkpoint
from megastyle.config.settings import Settings
from megastyle.data.corpus import Corpus
from megastyle.hardware import keep_freed_memory
from megastyle.models.critics import Comparator
from megastyle.models.gpt2 import Gpt2
from megastyle.parallel.launcher import detect_launch
from megastyle.parallel.mesh import Mesh, join_mesh
from megastyle.parallel.splits import load_tensors, whole_tensors
from megastyle.pipeline.job import Job, plan_job
from megastyle.tasks.comparator import ComparatorTask
from megastyle.tasks.language_model import LanguageModelTask
from megastyle.tasks.sentences import sentence_task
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

    def say(self, message: str) -> None:
        if self.run.mesh.leads:
            console.print(message)

    def train_all(self) -> None:
        job, run = self.job, self.run
        if job.settings.sentences.method:
            self._complete(GAN, lambda _: sentence_task(job.settings, job.shape, run.tokenizer, self.execution), None)
            return

        def teacher_task(resumed: Checkpoint | None) -> Task:
            model = run.load_teacher(resumed, self.execution) if resumed else self._first_teacher()
            return LanguageModelTask(model, job.settings)

        def comparator_task(resumed: Checkpoint | None) -> Task:
            return ComparatorTask(run.load_teacher(teacher, self.execution), job.settings, len(job.corpus.styles))

        def gan_task(resumed: Checkpoint | None) -> Task:
            judge = None
            if comparator:
                judge = Comparator(job.shape.width, job.settings.comparator, self.execution)
                load_tensors(judge, comparator.tensors().get, "comparator.judge.")
            return StyleGanTask(run.load_teacher(teacher, self.execution), judge, job.settings, job.corpus)

        teacher = self._complete(TEACHER, teacher_task, None)
        comparator = self._complete(COMPARATOR, comparator_task, teacher) if job.steps(COMPARATOR) else None
        if job.steps(GAN):
            self._complete(GAN, gan_task, teacher)

    def _complete(
        self, name: str, build_task: Callable[[Checkpoint | None], Task], teacher: Checkpoint | None
    ) -> Checkpoint:
        job, store = self.job, self.run.store(name)
        newest = store.newest(resuming=True)
        if not newest and (source := job.shared_from(name)):
            newest = store.adopt(Run(Path(source), Mesh()).require(name))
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
        finished = Trainer(build_task(newest), stage, self.run, job.corpus, newest).fit(self.stop)
        gc.collect()  # An engine is full of reference cycles, and the next stage needs its memory.
        return finished

    def _first_teacher(self) -> Gpt2:
        start = self.job.settings.model.gpt2
        if not isinstance(start, str):
            return Gpt2(self.job.shape, self.execution)
        if is_run(Path(start)):
            source = Run(Path(start), Mesh())
            return source.load_teacher(source.require(TEACHER), self.execution)
        return load_gpt2(start, self.job.shape, self.execution)
