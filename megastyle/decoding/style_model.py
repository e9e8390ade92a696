"""A trained model, at the level of texts."""

import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from megastyle.config.decoding import Decoding
from megastyle.data.tokenizer import Tokenizer
from megastyle.decoding.loop import Prompt, collect, decode
from megastyle.decoding.style_code import StyleCode
from megastyle.errors import UsageError, suggest
from megastyle.files import digest
from megastyle.kernels.packing import Packing
from megastyle.models.aids import choose_strength, plan_aids
from megastyle.models.generator import Generator
from megastyle.models.gpt2 import Gpt2
from megastyle.models.portable import UNSTEERED, Steering, build_prompt, pool_codes, reference_windows, separator_tokens
from megastyle.parallel.layers import pack_weights
from megastyle.reading.cleaning import clean_text, tidy

MAX_TEXT_CHARACTERS = 1_000_000
_ENCODED_AT_ONCE = 32

Reference = str | Sequence[str] | StyleCode | None
"""The text of an example, several of them, or a code made from them."""
_Style = list[tuple[int, ...]] | StyleCode
_KnownCodes = dict[tuple[int, ...], Tensor]


@dataclass(frozen=True)
class Request:
    context: str
    reference: Reference = None
    origin: str = ""
    """Where it came from, for error messages."""
    sample: int | None = None
    """Which of a seed's samples it gets. By default, repeats of a request take one after another."""


