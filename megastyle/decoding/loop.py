"""The one decoding loop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from megastyle.config.decoding import Decoding
from megastyle.decoding.cache import KeyValueCache
from megastyle.decoding.sampling import choose_tokens, penalize_repeats
from megastyle.kernels.packing import Packing
from megastyle.models.aids import Aids, choose_strength, guide
from megastyle.models.gpt2 import Gpt2
from megastyle.models.portable import UNSTEERED, Steering


@dataclass(frozen=True)
class Prompt:
    tokens: Sequence[int]
    context: Sequence[int]
    """The end of `tokens`: what is left without the reference."""
    seed: Sequence[int]


@torch.no_grad()
def decode(
    decoder: Gpt2,
    prompts: Sequence[Prompt],
    steering: Steering,
    options: Decoding,
    end_of_text: int | None,
    aids: Aids | None = None,
) -> Iterator[list[int | None]]:
    """Yields each prompt's next token, or None once its text has ended."""
    count, device = len(prompts), decoder.output.weight.device
    sequences = [prompt.tokens for prompt in prompts]
    styled = steering is not UNSTEERED or any(len(prompt.tokens) > len(prompt.context) for prompt in prompts)
    word_bias, steering = steering.logits, replace(steering, logits=None)
    strength = choose_strength(options.strength, options.code_only) * styled
    guided = aids.strengths.nonzero()[:, 0] if aids else torch.arange(count if strength else 0, device=device)
    if len(guided):
        # Guidance compares with the bare context and no code. Both share a pass, and so one reading of the weights.
        sequences += [prompts[row].context for row in guided.tolist()]
        steering = steering.map(lambda rows: torch.cat([rows, torch.zeros_like(rows[guided])]))
    ids, packing = Packing.pack(sequences, device)
    cache = KeyValueCache(packing if steering.prefix is None else packing.prefixed, options.max_new_tokens)
    features = decoder.trunk(ids, packing, steering, cache)[packing.bounds[1:] - 1]
    steering = replace(steering, prefix=None)  # The cache holds it now.

    def bare(tokens: Tensor) -> Tensor:
        found = decoder.output.logits_of(features[count:], tokens[guided])
        return found.new_zeros(tokens.shape).index_copy_(0, guided, found)

    one_each = Packing((1,) * len(sequences), device)
    draws = [np.random.default_rng(prompt.seed).random(options.max_new_tokens) for prompt in prompts]
    uniforms = torch.from_numpy(np.stack(draws, axis=1)).to(device)
    seen = torch.zeros(count, decoder.shape.vocabulary, dtype=torch.bool, device=device)
    context_ids, contexts = Packing.pack([prompt.context for prompt in prompts], device)
    seen[contexts.owners, context_ids] = True
    written = ids.new_empty(count, options.max_new_tokens)
    ended = [False] * count
    for step in range(options.max_new_tokens):
        logits = decoder.output(features[:count])
        if word_bias is not None:
            logits += word_bias
        if step < options.min_new_tokens and end_of_text is not None:
            logits[:, end_of_text] = -torch.inf
        if aids:
            logits = aids(logits, bare if strength else None, written[:, :step])
        elif strength:
            logits = guide(logits, bare, strength)
        if options.repetition_penalty != 1:
            logits = penalize_repeats(logits, seen, options.repetition_penalty)
        written[:, step] = chosen = choose_tokens(logits, uniforms[step], options)
        seen.scatter_(1, chosen[:, None], True)
        tokens = chosen.tolist()
        ended = [was or token == end_of_text for was, token in zip(ended, tokens, strict=True)]
        if all(ended):
            return
        yield [None if done else token for done, token in zip(ended, tokens, strict=True)]
        if step + 1 < options.max_new_tokens:
            cache.advance()
            features = decoder.trunk(torch.cat([chosen, chosen[guided]]), one_each, steering, cache)


def collect(steps: Iterator[list[int | None]], count: int) -> list[list[int]]:
    """Each prompt's new tokens."""
    taken = list(steps)
    return [[token for step in taken if (token := step[row]) is not None] for row in range(count)]
