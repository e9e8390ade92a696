"""How a reference becomes a style code, what a code does to the decoder, and the prompt.

Hugging Face exports carry a copy of this file, so it imports nothing but torch.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

PROMPT_REFERENCE_TOKENS = 128
_PSEUDO_COUNT = 0.1
_STRAY_WORDS = 0.02  # The share of a text that may come from any style, so that no one word rules a style out.
_CORRELATED_WORDS = 4  # A text's words are not independent evidence; about this many count as one.
_STRANGE, _FAMILIAR = 0.017, 0.05  # A token's mean evidence for the likeliest style, as a share of the most possible.
_LEXICON_WEIGHT, _LEXICON_FLOOR = 0.8, 0.2  # Words that a style avoids stay possible.
_ECHO_WEIGHT, _ECHO_SHARE, _LOUDEST_ECHO = 0.45, 0.05, 3.0


class Standardize(nn.Module):
    """A fixed shift and scale. A few of GPT-2's features are a hundred times the rest, which stalls new layers."""

    mean: Tensor
    std: Tensor

    def __init__(self, width: int):
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))

    def fit(self, features: Tensor) -> None:
        std, self.mean = torch.std_mean(features.float(), dim=0)
        self.std = std.clamp(min=1e-3)

    def forward(self, features: Tensor) -> Tensor:
        return ((features - self.mean) / self.std).to(features.dtype)


class StyleHead(nn.Module):
    """The paper's three position-wise layers, then a mean over tokens."""

    def __init__(self, width: int, code_width: int):
        super().__init__()
        self.standardize = Standardize(width)
        self.hidden = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width), nn.GELU())
        self.output = nn.Linear(width, code_width)

    def forward(self, features: Tensor, mean: Callable[[Tensor], Tensor]) -> Tensor:
        # The last layer is affine, so it can follow the mean and run once for each text.
        return self.output(mean(self.hidden(self.standardize(features))))


class Lexicon(nn.Module):
    """How much likelier each token is in each training style than in all of them. It is counted, not trained.

    Counting takes seconds and meets every rare word. Gradient steps in the same time meet almost none.
    """

    ratios: Tensor
    frequencies: Tensor

    def __init__(self, styles: int, vocabulary: int):
        super().__init__()
        self.register_buffer("ratios", torch.ones(styles, vocabulary))
        self.register_buffer("frequencies", torch.ones(vocabulary))

    def fit(self, counts: Tensor) -> None:
        """From (styles, vocabulary). A token that the corpus lacks has a ratio of 1, and so has a style."""
        totals = counts.sum(1, keepdim=True)
        self.frequencies = (counts / totals.clamp(min=1)).sum(0) / totals.count_nonzero()
        self.ratios = (counts + _PSEUDO_COUNT) / (self.frequencies * totals + _PSEUDO_COUNT)

    def resemblance(self, reference: Sequence[int]) -> Tensor:
        """A share for each style, by naive Bayes. They sum to less than 1 as far as the reference is like none."""
        ratios = self.ratios[:, sorted(set(reference))].float()
        evidence = (ratios * (1 - _STRAY_WORDS) + _STRAY_WORDS).log()
        likeness = evidence.mean(1).max() / math.log(len(ratios))
        familiarity = ((likeness - _STRANGE) / (_FAMILIAR - _STRANGE)).clamp(0, 1)
        return familiarity * (evidence.sum(1) / _CORRELATED_WORDS).softmax(0)

    def echo(self, reference: Sequence[int]) -> Tensor:
        """A bias toward those of a reference's own tokens that are rare in the corpus."""
        tokens = torch.tensor(reference, dtype=torch.long, device=self.ratios.device)
        own = tokens.bincount(minlength=len(self.frequencies)) / max(1, len(reference))
        return _ECHO_WEIGHT * (_ECHO_SHARE * own / (self.frequencies.float() + 1e-6)).log1p().clamp(max=_LOUDEST_ECHO)

    def forward(self, shares: Tensor) -> Tensor:
        """(texts, styles) to a bias for each token's logit."""
        ratios = 1 + shares.float() @ (self.ratios.float() - 1)
        return _LEXICON_WEIGHT * (ratios.clamp(min=0) * (1 - _LEXICON_FLOOR) + _LEXICON_FLOOR).log()


