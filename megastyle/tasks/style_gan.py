"""The generator F against the discriminator D, with the four losses of equation 3."""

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
from megastyle.tasks.diagnosis import diagnose_gan
from megastyle.tasks.labels import LabelLoss
from megastyle.tasks.streams import Streams
from megastyle.tasks.style_gan_cost import style_gan_cost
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
        return {"rows": batch.rows, "tokens": Streams(batch, self.settings).predicted_tokens}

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
        streams = Streams(batch, self.settings)
        tokens, packing, used = streams.paragraphs, batch.own, streams.drop_codes(codes[batch.same_style])
        if self.crosses_styles:
            crossed_tokens, crossed = self._cross_style_inputs(streams, codes[batch.other_style])
            tokens, packing = torch.cat([tokens, crossed_tokens]), packing + crossed
            used = torch.cat([used, codes[batch.other_style]])
        features = self.generator.decoder.trunk(tokens, packing, self.generator.injection(used))
        reconstructed, restyled = features.tensor_split([batch.own.tokens])

        losses = self._reconstruction_losses(streams, real, reconstructed) + self.labels(codes, batch)
        if not torch.is_grad_enabled():
            losses += self._code_gain(streams, codes, losses.report["loss/lm"].value)
        if real is not None and self.crosses_styles:
            judged, packing = crossed.spans(range(batch.rows), streams.judged_lengths, streams.unjudged_lengths)
            losses += self._style_loss(batch, real, restyled[judged], packing)
            losses += self._gan_loss(streams, real, restyled[judged], packing, notes)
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

    def _code_gain(self, streams: Streams, codes: Tensor, with_own_style: Tensor) -> Losses:
        """How much worse the paragraphs are predicted from another style's code."""
        steering = self.generator.injection(streams.drop_codes(codes[streams.batch.other_style]))
        features = self.generator.decoder.trunk(streams.paragraphs, streams.batch.own, steering)
        with_other_style = self._reconstruction_losses(streams, None, features).report["loss/lm"].value
        return Losses([], {"code_gain": Sum(with_other_style - with_own_style, "tokens")})

    def _reconstruction_losses(self, streams: Streams, real: Tensor | None, reconstructed: Tensor) -> Losses:
        """Equations 4 and 5."""
        batch = streams.batch
        predicting, taught = batch.predicting(streams.swapped), None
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

    def _gan_loss(self, streams: Streams, real: Tensor, restyled: Tensor, packing: Packing, notes: Notes) -> Losses:
        """The generator's non-saturating side of equation 7."""
        if self.discriminator is None:
            return Losses([], {})
        # Real and generated features get the same lengths and positions, or the discriminator would learn those.
        batch, lengths = streams.batch, streams.within_references(packing.lengths)
        spare = [whole - length for whole, length in zip(streams.reference_lengths, lengths, strict=True)]
        skips = list(map(min, streams.unjudged_lengths, spare))
        fake_tokens, judged = packing.spans(range(batch.rows), lengths)
        real_tokens, _ = batch.packing.spans(batch.other_style, lengths, skips)
        fake = restyled[fake_tokens]
        notes["judged"] = real[real_tokens], fake.detach(), judged
        loss = F.softplus(-self.discriminator(fake, judged)).sum()
        return Losses([Sum(self.settings.gan_weight * loss, "rows")], {"loss/gan": Sum(loss, "rows")})

    def _codes(self, batch: Batch, real: Tensor | None = None) -> Tensor:
        if self.generator.by_label:
            return self.generator.style_head(batch.styles())
        return self.generator.encode(batch.tokens, batch.packing, real)

    def _cross_style_inputs(self, streams: Streams, codes: Tensor) -> tuple[Tensor, Packing]:
        """Each row's context and, in a rollout, what the generator writes after it."""
        texts = [row.tokens[: row.context].tolist() for row in streams.rows]
        if self.settings.rollout_tokens:
            written = self._write(texts, codes, streams.rows, self.settings.rollout_tokens)
            texts = [context + new for context, new in zip(texts, written, strict=True)]
        return Packing.pack(texts, codes.device)

    @torch.no_grad()
    def _write(self, contexts: list[list[int]], codes: Tensor, rows: list[Paragraph], tokens: int) -> list[list[int]]:
        decoder, was_training = self.generator.decoder, self.generator.decoder.training
        prompts = [Prompt(own, own, [int(row.luck * 2**53)]) for own, row in zip(contexts, rows, strict=True)]
        # With no end-of-text token all ranks take as many steps, which ZeRO 3 depends on.
        options = Decoding(max_new_tokens=tokens, temperature=1, code_only=True)
        written = collect(decode(decoder.eval(), prompts, self.generator.injection(codes), options, None), len(rows))
        decoder.train(was_training)
        return written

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
        streams = Streams(batch, self.settings)
        return style_gan_cost(streams, self.generator, self.comparator, self.discriminator, self.runs_teacher)
