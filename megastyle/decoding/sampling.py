"""From logits to the next token."""

import torch
from torch import Tensor

from megastyle.config.decoding import Decoding


def penalize_repeats(logits: Tensor, seen: Tensor, penalty: float) -> Tensor:
    """On log-probabilities: the usual rule on raw logits depends on their offset, which is arbitrary."""
    log_probabilities = logits.log_softmax(-1)
    return torch.where(seen, log_probabilities * penalty, log_probabilities)


def choose_tokens(logits: Tensor, uniforms: Tensor, options: Decoding) -> Tensor:
    """Inverts each row's distribution at its own random number, so that rows do not affect one another."""
    if options.temperature == 0:
        return logits.argmax(-1)
    if options.top_k or options.top_p < 1:
        best, tokens = logits.topk(min(options.top_k or logits.shape[-1], logits.shape[-1]))
    else:  # Nothing is cut off, so nothing need be sorted.
        best, tokens = logits, torch.arange(logits.shape[-1], device=logits.device).expand_as(logits)
    probabilities = ((best.double() - best.amax(-1, keepdim=True)) / options.temperature).softmax(-1)
    if options.top_p < 1:
        probabilities *= probabilities.cumsum(-1) - probabilities < options.top_p
    cumulative = probabilities.cumsum(-1)
    places = torch.searchsorted(cumulative, uniforms[:, None] * cumulative[:, -1:])
    return tokens.gather(-1, places.clamp(max=tokens.shape[1] - 1))[:, 0]  # A diverged model's NaN lands past the end.
