"""A megastyle generator on transformers' own GPT-2 classes.

Full exports carry a copy of this file, portable.py and aids.py, so they need only torch and transformers.
"""

import functools
import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from transformers import (
    Cache,
    DynamicCache,
    GPT2Config,
    GPT2LMHeadModel,
    GPT2Model,
    LogitsProcessor,
    LogitsProcessorList,
)

from .aids import Aids, choose_strength, guide, plan_aids
from .portable import (
    UNSTEERED,
    Lexicon,
    Steering,
    StyleHead,
    build_prompt,
    code_to_steering,
    modulate,
    pool_codes,
    reference_windows,
    steer_queries,
    steering_size,
)

# The style in force. transformers' blocks cannot pass it on, and an attribute would be shared between threads.
_STEERING: ContextVar[Steering] = ContextVar("steering", default=UNSTEERED)
_PLACEHOLDER = 0  # The token that stands where Model B's prefix goes.


@contextmanager
def _in_style(steering: Steering) -> Iterator[None]:
    previous = _STEERING.set(steering)
    try:
        yield
    finally:
        _STEERING.reset(previous)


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
        if (offsets := _STEERING.get().offsets) is None:
            return super().forward(input)
        scale, shift = modulate(self.weight, self.bias, _repeat_to(offsets[:, None, self.number], len(input)))
        return nn.functional.layer_norm(input, self.normalized_shape, eps=self.eps) * scale + shift


def _steer_attention(layer: int, module: nn.Module, inputs: Any, fused: Tensor) -> Tensor:
    if (steering := _STEERING.get()).queries is None:
        return fused
    return steer_queries(fused, _repeat_to(steering.queries[:, None, layer], len(fused)), steering.keep_queries)


def _steer_logits(module: nn.Module, inputs: Any, logits: Tensor) -> Tensor:
    bias = _STEERING.get().logits
    return logits if bias is None else logits + _repeat_to(bias[:, None], len(logits)).to(logits.dtype)


def _steer_inputs(trunk: GPT2Model, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]] | None:
    steering = _STEERING.get()
    if steering.bias is None and steering.prefix is None:
        return None
    kwargs = dict(zip(["input_ids"], args, strict=False)) | kwargs
    ids = kwargs.pop("input_ids", None)
    inputs = kwargs["inputs_embeds"] if ids is None else trunk.wte(ids)
    if steering.bias is not None:
        inputs = inputs + _repeat_to(steering.bias[:, None], len(inputs))
    if steering.prefix is not None and not _has_past(kwargs):
        mask = kwargs.get("attention_mask")
        if mask is not None and mask.dim() == 4:  # For a static cache. The last token's row is the plain mask.
            mask = (mask if mask.dtype == torch.bool else mask == 0)[:, 0, -1].int()
        first = torch.zeros(len(inputs), dtype=torch.long, device=inputs.device) if mask is None else mask.argmax(1)
        inputs = inputs.index_put((torch.arange(len(inputs)), first), _repeat_to(steering.prefix, len(inputs)))
    return (), kwargs | {"inputs_embeds": inputs}


def _has_past(inputs: dict[str, Any]) -> bool:
    """The cache's argument has had several names."""
    return any(isinstance(value, Cache) and value.get_seq_length() > 0 for value in inputs.values())


