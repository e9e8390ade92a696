"""From what a user asks for to checked prompts."""

import re
import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from megastyle.config.decoding import Decoding
from megastyle.data.tokenizer import Tokenizer
from megastyle.decoding.loop import Prompt
from megastyle.decoding.style_code import StyleCode
from megastyle.errors import UsageError
from megastyle.files import digest
from megastyle.models.generator import Generator
from megastyle.models.portable import build_prompt, separator_tokens
from megastyle.reading.cleaning import clean_text, tidy

MAX_TEXT_CHARACTERS = 1_000_000
_FILE_NAME = re.compile(r"\S+\.(txt|md|safetensors)", re.IGNORECASE)

Reference = str | Sequence[str] | StyleCode | None
"""The text of an example, several of them, or a code made from them."""
Style = list[tuple[int, ...]] | StyleCode
"""The tokens of each example, or the code."""


@dataclass(frozen=True)
class Request:
    context: str
    reference: Reference = None
    origin: str = ""
    """Where it came from, for error messages."""
    sample: int | None = None
    """Which of a seed's samples it gets. By default, repeats of a request take one after another."""


def as_request(given: Request | tuple[str, Reference]) -> Request:
    if isinstance(given, str):
        raise UsageError("A request is a pair, and generate_many takes a list of them: [(context, reference), ...].")
    return given if isinstance(given, Request) else Request(*given)


@dataclass(frozen=True)
class Ready:
    prompt: Prompt
    style: Style


@dataclass(frozen=True)
class RequestReader:
    tokenizer: Tokenizer
    generator: Generator | None
    fingerprint: str
    lead: list[int]
    positions: int
    """Those that the model has after `lead`."""

    def read(self, requests: Sequence[Request], decoding: Decoding) -> list[Ready]:
        """Checks every request before any work is done."""
        seed = secrets.randbits(63) if decoding.seed is None else decoding.seed
        separator = separator_tokens(self.tokenizer.encode)
        room = self.positions - decoding.max_new_tokens
        repeats: Counter[int] = Counter()
        ready = []
        for request in requests:
            try:
                context = self.context(request.context, decoding.max_new_tokens)
                style = self.style(request.reference)
                if style and decoding.code_only and self.generator is None:
                    raise UsageError("This is a plain GPT-2, which makes no code. Drop --code-only or the reference.")
            except UsageError as error:
                raise UsageError(f"{request.origin}: {error}" if request.origin else str(error)) from None
            references = [] if isinstance(style, StyleCode) else style
            content = int(digest([context, style.vector.tolist() if isinstance(style, StyleCode) else style]), 16)
            repeats[content] += 1
            tokens = build_prompt(context, [] if decoding.code_only else references, separator, room)
            sample = repeats[content] if request.sample is None else request.sample
            ready.append(Ready(Prompt(self.lead + tokens, self.lead + context, [seed, content, sample]), style))
        return ready

    def context(self, text: str, new_tokens: int) -> list[int]:
        tokens = self._tokens(text, "context")
        if len(tokens) + new_tokens > self.positions:
            raise UsageError(
                f"The context has {len(tokens)} tokens and {new_tokens} more are asked for, but the model holds "
                f"{self.positions} in all. Shorten the context, or lower --max-new-tokens."
            )
        return tokens

    def style(self, reference: Reference) -> Style:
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

    def _tokens(self, text: object, role: str) -> list[int]:
        if not isinstance(text, str):
            raise UsageError(f"The {role} must be text, not {type(text).__name__}. Of a file, give its content.")
        if len(text) > MAX_TEXT_CHARACTERS:
            raise UsageError(f"The {role} is longer than {MAX_TEXT_CHARACTERS:,} characters. Give a part of it.")
        if role == "reference" and _FILE_NAME.fullmatch(text):
            raise UsageError(f"The reference '{text}' is a file's name. Give its content, or StyleCode.load of a code.")
        text = clean_text(text, f"The {role}")
        tokens = self.tokenizer.encode(tidy(text) if role == "reference" else text)
        if not (text.strip() and tokens):
            raise UsageError(f"The {role} is empty. Give it at least a few words.")
        return tokens
