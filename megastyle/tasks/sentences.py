"""SALSA-TEXT's adversarial autoencoders, the AAE and the ARAE, and a plain language model to compare them with."""

from abc import abstractmethod

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from megastyle.config.settings import Settings
from megastyle.data.sampler import Batch
from megastyle.data.tokenizer import Tokenizer
from megastyle.decoding.sentence_model import SentenceModel
from megastyle.kernels.packing import Packing
from megastyle.models.autoencoder import Autoencoder
from megastyle.models.gpt2 import Gpt2Shape
from megastyle.models.latent_gan import CodeDiscriminator, Prior
from megastyle.models.portable import Steering
from megastyle.models.spectral import follow_weights
from megastyle.models.transformer import Execution
from megastyle.tasks.costs import Gradients, linear_cost, output_cost, stack_cost
from megastyle.tasks.sentence_noise import RowNoise
from megastyle.training.task import Cost, Losses, Notes, Phase, Sum, Task

_LEAST_CODE_GAIN = 0.005


class SentenceTask(Task):
    """The autoencoder alone. Its subclasses add the adversaries."""

    def __init__(self, settings: Settings, shape: Gpt2Shape, tokenizer: Tokenizer, execution: Execution):
        assert tokenizer.end_of_text is not None
        self.settings, self.shape, self.tokenizer = settings.sentences, shape, tokenizer
        self.autoencoder = Autoencoder(self.settings, shape, tokenizer.end_of_text, execution)
        self.prior = Prior(self.settings, settings.discriminator)
        self.phases = [Phase("autoencoder", self.autoencoder, self.settings.optimizer, self.autoencoder_losses)]

    def counts(self, batch: Batch) -> dict[str, int]:
        return {"rows": batch.rows, "tokens": batch.own.tokens + batch.rows}

    def autoencoder_losses(self, batch: Batch, notes: Notes) -> Losses:
        notes["noise"] = noise = RowNoise(batch)
        return self._reconstruction(noise, None)

    def samples(self, batch: Batch) -> list[dict[str, str]]:
        texts = SentenceModel(self.autoencoder, self.prior.eval(), self.tokenizer).sample(batch.rows, seed=0)
        return [{"style": "sample", "context": "", "text": text} for text in texts]

    def cost(self, batch: Batch) -> Cost:
        shape, lengths = self.shape, [length + 1 for length in batch.own.lengths]
        cost, coded = output_cost(shape, sum(lengths), Gradients.WEIGHTS), self.autoencoder.has_code
        read = [max(length, self.settings.code_steps) for length in lengths] * coded
        if self.settings.network == "lstm":
            inputs = 2 * shape.layers * (1 + coded) + coded
            return cost + linear_cost(
                inputs * shape.width, 4 * shape.width, len(lengths) * max(lengths), Gradients.WEIGHTS
            )
        crossing = coded * (sum(lengths) + batch.rows * self.settings.code_steps)
        cost += linear_cost(shape.layers * shape.width, 2 * shape.width, crossing, Gradients.WEIGHTS)
        return cost + stack_cost(shape, lengths + read, Gradients.WEIGHTS, self.autoencoder.decoder.execution.recompute)

    def _reconstruction(self, noise: RowNoise, codes: Tensor | None) -> Losses:
        """It is minimised as a sum over each sentence, which is what `adversarial_weight` is weighed against."""
        decoder, end = self.autoencoder.decoder, self.autoencoder.end
        inputs = noise.sentences(self.settings.word_dropout * decoder.training, 0, end)
        ids, packing = Packing.pack([np.concatenate([[end], each]) for each in inputs], noise.device)
        targets, _ = Packing.pack([np.concatenate([row.tokens, [end]]) for row in noise.rows], noise.device)
        memory = None if codes is None else self.autoencoder.memory(codes)
        text = decoder.output(
            decoder.trunk(ids, packing, Steering(memory=memory, kept_heads=self._heads(noise))), targets
        )
        return Losses([Sum(text.total, "rows")], {"loss/lm": Sum(text.lm, "tokens")})

    def _heads(self, noise: RowNoise) -> Tensor | None:
        dropout = self.settings.head_dropout * self.autoencoder.training
        return noise.kept_heads(self.shape.layers, self.shape.heads, dropout)


