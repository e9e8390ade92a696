"""Whole training steps, with batching and the optimizers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

from benchmarks.case import DEVICE, DISTILGPT2, DTYPE, ON_GPU, PAPER, Case
from benchmarks.memory import bytes_held
from benchmarks.peer import PaperGan, as_transformers, pad
from megastyle.config.settings import Data, Settings
from megastyle.data.corpus import Corpus
from megastyle.data.sampler import Batch, PairSampler, Paragraph
from megastyle.models.critics import Comparator
from megastyle.models.gpt2 import Gpt2, Gpt2Shape
from megastyle.models.transformer import Execution
from megastyle.parallel.launcher import Launch
from megastyle.parallel.mesh import join_mesh
from megastyle.tasks.language_model import LanguageModelTask
from megastyle.tasks.style_gan import StyleGanTask
from megastyle.training.stepper import Stepper
from megastyle.training.task import Task

SETTINGS, RATE, CONTEXT = Settings(), 1e-4, 32
MICRO_BATCH = 32  # The peer's logits for 128 paragraphs do not fit in 80 GB, so on a GPU both sides accumulate.
autocast = partial(torch.autocast, DEVICE.type, torch.bfloat16, enabled=torch.bfloat16 == DTYPE)
Load = Callable[[], list[Batch]]
Peer = Callable[[Callable, Load], Callable[[], None]]
"""From `torch.compile`, or from a function that changes nothing, and a loader to a step."""


@dataclass(frozen=True)
class Workload:
    shape: Gpt2Shape
    batch: int
    length: int | None = None
    """None is uneven."""

    def loader(self, corpus: Corpus | None) -> Load:
        """Of a corpus, each call gives the next batch, with new lengths."""
        parts = [range(start, min(self.batch, start + MICRO_BATCH)) for start in range(0, self.batch, MICRO_BATCH)]
        if corpus and not self.length:
            sampler, steps = PairSampler(corpus, "train", Data(context_tokens=CONTEXT), self.batch, [0]), count()
            return lambda: [sampler.batch(step, rows, DEVICE) for step in [next(steps)] for rows in parts]
        uneven = np.random.default_rng(0).lognormal(np.log(134), 0.6, self.batch).clip(32, 512).astype(int)
        lengths = [self.length] * self.batch if self.length else uneven.tolist()
        return lambda: [random_batch([lengths[row] for row in rows], self.shape.vocabulary) for rows in parts]

    @property
    def size(self) -> str:
        return "the paper's size" if self.shape is PAPER else "distilgpt2's size"


def random_batch(lengths: list[int], vocabulary: int) -> Batch:
    random, rows = np.random.default_rng(0), range(len(lengths))
    texts = [random.integers(vocabulary, size=length) for length in lengths]
    paragraphs = [Paragraph(text, min(CONTEXT, len(text) - 1), 0, 0, random.random()) for text in texts]
    return Batch.pack(paragraphs, [row ^ 1 for row in rows], [row ^ 2 for row in rows], DEVICE)


def adamw(network: nn.Module) -> Callable[[], None]:
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, RATE, fused=True)

    def update() -> None:
        nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    for parameter in trained:  # A first step makes Adam's state, which then counts as held.
        parameter.grad = torch.zeros_like(parameter)
    update()
    return update


@contextmanager
def step_case(
    label: str, build: Callable[[], Task], imitate: Callable[..., Peer], loader: Callable[[], Load]
) -> Iterator[Case]:
    at_first = bytes_held()
    task = build()
    with_task = bytes_held()
    peer = imitate(task)
    theirs = bytes_held() - with_task
    nn.ModuleList(task.frozen).requires_grad_(False).to(DEVICE, DTYPE)
    stepper = Stepper(task, SETTINGS.parallel, DTYPE, join_mesh(Launch(), 1))
    load, probe = loader(), loader()
    first = probe()
    repeats = first[0].packing == probe()[0].packing
    compile_ = partial(torch.compile, dynamic=not repeats)
    yield Case(
        f"{label}, {sum(batch.own.tokens for batch in first)} tokens" if repeats else f"{label}, real text",
        lambda: stepper.train(load(), [RATE] * len(task.phases)),
        {"eager": peer(lambda function: function, loader()), "compiled": peer(compile_, loader())},
        flops=repeats * sum(task.cost(batch).flops for batch in first),
        held={"ours": bytes_held() - at_first - theirs, "eager": theirs, "compiled": theirs},
        loading=loader(),
    )
    stepper.close()


def teacher_step(work: Workload, corpus: Corpus | None) -> object:
    def imitate(task: LanguageModelTask) -> Peer:
        theirs = as_transformers(task.model).to(DEVICE)
        update = adamw(theirs)

        def step(forward: Callable, load: Load) -> None:
            for batch in load():
                ids, mask = pad([paragraph.tokens for paragraph in batch.paragraphs], DEVICE)
                with autocast():
                    loss = forward(ids, attention_mask=mask, labels=ids.masked_fill(mask == 0, -100)).loss
                loss.backward()
            update()

        return lambda prepare, load: partial(step, prepare(theirs), load)

    return step_case(
        work.size,
        lambda: LanguageModelTask(Gpt2(work.shape, Execution()), SETTINGS),
        imitate,
        partial(work.loader, corpus),
    )


def gan_step(work: Workload, corpus: Corpus | None) -> object:
    def build() -> Task:
        comparator = Comparator(work.shape.width, SETTINGS.comparator, Execution())
        styles = SimpleNamespace(styles=["a", "b"], style_numbers=lambda names: [0, 1])
        return StyleGanTask(Gpt2(work.shape, Execution()), comparator, SETTINGS, styles)

    def imitate(task: StyleGanTask) -> Peer:
        paper = PaperGan(task).to(DEVICE)
        update_generator, update_discriminator = adamw(paper.generator), adamw(paper.discriminator)

        def step(generator_losses: Callable, load: Load) -> None:
            judged = []
            for batch in load():
                with autocast():
                    losses, features = generator_losses(*paper.streams(batch))
                losses["total"].backward(inputs=list(paper.generator.parameters()))
                judged.append(features)
            update_generator()
            for features in judged:
                with autocast():
                    loss = paper.discriminator_loss(*features)
                loss.backward()
            update_discriminator()

        return lambda prepare, load: partial(step, prepare(paper.generator_losses), load)

    return step_case(work.size, build, imitate, partial(work.loader, corpus))


UNEVEN = [Workload(DISTILGPT2, 128), Workload(PAPER, 128)] if ON_GPU else [Workload(DISTILGPT2, 16), Workload(PAPER, 8)]
FULL = Workload(PAPER, 128, 512) if ON_GPU else Workload(DISTILGPT2, 16, 256)
BENCHMARKS = {
    "teacher-step": [partial(teacher_step, work) for work in ([UNEVEN[1], FULL] if ON_GPU else UNEVEN[:1])],
    "gan-step": [partial(gan_step, work) for work in UNEVEN],
    "gan-step-full": [partial(gan_step, FULL)],
}
