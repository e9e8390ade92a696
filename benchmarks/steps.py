"""Whole training steps, with batching and the optimizers."""

from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

from benchmarks.case import DEVICE, DISTILGPT2, DTYPE, ON_GPU, PAPER, Case, uneven_lengths
from benchmarks.peer import PaperGan, as_transformers, pad
from megastyle.config.settings import Settings
from megastyle.data.sampler import Batch, Paragraph
from megastyle.models.critics import Comparator
from megastyle.models.gpt2 import Gpt2
from megastyle.models.transformer import Execution
from megastyle.parallel.launcher import Launch
from megastyle.parallel.mesh import join_mesh
from megastyle.tasks.language_model import LanguageModelTask
from megastyle.tasks.style_gan import StyleGanTask
from megastyle.training.stepper import Stepper
from megastyle.training.task import Task

SETTINGS, RATE, CONTEXT = Settings(), 1e-4, 32
SHAPE, SIZE = (PAPER, "the paper's size") if ON_GPU else (DISTILGPT2, "distilgpt2's size")
BATCH = 128 if ON_GPU else 16
# The peer's logits for 128 paragraphs do not fit in 80 GB, so on a GPU both sides accumulate.
MICRO_BATCH = min(BATCH, 32)
autocast = partial(torch.autocast, DEVICE.type, torch.bfloat16, enabled=torch.bfloat16 == DTYPE)


def _batches(lengths: list[int]) -> Iterator[Batch]:
    random, rows = np.random.default_rng(0), range(MICRO_BATCH)
    for start in range(0, len(lengths), MICRO_BATCH):
        texts = [random.integers(SHAPE.vocabulary, size=length) for length in lengths[start : start + MICRO_BATCH]]
        paragraphs = [Paragraph(text, min(CONTEXT, len(text) - 1), 0, 0, 1.0) for text in texts]
        yield Batch.pack(paragraphs, [row ^ 1 for row in rows], [row ^ 2 for row in rows], DEVICE)


def _adamw(network: nn.Module) -> Callable[[], None]:
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, RATE, fused=True)

    def update() -> None:
        nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return update


def _case(task: Task, lengths: list[int], peer_step: Callable[[Callable], Callable[[], None]]) -> Iterator[Case]:
    nn.ModuleList(task.frozen).requires_grad_(False).to(DEVICE, DTYPE)
    stepper = Stepper(task, SETTINGS.parallel, DTYPE, join_mesh(Launch(), 1))
    yield Case(
        f"{SIZE}, {sum(lengths)} tokens",
        lambda: stepper.train(list(_batches(lengths)), [RATE] * len(task.phases)),
        {"eager": peer_step(lambda function: function), "compiled": peer_step(torch.compile)},
        sum(task.cost(batch).flops for batch in _batches(lengths)),
    )
    stepper.close()


def teacher_step(lengths: list[int]) -> Iterator[Case]:
    model = Gpt2(SHAPE, Execution())
    theirs = as_transformers(model).to(DEVICE)
    update = _adamw(theirs)

    def peer_step(prepare: Callable) -> Callable[[], None]:
        forward = prepare(theirs)

        def step() -> None:
            for batch in _batches(lengths):
                ids, mask = pad([paragraph.tokens for paragraph in batch.paragraphs], DEVICE)
                with autocast():
                    loss = forward(ids, attention_mask=mask, labels=ids.masked_fill(mask == 0, -100)).loss
                loss.backward()
            update()

        return step

    return _case(LanguageModelTask(model, SETTINGS), lengths, peer_step)


def gan_step(lengths: list[int]) -> Iterator[Case]:
    comparator = Comparator(SHAPE.width, SETTINGS.comparator, Execution())
    corpus = SimpleNamespace(styles=["a", "b"], style_numbers=lambda names: [0, 1])
    task = StyleGanTask(Gpt2(SHAPE, Execution()), comparator, SETTINGS, corpus)
    paper = PaperGan(task).to(DEVICE)
    update_generator, update_discriminator = _adamw(paper.generator), _adamw(paper.discriminator)

    def peer_step(prepare: Callable) -> Callable[[], None]:
        generator_losses = prepare(paper.generator_losses)

        def step() -> None:
            judged = []
            for batch in _batches(lengths):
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

        return step

    return _case(task, lengths, peer_step)


BENCHMARKS = {
    "teacher-step": partial(teacher_step, uneven_lengths(BATCH)),
    "gan-step": partial(gan_step, uneven_lengths(BATCH)),
    "gan-step-full": partial(gan_step, [512 if ON_GPU else 256] * BATCH),
}
