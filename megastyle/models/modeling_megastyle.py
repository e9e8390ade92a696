"""A megastyle generator on transformers' own GPT-2 classes.

Full exports carry a copy of this file and of portable.py, so they need only torch and transformers.
"""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache, GPT2Config, GPT2LMHeadModel, GPT2Model, LogitsProcessor, LogitsProcessorList

from .portable import (
    StyleHead,
    build_prompt,
    choose_strength,
    code_to_offsets,
    guide,
    modulate,
    pool_codes,
    reference_windows,
)

# The style in force. transformers' blocks cannot pass it on, and an attribute would be shared between threads.
_OFFSETS: ContextVar[Tensor | None] = ContextVar("offsets", default=None)


@contextmanager
def _in_style(offsets: Tensor | None) -> Iterator[None]:
    previous = _OFFSETS.set(offsets)
    try:
        yield
    finally:
        _OFFSETS.reset(previous)


def _unpad(ids: Tensor, mask: Tensor | None) -> list[list[int]]:
    return ids.tolist() if mask is None else [row[kept.bool()].tolist() for row, kept in zip(ids, mask, strict=True)]


def _pad_left(rows: Sequence[Sequence[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    longest = max(map(len, rows))
    ids = [[0] * (longest - len(row)) + list(row) for row in rows]
    mask = [[0] * (longest - len(row)) + [1] * len(row) for row in rows]
    return torch.tensor(ids, device=device), torch.tensor(mask, device=device)


def _repeat_to(rows: Tensor, count: int) -> Tensor:
    """As generate repeats its inputs, for beams and for several samples."""
    if count % len(rows):
        raise ValueError(f"There are {len(rows)} styles for {count} texts. Give one for all, or one for each.")
    return rows.repeat_interleave(count // len(rows), dim=0)


class MegastyleConfig(GPT2Config):
    """GPT-2's settings, and a `style` dictionary for the rest."""

    model_type = "megastyle"


class AdaptiveLayerNorm(nn.LayerNorm):
    def __init__(self, config: GPT2Config, number: int):
        super().__init__(config.n_embd, eps=config.layer_norm_epsilon)
        self.number = number

    def forward(self, input: Tensor) -> Tensor:
        if (offsets := _OFFSETS.get()) is None:
            return super().forward(input)
        scale, shift = modulate(self.weight, self.bias, _repeat_to(offsets[:, None, self.number], len(input)))
        return nn.functional.layer_norm(input, self.normalized_shape, eps=self.eps) * scale + shift


class _Guidance(LogitsProcessor):
    """Runs the model a second time, on the bare context and with no style."""

    def __init__(self, model: GPT2LMHeadModel, contexts: list[list[int]], prompt_length: int, strength: float):
        self.model, self.prompt_length, self.strength = model, prompt_length, strength
        self.contexts = _pad_left(contexts, model.device)
        self.cached: Tensor | None = None

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        context, context_mask = (_repeat_to(rows, len(input_ids)) for rows in self.contexts)
        new = input_ids[:, self.prompt_length :]
        ids, mask = torch.cat([context, new], 1), torch.cat([context_mask, torch.ones_like(new)], 1)
        start = -1
        if self.cached is None or not torch.equal(self.cached, ids[:, :-1]):  # Beam search reorders its rows.
            self.cache, start = DynamicCache(), 0
        self.cached, positions = ids, (mask.cumsum(1) - 1).clamp(min=0)
        with _in_style(None):
            bare = self.model(
                ids[:, start:],
                self.cache,
                attention_mask=mask,
                position_ids=positions[:, start:],
                use_cache=True,
                logits_to_keep=1,
            )
        return guide(scores, bare.logits[:, -1].float().log_softmax(-1), self.strength)


class MegastyleForCausalLM(GPT2LMHeadModel):
    """`forward` and `generate` take `reference_ids` (with `reference_mask`, if padded) or a `style_code`.

    Each has one row for all the texts, or a row for each.
    """

    config_class = MegastyleConfig

    def __init__(self, config: MegastyleConfig):
        super().__init__(config)
        style, norms = config.style, 0
        for block in self.transformer.h:
            block.ln_1, block.ln_2 = AdaptiveLayerNorm(config, norms), AdaptiveLayerNorm(config, norms + 1)
            norms += 2
        if style["adapt_final_norm"]:
            self.transformer.ln_f = AdaptiveLayerNorm(config, norms)
            norms += 1
        self.encoder = GPT2Model(config) if style["own_encoder"] else None
        self.style_head = StyleHead(config.n_embd, style["code_width"])
        heads = nn.Linear(style["code_width"], norms * 2 * config.n_embd, bias=False)
        self.injection = nn.ModuleDict({"heads": heads})
        self.post_init()

    def encode_style(self, reference_ids: Tensor, reference_mask: Tensor | None = None) -> Tensor:
        """A code for each reference. The mean of several codes is a code too."""
        trunk = self.transformer if self.encoder is None else self.encoder
        codes = []
        for reference in _unpad(reference_ids, reference_mask):
            if not reference:
                raise ValueError("A reference is empty. Give it at least a few words.")
            windows = reference_windows(reference, self.config.style["window"])
            with _in_style(None):
                features = [trunk(torch.tensor([window], device=self.device))[0] for window in windows]
            codes.append(pool_codes(torch.cat([self.style_head(f, lambda x: x.mean(1)) for f in features]), windows))
        return torch.stack(codes)

    def _offsets(
        self, reference_ids: Tensor | None, reference_mask: Tensor | None, code: Tensor | None
    ) -> Tensor | None:
        if code is None and reference_ids is not None:
            code = self.encode_style(reference_ids, reference_mask)
        if code is None:
            return _OFFSETS.get()
        code = torch.atleast_2d(code).to(self.device, self.dtype)
        return code_to_offsets(code, self.injection["heads"], self.config.n_embd)

    @functools.wraps(GPT2LMHeadModel.forward)  # generate reads the signature, which differs between versions.
    def forward(
        self,
        *args: Any,
        reference_ids: Tensor | None = None,
        reference_mask: Tensor | None = None,
        style_code: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        with _in_style(self._offsets(reference_ids, reference_mask, style_code)):
            return super().forward(*args, **kwargs)

    @torch.no_grad()
    def generate(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        *,
        reference_ids: Tensor | None = None,
        reference_mask: Tensor | None = None,
        style_code: Tensor | None = None,
        strength: float | None = None,
        code_only: bool = False,
        **options: Any,
    ) -> Any:
        """As `megastyle generate`. The result holds `input_ids` and the new tokens, never the reference."""
        defaults = options.get("generation_config") or self.generation_config
        total = options.pop("max_length", None)
        new_tokens = options.pop("max_new_tokens", None) or (total and total - input_ids.shape[1])
        new_tokens = new_tokens or defaults.max_new_tokens or self.generation_config.max_new_tokens
        prompts = contexts = _unpad(input_ids, attention_mask)
        if reference_ids is not None and not code_only:
            references = _unpad(reference_ids, reference_mask)
            separator, room = self.config.style["separator"], self.config.n_positions - new_tokens
            owners = _repeat_to(torch.arange(len(references)), len(contexts)).tolist()
            prompts = [build_prompt(c, [references[o]], separator, room) for c, o in zip(contexts, owners, strict=True)]
        ids, mask = _pad_left(prompts, input_ids.device)
        offsets = self._offsets(reference_ids, reference_mask, style_code)
        processors = LogitsProcessorList(options.pop("logits_processor", None) or [])
        if offsets is not None and (strength := choose_strength(strength, code_only)):
            processors.append(_Guidance(self, contexts, ids.shape[1], strength))
        with _in_style(offsets):
            options |= {"attention_mask": mask, "max_new_tokens": new_tokens, "logits_processor": processors}
            result: Any = super().generate(ids, **options)
        new = (result if isinstance(result, Tensor) else result.sequences)[:, ids.shape[1] :]
        sequences = torch.cat([_repeat_to(input_ids, len(new)), new], 1)
        if isinstance(result, Tensor):
            return sequences
        result.sequences = sequences
        return result
