"""A trained model, at the level of texts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from megastyle.config.decoding import Decoding
from megastyle.data.tokenizer import Tokenizer
from megastyle.decoding.loop import Prompt, collect, decode
from megastyle.decoding.reference_codes import ReferenceCodes
from megastyle.decoding.requests import Ready, Reference, Request, RequestReader, as_request
from megastyle.decoding.style_code import StyleCode
from megastyle.errors import UsageError, suggest
from megastyle.kernels.packing import Packing
from megastyle.models.aids import choose_strength, plan_aids
from megastyle.models.generator import Generator
from megastyle.models.gpt2 import Gpt2
from megastyle.models.portable import UNSTEERED, Steering
from megastyle.parallel.layers import pack_weights


class StyleModel:
    """Made by `megastyle.load`. The `options` of its methods are the fields of `Decoding`."""

    def __init__(
        self,
        network: Generator | Gpt2,
        tokenizer: Tokenizer,
        window: int = 0,
        fingerprint: str = "",
        lead: Sequence[int] = (),
    ):
        """`lead` goes before every text: a stock export of Model B holds its style in such a token."""
        self.generator = network if isinstance(network, Generator) else None
        self.decoder = network.decoder if isinstance(network, Generator) else network
        self.tokenizer, self.window, self.fingerprint, self.lead = tokenizer, window, fingerprint, list(lead)
        positions = self.decoder.shape.positions - len(lead)
        self._reader = RequestReader(tokenizer, self.generator, fingerprint, self.lead, positions)
        self._is_packed = False

    @property
    def device(self) -> torch.device:
        return self.decoder.trunk.position_embedding.device

    @cached_property
    def word_starts(self) -> Tensor:
        mask = torch.zeros(self.decoder.shape.vocabulary, dtype=torch.bool)
        mask[self.tokenizer.word_starts] = True
        return mask.to(self.device)

    def generate(self, context: str, reference: Reference = None, **options: Any) -> str:
        """The continuation alone, with its leading white space."""
        return self.generate_many([Request(context, reference)], **options)[0]

    def generate_many(
        self,
        requests: Iterable[Request | tuple[str, Reference]],
        on_progress: Callable[[int], object] = lambda done: None,
        **options: Any,
    ) -> list[str]:
        """With a seed, a request's text depends on no other request, except that repeats get different samples."""
        decoding = Decoding.of(options)
        ready = self._reader.read(list(map(as_request, requests)), decoding)
        by_length = sorted(range(len(ready)), key=lambda number: len(ready[number].prompt.tokens))
        texts: dict[int, str] = {}
        codes = self._new_codes()
        for start in range(0, len(ready), decoding.batch_size):
            numbers = by_length[start : start + decoding.batch_size]
            steps = self._decode([ready[number] for number in numbers], decoding, codes)
            for number, new in zip(numbers, collect(steps, len(numbers)), strict=True):
                texts[number] = self.tokenizer.continuation(ready[number].prompt.context, new)
            on_progress(len(texts))
        return [texts[number] for number in range(len(ready))]

    def stream(self, context: str, reference: Reference = None, **options: Any) -> Iterator[str]:
        """Pieces that join to what `generate` returns."""
        decoding = Decoding.of(options)
        ready = self._reader.read([Request(context, reference)], decoding)
        return self._pieces(ready[0].prompt, self._decode(ready, decoding, self._new_codes()))

    def encode(self, reference: str | Sequence[str]) -> StyleCode:
        """The code of one text, or the mean code of several."""
        if (codes := self._new_codes()) is None:
            raise UsageError("This is a plain GPT-2, which has no style encoder. Load a run or a full export.")
        return StyleCode(codes.of([self._reader.style(reference)])[0].cpu(), self.fingerprint)

    @torch.no_grad()
    def label(self, style: str) -> StyleCode:
        """The code of a training style, in a model that learned from labels (`model.code_from=label`)."""
        if not (self.generator and self.generator.by_label):
            raise UsageError("This model knows no style by name. Give an example, as in --reference example.txt.")
        if style not in (styles := self.generator.styles):
            raise UsageError(f"The model has no style '{style}'. {suggest(style, styles)}")
        code = self.generator.style_head(torch.tensor(styles.index(style), device=self.device)).float().cpu()
        shares = torch.tensor([each == style for each in styles if self.generator.lexicon])
        return StyleCode(torch.cat([code, shares]), self.fingerprint)

    @torch.no_grad()
    def log_probabilities(self, text: str, reference: Reference = None) -> Tensor:
        """(tokens, vocabulary): the next token's distribution after each token of `text`, under the code alone."""
        steering = self.steering(reference) if reference else UNSTEERED
        tokens = self._reader.context(text, int(steering.prefix is not None))
        features = self.decoder.trunk(*Packing.pack([self.lead + tokens], self.device), steering)
        logits = self.decoder.output(features[len(self.lead) :])
        return (logits if steering.logits is None else logits + steering.logits).log_softmax(-1).cpu()

    def steering(self, reference: Reference) -> Steering:
        """What a style does to the decoder."""
        style, codes = self._reader.style(reference), self._new_codes()
        return self._steer(codes.of([style])) if codes else UNSTEERED

    def _pieces(self, prompt: Prompt, steps: Iterator[list[int | None]]) -> Iterator[str]:
        new: list[int] = []
        text, sent = "", 0
        for step in steps:
            new += [token for token in step if token is not None]
            text = self.tokenizer.continuation(prompt.context, new)
            if piece := text.rstrip("\ufffd")[sent:]:  # The rest of a character may come with the next token.
                sent += len(piece)
                yield piece
        if text[sent:]:
            yield text[sent:]

    def _decode(
        self, ready: Sequence[Ready], decoding: Decoding, codes: ReferenceCodes | None
    ) -> Iterator[list[int | None]]:
        if not self._is_packed:  # Not sooner, because an export never decodes.
            pack_weights(self.decoder)
            self._is_packed = True
        styles, prompts = [each.style for each in ready], [each.prompt for each in ready]
        if codes is None or decoding.code_only:
            steering, aids = self._steer(codes.of(styles)) if codes else UNSTEERED, None
        else:
            steering, aids = plan_aids(
                codes.of_familiar(styles),
                self._steer,
                codes.generator.lexicon,
                [[] if isinstance(style, StyleCode) else list(chain(*style)) for style in styles],
                [prompt.tokens for prompt in prompts],
                self.word_starts,
                choose_strength(decoding.strength, code_only=False),
            )
        return decode(self.decoder, prompts, steering, decoding, self.tokenizer.end_of_text, aids)

    def _new_codes(self) -> ReferenceCodes | None:
        """For one call, so that a server's memory does not grow with the references that it has seen."""
        return ReferenceCodes(self.generator, self.window) if self.generator else None

    @torch.no_grad()
    def _steer(self, codes: Tensor) -> Steering:
        assert self.generator
        return self.generator.injection(codes.to(self.decoder.trunk.position_embedding.dtype), self.generator.lexicon)