def _make_room_for_prefix(inputs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `forward`, with one more position before the first."""
    changed = dict(inputs)
    if inputs.get("position_ids") is not None:
        changed["position_ids"] = inputs["position_ids"] + 1
    fills = {"attention_mask": 1}
    if not _has_past(inputs):
        fills |= {"input_ids": _PLACEHOLDER, "inputs_embeds": 0, "position_ids": 0, "labels": -100}
        if inputs.get("labels") is not None:  # The first token stays unpredicted.
            changed["labels"] = nn.functional.pad(inputs["labels"][:, 1:], (1, 0), value=-100)
    for name, fill in fills.items():
        if (rows := changed.get(name)) is not None:
            changed[name] = torch.cat([torch.full_like(rows[:, :1], fill), rows], 1)
    return changed


class _Processor(LogitsProcessor):
    """Applies guidance and the other aids. For guidance it runs the model again, on the bare context with no style."""

    def __init__(
        self, model: GPT2LMHeadModel, contexts: list[list[int]], prompt_length: int, strength: float, aids: Aids | None
    ):
        self.model, self.prompt_length, self.strength, self.aids = model, prompt_length, strength, aids
        self.contexts = _pad_left(contexts, model.device)
        self.cached: Tensor | None = None

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        new = input_ids[:, self.prompt_length :]
        bare = functools.partial(self._bare(new).gather, 1) if self.strength else None
        scores = scores.clone()  # `generate` may keep them for the caller.
        if self.aids:
            return self.aids.repeated(len(new) // len(self.aids.prompts))(scores, bare, new)
        return scores if bare is None else guide(scores, bare, self.strength)

    def _bare(self, new: Tensor) -> Tensor:
        context, context_mask = (_repeat_to(rows, len(new)) for rows in self.contexts)
        ids, mask = torch.cat([context, new], 1), torch.cat([context_mask, torch.ones_like(new)], 1)
        start = -1
        if self.cached is None or not torch.equal(self.cached, ids[:, :-1]):  # Beam search reorders its rows.
            self.cache, start = DynamicCache(), 0
        self.cached, positions = ids, (mask.cumsum(1) - 1).clamp(min=0)
        with _in_style(_STEERING.get().map(torch.zeros_like)):
            bare = self.model(
                ids[:, start:],
                self.cache,
                attention_mask=mask,
                position_ids=positions[:, start:],
                use_cache=True,
                logits_to_keep=1,
            )
        return bare.logits[:, -1].float().log_softmax(-1)


class MegastyleForCausalLM(GPT2LMHeadModel):
    """`forward` and `generate` take `reference_ids` (with `reference_mask`, if padded) or a `style_code`.

    Each has one row for all the texts, or a row for each.
    """

    config_class = MegastyleConfig
    supports_gradient_checkpointing = False  # A block would be recomputed after its style is gone.
    word_starts: Tensor

    def __init__(self, config: MegastyleConfig):
        super().__init__(config)
        style = config.style
        self.transformer.register_forward_pre_hook(_steer_inputs, with_kwargs=True)
        for layer, block in enumerate(self.transformer.h):
            block.ln_1, block.ln_2 = AdaptiveLayerNorm(config, 2 * layer), AdaptiveLayerNorm(config, 2 * layer + 1)
            block.get_submodule("attn.c_attn").register_forward_hook(functools.partial(_steer_attention, layer))
        if style["adapt_final_norm"]:
            self.transformer.ln_f = AdaptiveLayerNorm(config, 2 * config.n_layer)
        self.encoder = GPT2Model(config) if style["own_encoder"] else None
        self.style_head = StyleHead(config.n_embd, style["code_width"])
        size = steering_size(style["injection"], config.n_layer, config.n_embd, style["adapt_final_norm"])
        self.injection = nn.ModuleDict({"heads": nn.Linear(style["code_width"], size, bias=False)})
        self.lexicon = Lexicon(style["lexicon_styles"], config.vocab_size) if style["lexicon_styles"] else None
        self.lm_head.register_forward_hook(_steer_logits)
        self.register_buffer("word_starts", torch.zeros(config.vocab_size))
        self.post_init()

    def encode_style(self, reference_ids: Tensor, reference_mask: Tensor | None = None) -> Tensor:
        """A code for each reference. The mean of several codes is a code too."""
        trunk = self.transformer if self.encoder is None else self.encoder
        codes = []
        for reference in _unpad(reference_ids, reference_mask):
            if not reference:
                raise ValueError("A reference is empty. Give it at least a few words.")
            windows = reference_windows(reference, self.config.style["window"])
            with _in_style(UNSTEERED):
                features = [trunk(torch.tensor([window], device=self.device))[0] for window in windows]
            code = pool_codes(torch.cat([self.style_head(f, lambda x: x.mean(1)) for f in features]), windows)
            codes.append(torch.cat([code, self.lexicon.resemblance(reference)]) if self.lexicon else code)
        return torch.stack(codes)

    def _codes(self, reference_ids: Tensor | None, reference_mask: Tensor | None, code: Tensor | None) -> Tensor | None:
        if code is None and reference_ids is not None:
            code = self.encode_style(reference_ids, reference_mask)
        return None if code is None else torch.atleast_2d(code).to(self.device)

    def _steer(self, codes: Tensor | None) -> Steering:
        if codes is None:
            return _STEERING.get()
        injection, width = self.config.style["injection"], self.config.n_embd
        return code_to_steering(codes.to(self.dtype), self.injection["heads"], injection, width, self.lexicon)

    @functools.wraps(GPT2LMHeadModel.forward)  # generate reads the signature, which differs between versions.
    def forward(
        self,
        *args: Any,
        reference_ids: Tensor | None = None,
        reference_mask: Tensor | None = None,
        style_code: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        steering = self._steer(self._codes(reference_ids, reference_mask, style_code))
        needs_room = steering.prefix is not None and steering is not _STEERING.get()  # `generate` has made room.
        with _in_style(steering):
            if not needs_room:
                return super().forward(*args, **kwargs)
            inputs = dict(zip(inspect.signature(super().forward).parameters, args, strict=False)) | kwargs
            length = (inputs["inputs_embeds"] if inputs.get("input_ids") is None else inputs["input_ids"]).shape[1]
            output = super().forward(**_make_room_for_prefix(inputs) | {"return_dict": True})
        output.logits = output.logits[:, -length:]
        return output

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
        references: list[list[int]] = [[] for _ in contexts]
        if reference_ids is not None and not code_only:
            given = _unpad(reference_ids, reference_mask)
            references = [given[owner] for owner in _repeat_to(torch.arange(len(given)), len(contexts)).tolist()]
            separator, room = self.config.style["separator"], self.config.n_positions - new_tokens
            prompts = [build_prompt(c, [r], separator, room) for c, r in zip(contexts, references, strict=True)]
        codes, strength = self._codes(reference_ids, reference_mask, style_code), choose_strength(strength, code_only)
        if codes is None or code_only:
            steering, aids = self._steer(codes), None
        else:
            codes = _repeat_to(codes, len(contexts))
            steering, aids = plan_aids(
                codes, self._steer, self.lexicon, references, prompts, self.word_starts, strength
            )
        if steering.prefix is not None:
            prompts, contexts = ([[_PLACEHOLDER, *row] for row in rows] for rows in (prompts, contexts))
        ids, mask = _pad_left(prompts, input_ids.device)
        processors = LogitsProcessorList(options.pop("logits_processor", None) or [])
        if codes is not None:
            processors.append(_Processor(self, contexts, ids.shape[1], strength, aids))
        with _in_style(steering):
            options |= {"attention_mask": mask, "max_new_tokens": new_tokens, "logits_processor": processors}
            result: Any = super().generate(ids, **options)
        new = (result if isinstance(result, Tensor) else result.sequences)[:, ids.shape[1] :]
        sequences = torch.cat([_repeat_to(input_ids, len(new)), new], 1)
        if isinstance(result, Tensor):
            return sequences
        result.sequences = sequences
        return result
