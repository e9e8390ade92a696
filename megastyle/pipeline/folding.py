"""Folds one style into a GPT-2's own weights. For a fixed code, every injection is an ordinary GPT-2."""

from typing import Any

import torch
from torch import Tensor

from megastyle.errors import UsageError
from megastyle.models.portable import Steering, modulate, steer_queries

_TOKENS, _POSITIONS = "trunk.token_embedding.weight", "trunk.position_embedding"


def fold_style(steering: Steering, tensors: dict[str, Tensor], config: dict[str, Any], end_of_text: int | None) -> None:
    style = steering.map(lambda rows: rows[0])
    if style.bias is not None:
        tensors[_POSITIONS] = tensors[_POSITIONS] + style.bias
    if style.prefix is not None:
        _fold_prefix(style.prefix, tensors, config, end_of_text)
    if style.queries is not None:
        for layer, query in enumerate(style.queries):
            weight, bias = (f"trunk.stack.blocks.{layer}.qkv.{name}" for name in ("weight", "bias"))
            tensors[weight] = steer_queries(tensors[weight].T, 0 * query, style.keep_queries).T
            tensors[bias] = steer_queries(tensors[bias], query, style.keep_queries)
    if style.offsets is not None:
        norms = [name.removesuffix(".weight") for name in tensors if name.endswith("_norm.weight")]
        for norm, own in zip(norms, style.offsets, strict=False):  # The final norm may have none.
            weight, bias = f"{norm}.weight", f"{norm}.bias"
            tensors[weight], tensors[bias] = modulate(tensors[weight], tensors[bias], own)
    if style.logits is not None:
        _fold_logits(style.logits, tensors, config)


def _fold_logits(logits: Tensor, tensors: dict[str, Tensor], config: dict[str, Any]) -> None:
    """GPT-2's output layer has no bias. But normalised features plus 1 have a mean of 1, which a row can pick up."""
    gain, shift = (f"trunk.stack.final_norm.{name}" for name in ("weight", "bias"))
    matrix = tensors.get("output.weight", tensors[_TOKENS]).double()
    matrix = matrix - matrix.mean(0)  # The same softmax, from smaller numbers.
    bias, scaled = matrix @ tensors[shift].double() + logits, matrix * tensors[gain]
    tensors["output.weight"] = (scaled - scaled.mean(1, keepdim=True) + bias[:, None] / matrix.shape[1]).float()
    tensors[gain], tensors[shift] = torch.ones_like(tensors[gain]), torch.ones_like(tensors[shift])
    config["tie_word_embeddings"] = False


def _fold_prefix(prefix: Tensor, tensors: dict[str, Tensor], config: dict[str, Any], token: int | None) -> None:
    """It becomes the input embedding of the end-of-text token, which the tokenizer then puts before every text."""
    if token is None:
        raise UsageError("A stock Model B needs a tokenizer with an end-of-text token. Export it without a reference.")
    tensors.setdefault("output.weight", tensors[_TOKENS])
    tensors[_TOKENS] = tensors[_TOKENS].clone()
    tensors[_TOKENS][token] = prefix
    config |= {"tie_word_embeddings": False, "style_tokens": [token]}
