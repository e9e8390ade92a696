"""The generator F against the discriminator D, with the four losses of equation 3."""

import torch
import torch.nn.functional as F
from torch import Tensor

from megastyle.config.decoding import Decoding
from megastyle.config.settings import Settings
from megastyle.data.corpus import Corpus
from megastyle.data.sampler import Batch
from megastyle.decoding.loop import Prompt, collect, decode
from megastyle.kernels.packing import Packing
from megastyle.kernels.text_loss import Projection
from megastyle.models.critics import Comparator, Discriminator
from megastyle.models.generator import Generator
from megastyle.models.gpt2 import Gpt2
from megastyle.tasks.costs import Gradients, critic_cost, linear_cost, output_cost, stack_cost
from megastyle.tasks.labels import LabelLoss
from megastyle.training.task import Cost, Losses, Notes, Phase, Sum, Task

_SAMPLE_CONTEXT, _SAMPLE_TOKENS = 12, 32


class StyleGanTask(Task):
    def __init__(self, teacher: Gpt2, comparator: Comparator, settings: Settings, corpus: Corpus):
        self.teacher, self.comparator, self.settings, self.corpus = teacher, comparator, settings.generator, corpus
        self.generator = Generator(teacher, settings.model)
        self.discriminator = Discriminator(teacher.shape.width, settings.discriminator, teacher.execution)
        self.labels = LabelLoss(settings.model.code_width, len(corpus.styles), self.settings.label_weight)
        trained = self.generator.trained_parts()
        trained["labels"] = self.labels
        self.phases = [
            Phase("generator", trained, self.settings.optimizer, self.generator_losses),
            Phase("discriminator", self.discriminator, settings.discriminator.optimizer, self.discriminator_losses),
        ]
        self.frozen = [teacher, comparator]

    def counts(self, batch: Batch) -> dict[str, int]:
        return {"rows": batch.rows, "tokens": batch.own.tokens - batch.rows - sum(self._swapped(batch))}

    def calibrate(self, batch: Batch) -> None:
        features = self.teacher.trunk(batch.tokens, batch.packing)
        self.generator.style_head.standardize.fit(features)
        self.discriminator.summarize.standardize.fit(features)

    def generator_losses(self, batch: Batch, notes: Notes) -> Losses:
        # The teacher and the encoder each run once, for both streams.
        real = self.teacher.trunk(batch.tokens, batch.packing)
        codes = self.generator.encode(batch.tokens, batch.packing, real)

        # So does the decoder: whole paragraphs with a code of their own style, then their contexts with another's.
        context_tokens, contexts = batch.packing.spans(range(batch.rows), _context_lengths(batch))
        features = self.generator.decoder.trunk(
            torch.cat([self._reconstruction_inputs(batch), batch.tokens[context_tokens]]),
            batch.own + contexts,
            self.generator.injection(torch.cat([self._drop(codes[batch.same_style], batch), codes[batch.other_style]])),
        )
        reconstructed, restyled = features.split([batch.own.tokens, contexts.tokens])
        return (
            self._reconstruction_losses(batch, real, reconstructed)
            + self._cross_style_losses(batch, real, restyled, contexts, notes)
            + self.labels(codes, batch)
        )

    def discriminator_losses(self, batch: Batch, notes: Notes) -> Losses:
        """Equation 7."""
        real, fake, packing = notes["judged"]
        on_real, on_fake = self.discriminator(torch.cat([real, fake]), packing + packing).chunk(2)
        loss = Sum((F.softplus(-on_real) + F.softplus(on_fake)).sum(), "rows")
        return Losses([loss], {"loss/discriminator": loss})

    def _reconstruction_losses(self, batch: Batch, real: Tensor, reconstructed: Tensor) -> Losses:
        """Equations 4 and 5."""
        predicting, weight = batch.predicting(self._swapped(batch)), self.settings.distill_weight
        taught = Projection(real[predicting], self.teacher.output.weight) if weight else None
        text = self.generator.decoder.output(reconstructed[predicting], batch.tokens[predicting + 1], taught, weight)
        report = {"loss/lm": Sum(text.lm, "tokens")} | ({"loss/distill": Sum(text.distill, "tokens")} if weight else {})
        return Losses([Sum(text.total, "tokens")], report)

    def _cross_style_losses(
        self, batch: Batch, real: Tensor, restyled: Tensor, contexts: Packing, notes: Notes
    ) -> Losses:
        """Equation 6, and the generator's non-saturating side of equation 7."""
        references = self.comparator.summarize(real, batch.packing)[batch.other_style]
        alike = self.comparator.same_style(references, self.comparator.summarize(restyled, contexts))
        style = F.softplus(-alike).sum()

        lengths = _judged_lengths(batch)
        fake_tokens, judged = contexts.spans(range(batch.rows), lengths)
        real_tokens, _ = batch.packing.spans(batch.other_style, lengths)
        fake = restyled[fake_tokens]
        gan = F.softplus(-self.discriminator(fake, judged)).sum()
        notes["judged"] = real[real_tokens], fake.detach(), judged

        weighted = self.settings.style_weight * style + self.settings.gan_weight * gan
        return Losses([Sum(weighted, "rows")], {"loss/style": Sum(style, "rows"), "loss/gan": Sum(gan, "rows")})

    def _swapped(self, batch: Batch) -> list[int]:
        """How many of each row's first tokens give way to its cross-style reference's. Those carry no loss."""
        rows = zip(batch.paragraphs, _judged_lengths(batch), strict=False)
        # Code dropout takes the rows of low luck, so that no row loses both its context and its code.
        return [min(length, len(row.tokens) - 2) * (row.luck > 1 - self.settings.swap_contexts) for row, length in rows]

    def _reconstruction_inputs(self, batch: Batch) -> Tensor:
        """A paragraph's own context gives its style away. After one of another style, the decoder needs the code."""
        swapped = self._swapped(batch)
        own, foreign = (batch.packing.spans(rows, swapped)[0] for rows in (range(batch.rows), batch.other_style))
        return batch.tokens[: batch.own.tokens].index_copy(0, own, batch.tokens[foreign])

    def _drop(self, codes: Tensor, batch: Batch) -> Tensor:
        if not self.settings.code_dropout:
            return codes
        kept = [paragraph.luck >= self.settings.code_dropout for paragraph in batch.paragraphs[: batch.rows]]
        return codes * codes.new_tensor(kept)[:, None]

    def samples(self, batch: Batch) -> list[dict[str, str]]:
        """Each row's opening, continued from the code of another style."""
        tokenizer, positions = self.corpus.tokenizer, self.teacher.shape.positions
        contexts = [row.tokens[: min(_SAMPLE_CONTEXT, positions // 2)].tolist() for row in batch.paragraphs]
        offsets = self.generator.injection(self.generator.encode(batch.tokens, batch.packing)[batch.other_style])
        # With no end-of-text token all ranks take as many steps, which ZeRO 3 depends on.
        options = Decoding(max_new_tokens=min(_SAMPLE_TOKENS, positions // 2), code_only=True)
        prompts = [Prompt(context, context, [number]) for number, context in enumerate(contexts)]
        texts = collect(decode(self.generator.decoder, prompts, offsets, options, None), len(prompts))
        return [
            {
                "style": self.corpus.styles[batch.paragraphs[reference].style],
                "context": tokenizer.decode(context),
                "text": tokenizer.continuation(context, text),
            }
            for reference, context, text in zip(batch.other_style, contexts, texts, strict=True)
        ]

    def cost(self, batch: Batch) -> Cost:
        shape, model, recompute = self.teacher.shape, self.generator.settings, self.teacher.execution.recompute
        everything, contexts, judged = batch.packing.lengths, _context_lengths(batch), _judged_lengths(batch)
        decoder = Gradients.WEIGHTS if model.train_decoder else Gradients.INPUTS
        parts = [
            stack_cost(shape, everything, Gradients.NONE, recompute),
            stack_cost(shape, everything if model.train_encoder else [], Gradients.WEIGHTS, recompute),
            linear_cost(2 * shape.width, shape.width, sum(everything), Gradients.WEIGHTS),
            linear_cost(model.code_width, self.generator.injection.outputs, 2 * batch.rows, Gradients.WEIGHTS),
            stack_cost(shape, [*batch.own.lengths, *contexts], decoder, recompute),
            output_cost(shape, self.counts(batch)["tokens"], decoder),
            output_cost(shape, self.counts(batch)["tokens"] * bool(self.settings.distill_weight), Gradients.NONE),
            critic_cost(self.comparator.summarize, everything, Gradients.NONE),
            critic_cost(self.comparator.summarize, contexts, Gradients.INPUTS),
            critic_cost(self.discriminator.summarize, judged, Gradients.INPUTS),
            critic_cost(self.discriminator.summarize, 2 * judged, Gradients.WEIGHTS),
        ]
        return sum(parts, Cost(0, 0))


def _context_lengths(batch: Batch) -> list[int]:
    return [paragraph.context for paragraph in batch.paragraphs[: batch.rows]]


def _judged_lengths(batch: Batch) -> list[int]:
    """Real and generated features are cut to the same lengths, or the discriminator would learn length."""
    pairs = zip(_context_lengths(batch), batch.other_style, strict=True)
    return [min(context, batch.packing.lengths[reference]) for context, reference in pairs]
