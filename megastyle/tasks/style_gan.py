"""The generator F against the discriminator D, with the four losses of equation 3."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from megastyle.config.decoding import Decoding
from megastyle.config.settings import Settings
from megastyle.data.corpus import Corpus
from megastyle.data.sampler import Batch, Paragraph
from megastyle.decoding.loop import Prompt, collect, decode
from megastyle.kernels.packing import Packing
from megastyle.kernels.text_loss import LossWeights, Projection
from megastyle.models.critics import Comparator, Discriminator
from megastyle.models.generator import Generator
from megastyle.models.gpt2 import Gpt2
from megastyle.models.portable import Standardize
from megastyle.tasks.costs import Gradients, critic_cost, linear_cost, output_cost, stack_cost
from megastyle.tasks.diagnosis import diagnose_gan
from megastyle.tasks.labels import LabelLoss
from megastyle.training.task import Cost, Losses, Notes, Phase, Sum, Task

_SAMPLE_CONTEXT, _SAMPLE_TOKENS = 12, 32
_COUNTED_PARAGRAPHS = 20_000  # Of each style, for the lexicon.


class StyleGanTask(Task):
    def __init__(self, teacher: Gpt2, comparator: Comparator | None, settings: Settings, corpus: Corpus):
        self.teacher, self.comparator, self.settings, self.corpus = teacher, comparator, settings.generator, corpus
        self.generator = Generator(teacher, settings.model, corpus.styles)
        self.styles = corpus.style_numbers(settings.data.styles)
        self.discriminator = None
        if self.settings.gan_weight:
            self.discriminator = Discriminator(teacher.shape.width, settings.discriminator, teacher.execution)
        self.labels = LabelLoss(settings.model.code_width, len(corpus.styles), self.settings.label_weight)
        trained = self.generator.trained_parts()
        trained["labels"] = self.labels
        self.phases = [Phase("generator", trained, self.settings.optimizer, self.generator_losses)]
        if self.discriminator:
            optimizer = settings.discriminator.optimizer
            self.phases.append(Phase("discriminator", self.discriminator, optimizer, self.discriminator_losses))
        self.frozen = [teacher, comparator] if comparator else [teacher]
        self.crosses_styles = bool(comparator or self.discriminator)
        reads_teacher = not (self.generator.by_label or self.generator.own_encoder)
        self.runs_teacher = bool(self.crosses_styles or self.settings.distill_weight or reads_teacher)

    def counts(self, batch: Batch) -> dict[str, int]:
        return {"rows": batch.rows, "tokens": batch.own.tokens - batch.rows - sum(self._swapped(batch))}

    def calibrate(self, batch: Batch) -> None:
        features = self.teacher.trunk(batch.tokens, batch.packing)
        for module in nn.ModuleList(phase.network for phase in self.phases).modules():
            if isinstance(module, Standardize):
                module.fit(features)
        if lexicon := self.generator.lexicon:
            counts, documents = torch.zeros_like(lexicon.ratios), self.corpus.documents("train")
            for style in self.styles:
                tokens = np.concatenate(self.corpus.sample(documents[style], _COUNTED_PARAGRAPHS))
                counts[style] = torch.from_numpy(np.bincount(tokens, minlength=counts.shape[1]))
            lexicon.fit(counts)

    def generator_losses(self, batch: Batch, notes: Notes) -> Losses:
        # The teacher and the encoder each run once, for both streams.
        real = self.teacher.trunk(batch.tokens, batch.packing) if self.runs_teacher else None
        codes = self._codes(batch, real)

        # So does the decoder: whole paragraphs with a code of their own style, then their contexts with another's.
        tokens, packing, used = (
            self._reconstruction_inputs(batch),
            batch.own,
            self._drop(codes[batch.same_style], batch),
        )
        if self.crosses_styles:
            crossed_tokens, crossed = self._cross_style_inputs(batch, codes[batch.other_style])
            tokens, packing = torch.cat([tokens, crossed_tokens]), packing + crossed
            used = torch.cat([used, codes[batch.other_style]])
        features = self.generator.decoder.trunk(tokens, packing, self.generator.injection(used))
        reconstructed, restyled = features.tensor_split([batch.own.tokens])

        losses = self._reconstruction_losses(batch, real, reconstructed) + self.labels(codes, batch)
        if not torch.is_grad_enabled():
            losses += self._code_gain(batch, codes, losses.report["loss/lm"].value)
        if real is not None and self.crosses_styles:
            judged, packing = crossed.spans(range(batch.rows), self._judged_lengths(batch), self._unjudged(batch))
            losses += self._style_loss(batch, real, restyled[judged], packing)
            losses += self._gan_loss(batch, real, restyled[judged], packing, notes)
        return losses

    def discriminator_losses(self, batch: Batch, notes: Notes) -> Losses:
        """Equation 7."""
        assert self.discriminator
        real, fake, packing = notes["judged"]
        on_real, on_fake = self.discriminator(torch.cat([real, fake]), packing + packing).chunk(2)
        loss = Sum((F.softplus(-on_real) + F.softplus(on_fake)).sum(), "rows")
        gap = {} if torch.is_grad_enabled() else {"discriminator_gap": Sum((on_real - on_fake).abs().sum(), "rows")}
        return Losses([loss], {"loss/discriminator": loss} | gap)

    def diagnose(self, validation: dict[str, float]) -> list[str]:
        return diagnose_gan(validation)

    def _code_gain(self, batch: Batch, codes: Tensor, with_own_style: Tensor) -> Losses:
        """How much worse the paragraphs are predicted from another style's code."""
        steering = self.generator.injection(self._drop(codes[batch.other_style], batch))
        features = self.generator.decoder.trunk(self._reconstruction_inputs(batch), batch.own, steering)
        with_other_style = self._reconstruction_losses(batch, None, features).report["loss/lm"].value
        return Losses([], {"code_gain": Sum(with_other_style - with_own_style, "tokens")})

    def _reconstruction_losses(self, batch: Batch, real: Tensor | None, reconstructed: Tensor) -> Losses:
        """Equations 4 and 5."""
        predicting, taught = batch.predicting(self._swapped(batch)), None
        if real is not None and self.settings.distill_weight:
            taught = Projection(real[predicting], self.teacher.output.weight)
        weights = LossWeights(self.settings.lm_weight, self.settings.distill_weight)
        text = self.generator.decoder.output(reconstructed[predicting], batch.tokens[predicting + 1], taught, weights)
        report = {"loss/lm": Sum(text.lm, "tokens")} | ({"loss/distill": Sum(text.distill, "tokens")} if taught else {})
        return Losses([Sum(text.total, "tokens")], report)

    def _style_loss(self, batch: Batch, real: Tensor, restyled: Tensor, packing: Packing) -> Losses:
        """Equation 6."""
        if self.comparator is None:
            return Losses([], {})
        references = self.comparator.summarize(real, batch.packing)[batch.other_style]
        loss = F.softplus(-self.comparator.same_style(references, self.comparator.summarize(restyled, packing))).sum()
        return Losses([Sum(self.settings.style_weight * loss, "rows")], {"loss/style": Sum(loss, "rows")})

    def _gan_loss(self, batch: Batch, real: Tensor, restyled: Tensor, packing: Packing, notes: Notes) -> Losses:
        """The generator's non-saturating side of equation 7."""
        if self.discriminator is None:
            return Losses([], {})
        # Real and generated features get the same lengths and positions, or the discriminator would learn those.
        lengths = _within_references(packing.lengths, batch)
        spare = [
            batch.packing.lengths[other] - length for other, length in zip(batch.other_style, lengths, strict=True)
        ]
        fake_tokens, judged = packing.spans(range(batch.rows), lengths)
        real_tokens, _ = batch.packing.spans(batch.other_style, lengths, list(map(min, self._unjudged(batch), spare)))
        fake = restyled[fake_tokens]
        notes["judged"] = real[real_tokens], fake.detach(), judged
        loss = F.softplus(-self.discriminator(fake, judged)).sum()
        return Losses([Sum(self.settings.gan_weight * loss, "rows")], {"loss/gan": Sum(loss, "rows")})

    def _codes(self, batch: Batch, real: Tensor | None = None) -> Tensor:
        if self.generator.by_label:
            return self.generator.style_head(batch.styles())
        return self.generator.encode(batch.tokens, batch.packing, real)

    def _cross_style_inputs(self, batch: Batch, codes: Tensor) -> tuple[Tensor, Packing]:
        """Each row's context and, in a rollout, what the generator writes after it."""
        rows = batch.paragraphs[: batch.rows]
        texts = [row.tokens[: row.context].tolist() for row in rows]
        if self.settings.rollout_tokens:
            written = self._write(texts, codes, rows, self.settings.rollout_tokens)
            texts = [context + new for context, new in zip(texts, written, strict=True)]
        return Packing.pack(texts, batch.tokens.device)

    def _unjudged(self, batch: Batch) -> list[int]:
        return _context_lengths(batch) if self.settings.rollout_tokens else [0] * batch.rows

    def _judged_lengths(self, batch: Batch) -> list[int]:
        return [self.settings.rollout_tokens or context for context in _context_lengths(batch)]

    @torch.no_grad()
    def _write(self, contexts: list[list[int]], codes: Tensor, rows: list[Paragraph], tokens: int) -> list[list[int]]:
        decoder, was_training = self.generator.decoder, self.generator.decoder.training
        prompts = [Prompt(own, own, [int(row.luck * 2**53)]) for own, row in zip(contexts, rows, strict=True)]
        # With no end-of-text token all ranks take as many steps, which ZeRO 3 depends on.
        options = Decoding(max_new_tokens=tokens, temperature=1, code_only=True)
        written = collect(decode(decoder.eval(), prompts, self.generator.injection(codes), options, None), len(rows))
        decoder.train(was_training)
        return written

    def _swapped(self, batch: Batch) -> list[int]:
        """How many of each row's first tokens give way to its cross-style reference's. Those carry no loss."""
        rows = zip(batch.paragraphs, _within_references(_context_lengths(batch), batch), strict=False)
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
        codes = self._codes(batch)[batch.other_style]
        texts = self._write(contexts, codes, batch.paragraphs, min(_SAMPLE_TOKENS, positions // 2))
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
        everything, judged, rollout = batch.packing.lengths, self._judged_lengths(batch), self.settings.rollout_tokens
        crossed = [context + rollout for context in _context_lengths(batch)] * self.crosses_styles
        decoder = Gradients.WEIGHTS if model.train_decoder else Gradients.INPUTS
        parts = [
            stack_cost(shape, everything * self.runs_teacher, Gradients.NONE, recompute),
            stack_cost(shape, everything * self.generator.own_encoder, Gradients.WEIGHTS, recompute),
            linear_cost(
                2 * shape.width, shape.width, sum(everything) * (not self.generator.by_label), Gradients.WEIGHTS
            ),
            linear_cost(model.code_width, self.generator.injection.outputs, 2 * batch.rows, Gradients.WEIGHTS),
            stack_cost(shape, crossed * bool(rollout), Gradients.NONE, recompute),
            linear_cost(shape.width, shape.vocabulary, len(crossed) * rollout, Gradients.NONE),
            stack_cost(shape, [*batch.own.lengths, *crossed], decoder, recompute),
            output_cost(shape, self.counts(batch)["tokens"], decoder),
            output_cost(shape, self.counts(batch)["tokens"] * bool(self.settings.distill_weight), Gradients.NONE),
        ]
        if self.comparator:
            parts.append(critic_cost(self.comparator.summarize, everything, Gradients.NONE))
            parts.append(critic_cost(self.comparator.summarize, judged, Gradients.INPUTS))
        if self.discriminator:
            paired = _within_references(judged, batch)
            parts.append(critic_cost(self.discriminator.summarize, paired, Gradients.INPUTS))
            parts.append(critic_cost(self.discriminator.summarize, 2 * paired, Gradients.WEIGHTS))
        return sum(parts, Cost(0, 0))


def _context_lengths(batch: Batch) -> list[int]:
    return [paragraph.context for paragraph in batch.paragraphs[: batch.rows]]


def _within_references(lengths: Sequence[int], batch: Batch) -> list[int]:
    """Each row's length, or that of its cross-style reference if that is less."""
    return [min(length, batch.packing.lengths[other]) for length, other in zip(lengths, batch.other_style, strict=True)]