def reference_windows(reference: Sequence[int], window: int) -> list[Sequence[int]]:
    """Even pieces no longer than the paragraphs that the encoder was trained on."""
    count = -(-len(reference) // window)
    return [reference[len(reference) * i // count : len(reference) * (i + 1) // count] for i in range(count)]


def pool_codes(codes: Tensor, windows: Sequence[Sequence[int]]) -> Tensor:
    """The mean over all of a reference's tokens, from the codes of its windows."""
    lengths = torch.tensor([len(window) for window in windows], dtype=torch.float32, device=codes.device)
    return lengths @ codes.float() / lengths.sum()


@dataclass(frozen=True)
class Steering:
    """What style codes do to a decoder (section 4.3). Each tensor has a row for each text."""

    bias: Tensor | None = None
    """Model A: (width), added to every input."""
    prefix: Tensor | None = None
    """Model B: (width), a token before the first."""
    queries: Tensor | None = None
    """Model C: (layers, width)."""
    keep_queries: bool = True
    """Whether `queries` are added to the tokens' own, or take their place."""
    offsets: Tensor | None = None
    """Model D: (norms, 2, width), for the norms in order. Those past its end stay plain."""
    logits: Tensor | None = None
    """From the lexicon: (vocabulary), added to every prediction."""
    memory: Tensor | None = None
    """For a decoder of sentences: (steps, width), which every token reads."""
    kept_heads: Tensor | None = None
    """Head dropout: (layers, 2, heads), a factor for each head of self-attention and of attention to the memory."""

    def map(self, change: Callable[[Tensor], Tensor]) -> "Steering":
        fields: dict[str, Any] = {name: change(value) for name, value in vars(self).items() if torch.is_tensor(value)}
        return replace(self, **fields)


UNSTEERED = Steering()


def steering_size(injection: str, layers: int, width: int, adapt_final_norm: bool) -> int:
    """How many numbers an injection makes of a code."""
    return width * {"A": 1, "B": 1, "C": layers, "C+": layers, "D": 2 * (2 * layers + adapt_final_norm)}[injection]


def code_to_steering(
    code: Tensor, project: Callable[[Tensor], Tensor], injection: str, width: int, lexicon: Lexicon | None = None
) -> Steering:
    """With a lexicon, a code ends with its shares. `project` has no bias, so a zero code is no style."""
    if lexicon is not None:
        learned, shares = code.tensor_split([-len(lexicon.ratios)], dim=-1)
        return replace(code_to_steering(learned, project, injection, width), logits=lexicon(shares))
    values = project(code * code.shape[-1] ** -0.5)
    if injection == "A":
        return Steering(bias=values)
    if injection == "B":
        return Steering(prefix=values)
    if injection == "D":
        return Steering(offsets=values.unflatten(-1, (-1, 2, width)))
    return Steering(queries=values.unflatten(-1, (-1, width)), keep_queries=injection == "C+")


def steer_queries(fused: Tensor, queries: Tensor, keep: bool) -> Tensor:
    """`fused` holds queries, keys and values along its last dimension."""
    own, rest = fused.tensor_split([queries.shape[-1]], dim=-1)
    return torch.cat([own + queries if keep else queries.expand_as(own), rest], dim=-1)


def modulate(weight: Tensor, bias: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Equation 8's scale and shift. Both move in units of the norm's own gain, which differs widely by channel."""
    scale_offset, shift_offset = offsets.unbind(-2)
    return torch.addcmul(weight, weight, scale_offset), torch.addcmul(bias, weight, shift_offset)


def separator_tokens(encode: Callable[[str], list[int]]) -> list[int]:
    """A blank line. GPT-2 has one token for it, but in running text only ever saw it as two."""
    return 2 * encode("\n")


def build_prompt(
    context: Sequence[int], references: Sequence[Sequence[int]], separator: Sequence[int], room: int
) -> list[int]:
    """The context, after as much of the start of each reference as fits in `room` tokens."""
    budget = min(PROMPT_REFERENCE_TOKENS, room - len(context))
    shown = references[: max(1, budget // 32)]  # Shorter excerpts would show little of a style.
    prompt: list[int] = []
    for reference in shown:
        if excerpt := reference[: max(0, budget // len(shown) - len(separator))]:
            prompt += [*excerpt, *separator]
    return [*prompt, *context]