@dataclass(frozen=True)
class _Ready:
    prompt: Prompt
    style: _Style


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
        decoding = Decoding(**options)
        ready = self._prepare([each if isinstance(each, Request) else Request(*each) for each in requests], decoding)
        by_length = sorted(range(len(ready)), key=lambda number: len(ready[number].prompt.tokens))
        texts: dict[int, str] = {}
        known: _KnownCodes = {}
        for start in range(0, len(ready), decoding.batch_size):
            numbers = by_length[start : start + decoding.batch_size]
            steps = self._decode([ready[number] for number in numbers], decoding, known)
            for number, new in zip(numbers, collect(steps, len(numbers)), strict=True):
                texts[number] = self.tokenizer.continuation(ready[number].prompt.context, new)
            on_progress(len(texts))
        return [texts[number] for number in range(len(ready))]

    def stream(self, context: str, reference: Reference = None, **options: Any) -> Iterator[str]:
        """Pieces that join to what `generate` returns."""
        decoding = Decoding(**options)
        ready = self._prepare([Request(context, reference)], decoding)
        return self._pieces(ready[0].prompt, self._decode(ready, decoding, {}))

    def encode(self, reference: str | Sequence[str]) -> StyleCode:
        """The code of one text, or the mean code of several."""
        if self.generator is None:
            raise UsageError("This is a plain GPT-2, which has no style encoder. Load a run or a full export.")
        return StyleCode(self._codes([self._style(reference)], {})[0].cpu(), self.fingerprint)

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
        tokens = self._context(text, int(steering.prefix is not None))
        features = self.decoder.trunk(*Packing.pack([self.lead + tokens], self.device), steering)
        logits = self.decoder.output(features[len(self.lead) :])
        return (logits if steering.logits is None else logits + steering.logits).log_softmax(-1).cpu()

    def steering(self, reference: Reference) -> Steering:
        """What a style does to the decoder."""
        return self._steering([self._style(reference)], {})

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

    def _decode(self, ready: Sequence[_Ready], decoding: Decoding, known: _KnownCodes) -> Iterator[list[int | None]]:
        if not self._is_packed:  # Not sooner, because an export never decodes.
            pack_weights(self.decoder)
            self._is_packed = True
        styles, prompts = [each.style for each in ready], [each.prompt for each in ready]
        if self.generator is None or decoding.code_only:
            steering, aids = self._steering(styles, known), None
        else:
            steering, aids = plan_aids(
                self._codes([self._no_code if self._is_strange(style) else style for style in styles], known),
                self._steer,
                self.generator.lexicon,
                [[] if isinstance(style, StyleCode) else list(chain(*style)) for style in styles],
                [prompt.tokens for prompt in prompts],
                self.word_starts,
                choose_strength(decoding.strength, code_only=False),
            )
        return decode(self.decoder, prompts, steering, decoding, self.tokenizer.end_of_text, aids)

    def _is_strange(self, style: _Style) -> bool:
        """The aids would drop such a style's code, so the encoder need not run."""
        lexicon = self.generator and self.generator.lexicon
        return bool(lexicon and isinstance(style, list) and not any(lexicon.resemblance(each).any() for each in style))

    @property
    def _no_code(self) -> StyleCode:
        assert self.generator
        return StyleCode(torch.zeros(self.generator.settings.code_width + len(self.generator.styles)), self.fingerprint)

    def _prepare(self, requests: Sequence[Request], decoding: Decoding) -> list[_Ready]:
        """Checks every request before any work is done."""
        seed = secrets.randbits(63) if decoding.seed is None else decoding.seed
        separator = separator_tokens(self.tokenizer.encode)
        room = self.decoder.shape.positions - decoding.max_new_tokens - len(self.lead)
        repeats: Counter[int] = Counter()
        ready = []
        for request in requests:
            try:
                context = self._context(request.context, decoding.max_new_tokens)
                style = self._style(request.reference)
                if style and decoding.code_only and self.generator is None:
                    raise UsageError("This is a plain GPT-2, which makes no code. Drop --code-only or the reference.")
            except UsageError as error:
                raise UsageError(f"{request.origin}: {error}" if request.origin else str(error)) from None
            references = [] if isinstance(style, StyleCode) else style
            content = int(digest([context, style.vector.tolist() if isinstance(style, StyleCode) else style]), 16)
            repeats[content] += 1
            tokens = build_prompt(context, [] if decoding.code_only else references, separator, room)
            sample = repeats[content] if request.sample is None else request.sample
            ready.append(_Ready(Prompt(self.lead + tokens, self.lead + context, [seed, content, sample]), style))
        return ready

    def _tokens(self, text: object, role: str) -> list[int]:
        if not isinstance(text, str):
            raise UsageError(f"The {role} must be text, not {type(text).__name__}.")
        if len(text) > MAX_TEXT_CHARACTERS:
            raise UsageError(f"The {role} is longer than {MAX_TEXT_CHARACTERS:,} characters. Give a part of it.")
        text = clean_text(text, f"The {role}")
        tokens = self.tokenizer.encode(tidy(text) if role == "reference" else text)
        if not (text.strip() and tokens):
            raise UsageError(f"The {role} is empty. Give it at least a few words.")
        return tokens

    def _context(self, text: str, new_tokens: int) -> list[int]:
        tokens, positions = self._tokens(text, "context"), self.decoder.shape.positions - len(self.lead)
        if len(tokens) + new_tokens > positions:
            raise UsageError(
                f"The context has {len(tokens)} tokens and {new_tokens} more are asked for, but the model holds "
                f"{positions} in all. Shorten the context, or lower --max-new-tokens."
            )
        return tokens

    def _style(self, reference: Reference) -> _Style:
        if isinstance(reference, StyleCode):
            if reference.model != self.fingerprint or self.generator is None:
                raise UsageError("The style code was made by another model. Encode its reference with this one.")
            return reference
        if self.generator and self.generator.by_label:
            raise UsageError(f"This model reads no reference. Give --style one of: {', '.join(self.generator.styles)}.")
        texts = [] if reference is None else list(reference) if isinstance(reference, list | tuple) else [reference]
        if not texts and self.generator is not None:
            raise UsageError("There is no reference. Give an example of the style, as in --reference example.txt.")
        return [tuple(self._tokens(text, "reference")) for text in texts]

    def _steering(self, styles: Sequence[_Style], known: _KnownCodes) -> Steering:
        return UNSTEERED if self.generator is None else self._steer(self._codes(styles, known))

    @torch.no_grad()
    def _steer(self, codes: Tensor) -> Steering:
        assert self.generator
        return self.generator.injection(codes.to(self.decoder.trunk.position_embedding.dtype), self.generator.lexicon)

    @torch.no_grad()
    def _codes(self, styles: Sequence[_Style], known: _KnownCodes) -> Tensor:
        """`known` keeps each reference's code, so that a reference shared by many requests is encoded once."""
        assert self.generator
        references = [each for style in styles if isinstance(style, list) for each in style if each not in known]
        windows = {reference: reference_windows(reference, self.window) for reference in references}
        pending = [window for own in windows.values() for window in own]
        encoded: list[Tensor] = []
        for start in range(0, len(pending), _ENCODED_AT_ONCE):
            encoded += self.generator.encode(*Packing.pack(pending[start : start + _ENCODED_AT_ONCE], self.device))
        in_order = iter(encoded)
        for reference, own in windows.items():
            known[reference] = pool_codes(torch.stack([next(in_order) for _ in own]), own)
            if lexicon := self.generator.lexicon:
                known[reference] = torch.cat([known[reference], lexicon.resemblance(reference)])
        return torch.stack(
            [
                style.vector.to(self.device)
                if isinstance(style, StyleCode)
                else torch.stack([known[reference] for reference in style]).mean(0)
                for style in styles
            ]
        )
