"""A whole step of SALSA-AAE, with batching and both optimizers."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks import salsa_peer
from benchmarks.case import DEVICE, ON_GPU
from benchmarks.steps import Load, Peer, adamw, autocast, random_batch, step_case
from megastyle.config.recipes import load_settings
from megastyle.models.autoencoder import sentence_shape
from megastyle.models.transformer import Execution
from megastyle.tasks.sentences import AaeTask

BATCH, VOCABULARY = 1024 if ON_GPU else 64, 8000
QUIET = {"sentences.word_dropout": 0, "sentences.head_dropout": 0, "sentences.code_noise": 0}


def salsa_step(corpus: object) -> object:
    settings = load_settings("salsa-aae", QUIET)
    # As Google Sentence Compression's lengths are spread.
    lengths = np.random.default_rng(0).normal(30, 8.5, BATCH).clip(5, 50).astype(int).tolist()

    def build() -> AaeTask:
        shape = sentence_shape(settings.sentences, VOCABULARY, 50)
        return AaeTask(settings, shape, SimpleNamespace(end_of_text=1), Execution())

    def imitate(task: AaeTask) -> Peer:
        autoencoder, discriminator = salsa_peer.Autoencoder(task).to(DEVICE), salsa_peer.Discriminator(task).to(DEVICE)
        update_autoencoder, update_discriminator = adamw(autoencoder), adamw(discriminator)

        def step(forward: Callable, load: Load) -> None:
            with autocast():
                reconstruction, codes = forward(*autoencoder.padded(*load()))
                loss = (
                    reconstruction - settings.sentences.adversarial_weight * F.logsigmoid(discriminator(codes)).mean()
                )
            loss.backward(inputs=list(autoencoder.parameters()))
            update_autoencoder()
            drawn = F.normalize(torch.randn_like(codes), dim=(1, 2))
            with autocast():
                loss = salsa_peer.discriminator_loss(discriminator, drawn, codes.detach())
            loss.backward()
            update_discriminator()

        return lambda prepare, load: partial(step, prepare(autoencoder), load)

    return step_case(f"{BATCH} sentences", build, imitate, lambda: lambda: [random_batch(lengths, VOCABULARY)])


BENCHMARKS = {"salsa-step": [salsa_step]}