class _AdversarialTask(SentenceTask):
    def __init__(self, settings: Settings, shape: Gpt2Shape, tokenizer: Tokenizer, execution: Execution):
        super().__init__(settings, shape, tokenizer, execution)
        self.discriminator = CodeDiscriminator(self.settings, settings.discriminator)
        optimizer, repeats = settings.discriminator.optimizer, self.settings.discriminator_steps
        judging = Phase("discriminator", self.discriminator, optimizer, self.discriminator_losses, repeats)
        self.phases = [*self.phases, judging]

    @abstractmethod
    def encoder_losses(self, codes: Tensor) -> Tensor: ...

    @abstractmethod
    def discriminator_losses(self, batch: Batch, notes: Notes) -> Losses: ...

    def autoencoder_losses(self, batch: Batch, notes: Notes) -> Losses:
        """Reconstruction and the encoder's side of the game share one pass through the encoder, and one update."""
        settings, training = self.settings, self.autoencoder.training
        notes["noise"] = noise = RowNoise(batch)
        inputs = noise.sentences(settings.word_dropout * training, settings.word_shift * training, self.autoencoder.end)
        codes = self.autoencoder.encode(inputs, Steering(kept_heads=self._heads(noise)))
        notes["codes"] = codes.detach()
        losses = self._reconstruction(noise, codes + settings.code_noise * training * noise.gaussian(*codes.shape[1:]))
        if not training:
            uncoded = self._reconstruction(noise, self._drawn(noise)).report["loss/lm"].value
            losses += Losses([], {"code_gain": Sum(uncoded - losses.report["loss/lm"].value, "tokens")})
        loss = self.encoder_losses(codes).sum()
        weight = settings.adversarial_weight * min(1, (self.step + 1) / (settings.adversarial_warmup + 1)) ** 3
        return losses + Losses([Sum(weight * loss, "rows")], {"loss/gan": Sum(loss, "rows")})

    def after_update(self, network: nn.Module) -> None:
        follow_weights(network)

    def diagnose(self, validation: dict[str, float]) -> list[str]:
        if validation["code_gain"] >= _LEAST_CODE_GAIN:
            return []
        return ["the decoder ignores the code, so its samples will be alike. Lower sentences.code_noise, or train on."]

    def cost(self, batch: Batch) -> Cost:
        def passes(network: nn.Module, count: float) -> Cost:
            weights = sum(each.numel() for each in network.parameters() if each.dim() > 1)
            return linear_cost(weights, 1, int(count * batch.rows * self.settings.code_steps), Gradients.NONE)

        repeats, generates = self.settings.discriminator_steps, self.prior.generator is not None
        judging = 2 * (1 + generates) + 6 * repeats * (1 + generates * bool(self.settings.gradient_penalty))
        return super().cost(batch) + passes(self.discriminator, judging) + passes(self.prior, repeats + 3)

    def _drawn(self, noise: RowNoise) -> Tensor:
        return self.prior(noise.gaussian(self.prior.noise_width))


class AaeTask(_AdversarialTask):
    """The discriminator tells the encoder's codes from uniform ones."""

    def encoder_losses(self, codes: Tensor) -> Tensor:
        return F.softplus(-self.discriminator(codes))

    def discriminator_losses(self, batch: Batch, notes: Notes) -> Losses:
        noise, size = notes["noise"], self.discriminator.shape
        kept = noise.kept_heads(size.layers, size.heads, self.settings.head_dropout * self.discriminator.training)
        codes = torch.cat([self._drawn(noise), notes["codes"]])
        drawn, encoded = self.discriminator(codes, None if kept is None else kept.repeat(2, 1, 1, 1)).chunk(2)
        loss = Sum((F.softplus(-drawn) + F.softplus(encoded)).sum(), "rows")
        return Losses([loss], {"loss/discriminator": loss})


class AraeTask(_AdversarialTask):
    """A Wasserstein critic scores the encoder's codes above the generator's. Both of those close the gap."""

    def __init__(self, settings: Settings, shape: Gpt2Shape, tokenizer: Tokenizer, execution: Execution):
        super().__init__(settings, shape, tokenizer, execution)
        generating = Phase("generator", self.prior, settings.generator.optimizer, self.generator_losses)
        self.phases = [*self.phases, generating]

    def encoder_losses(self, codes: Tensor) -> Tensor:
        return self._scores(codes)

    def generator_losses(self, batch: Batch, notes: Notes) -> Losses:
        loss = Sum(-self._scores(self._drawn(notes["noise"])).sum(), "rows")
        return Losses([loss], {"loss/generator": loss})

    def _scores(self, codes: Tensor) -> Tensor:
        """Above a zero code's. No loss fixes the critic's offset, so Adam lets rounding errors move it."""
        scores = self.discriminator(torch.cat([codes, torch.zeros_like(codes[:1])]))
        return scores[:-1] - scores[-1].detach()

    def discriminator_losses(self, batch: Batch, notes: Notes) -> Losses:
        encoded, drawn = notes["codes"], self._drawn(notes["noise"])
        on_encoded, on_drawn = self.discriminator(torch.cat([encoded, drawn])).chunk(2)
        loss = Sum((on_drawn - on_encoded).sum(), "rows")
        losses = Losses([loss], {"loss/discriminator": loss})
        if not (self.settings.gradient_penalty and self.discriminator.training):
            return losses
        between = torch.lerp(encoded, drawn, notes["noise"].uniform(1, 1)).requires_grad_()
        (slope,) = torch.autograd.grad(self.discriminator(between).sum(), between, create_graph=True)
        penalty = (slope.flatten(1).norm(dim=1) - 1).square().sum()
        return losses + Losses(
            [Sum(self.settings.gradient_penalty * penalty, "rows")], {"loss/penalty": Sum(penalty, "rows")}
        )


def sentence_task(settings: Settings, shape: Gpt2Shape, tokenizer: Tokenizer, execution: Execution) -> SentenceTask:
    kind = {"aae": AaeTask, "arae": AraeTask, "lm": SentenceTask}[settings.sentences.method or "lm"]
    return kind(settings, shape, tokenizer, execution)
