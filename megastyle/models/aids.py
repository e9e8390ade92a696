"""What default decoding adds to the style code: guidance, the reference's own words, and a check on repeats.

Hugging Face exports carry a copy of this file, so it imports nothing but torch and portable.py.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .portable import Lexicon, Steering

DEFAULT_STRENGTH = 0.6
GUIDED_CANDIDATES = 200
_LEAST_WORD_BIAS = 0.75
_BANNED_RUN = 4
_FADING, _REUSE_PENALTY = 0.5, 0.3
_STUTTER_TOKENS, _STUTTER_PENALTY = 2, 2.0
_SHARPENING = 1.45  # With loops ruled out, likelier tokens are a gain.


def choose_strength(strength: float | None, code_only: bool) -> float:
    if strength is not None:
        return strength
    return 0.0 if code_only else DEFAULT_STRENGTH


Bare = Callable[[Tensor], Tensor]
"""From some tokens for each text, to their logits with no style."""


def guide(styled: Tensor, bare: Bare, strength: Tensor | float) -> Tensor:
    """Pushes the logits away from those with no style, among the likeliest tokens only, so that text stays fluent."""
    best, tokens = styled.topk(min(GUIDED_CANDIDATES, styled.shape[-1]), sorted=False)
    pushed = best + strength * (best - bare(tokens))
    return styled.fill_(-torch.inf).scatter_(-1, tokens, torch.where(best.isfinite(), pushed, best))


@dataclass(frozen=True)
class Aids:
    """For a batch of texts. Each tensor but `word_starts` has a row for each."""

    strengths: Tensor
    prompts: Tensor
    """Padded on the left with -1."""
    word_bias: Tensor | None
    word_starts: Tensor

    def repeated(self, times: int) -> "Aids":
        """For beams, or several samples of each text."""
        if times == 1:
            return self
        strengths, prompts = self.strengths.repeat_interleave(times, 0), self.prompts.repeat_interleave(times, 0)
        bias = None if self.word_bias is None else self.word_bias.repeat_interleave(times, 0)
        return Aids(strengths, prompts, bias, self.word_starts)

    def __call__(self, styled: Tensor, bare: Bare | None, written: Tensor) -> Tensor:
        """Turns `styled`, in place, into the logits to sample from after the tokens `written` so far."""
        styled = self._ban_repeats(self._discourage_reuse(styled, written), written)
        return (styled if bare is None else guide(styled, bare, self.strengths)).mul_(_SHARPENING)

    def _discourage_reuse(self, logits: Tensor, written: Tensor) -> Tensor:
        """A favoured word loses its favour as it is used. Otherwise the text would become a list of such words."""
        uses = torch.empty_like(logits).scatter_(1, written, 0).scatter_add_(1, written, logits.new_ones(written.shape))
        uses = uses.gather(1, written)
        penalty = _REUSE_PENALTY * uses
        if self.word_bias is not None:
            penalty += self.word_bias.gather(1, written).clamp(min=0) * (1 - _FADING**uses)
        logits.scatter_(1, written, logits.gather(1, written) - penalty)
        latest = written[:, -_STUTTER_TOKENS:]
        return logits.scatter_add_(1, latest, -_STUTTER_PENALTY * self.word_starts[latest].to(logits))

    def _ban_repeats(self, logits: Tensor, written: Tensor) -> Tensor:
        """No new word or stop may complete a run of tokens that has occurred. A ban inside a word would misspell it."""
        history = torch.cat([self.prompts, written], 1)
        if history.shape[1] < _BANNED_RUN:
            return logits
        runs = history.unfold(1, _BANNED_RUN, 1)
        following = runs[..., -1].clamp(min=0)
        banned = (runs[..., :-1] == history[:, None, 1 - _BANNED_RUN :]).all(-1) & self.word_starts[following].bool()
        return logits.scatter_add_(1, following, torch.where(banned, -torch.inf, 0.0).to(logits))


def plan_aids(
    codes: Tensor,
    steer: Callable[[Tensor], Steering],
    lexicon: Lexicon | None,
    references: Sequence[Sequence[int]],
    prompts: Sequence[Sequence[int]],
    word_starts: Tensor,
    strength: float,
) -> tuple[Steering, Aids]:
    """`references` has all the tokens of each text's references, or none where there is only a code."""
    strengths = torch.full((len(codes), 1), float(strength), device=codes.device)
    if lexicon is None:
        steering = steer(codes)
    else:
        learned, shares = codes.tensor_split([-len(lexicon.ratios)], dim=-1)
        familiarity = shares.sum(1, keepdim=True).round(decimals=5).clamp(0, 1)
        # For a style that it never saw, a code pulls toward those that it did. The reference itself serves better.
        has_text = torch.tensor([bool(reference) for reference in references], device=codes.device)[:, None]
        steering = steer(torch.cat([learned * torch.where(has_text, familiarity, 1), shares], 1))
        words = torch.stack([lexicon.echo(reference) for reference in references])
        assert steering.logits is not None
        steering = replace(steering, logits=(words + steering.logits) * (_LEAST_WORD_BIAS + strength))
        strengths *= 1 - familiarity  # Guidance costs more fluency than the lexicon does.
    longest = max(map(len, prompts))
    padded = torch.tensor([[-1] * (longest - len(prompt)) + list(prompt) for prompt in prompts], device=codes.device)
    return steering, Aids(strengths, padded, steering.logits, word_starts)
