"""Hugging Face's GPT-2 layout, read as ours and written from ours."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from megastyle import hub
from megastyle.checkpoint.tensor_files import TensorFiles
from megastyle.data.tokenizer import TOKENIZER_PATTERNS
from megastyle.errors import UsageError
from megastyle.models.gpt2 import Gpt2, Gpt2Shape
from megastyle.models.transformer import ACTIVATIONS, Execution
from megastyle.parallel.splits import load_tensors

# Our field: their key, and its value where config.json leaves it out.
_CONFIG_KEYS: dict[str, tuple[str, Any]] = {
    "layers": ("n_layer", 12),
    "width": ("n_embd", 768),
    "heads": ("n_head", 12),
    "inner_width": ("n_inner", None),
    "activation": ("activation_function", "gelu_new"),
    "norm_eps": ("layer_norm_epsilon", 1e-5),
    "scale_by_head_width": ("scale_attn_weights", True),
    "scale_by_depth": ("scale_attn_by_inverse_layer_idx", False),
    "vocabulary": ("vocab_size", 50257),
    "positions": ("n_positions", 1024),
    "tied": ("tie_word_embeddings", True),
}
_NAME_PARTS = {
    "trunk.": "transformer.",
    "token_embedding": "wte",
    "position_embedding": "wpe.weight",
    "stack.final_norm": "ln_f",
    "stack.blocks": "h",
    "attention_norm": "ln_1",
    "mlp_norm": "ln_2",
}
# They store these matrices as (inputs, outputs).
_TRANSPOSED = {
    "qkv": "attn.c_attn",
    "attention_output": "attn.c_proj",
    "mlp_input": "mlp.c_fc",
    "mlp_output": "mlp.c_proj",
}


def fetch_model(name: str, *, weights: bool = True) -> Path:
    folder = hub.fetch(name, [*TOKENIZER_PATTERNS, *(["model*.safetensors"] if weights else [])])
    if not (folder / "config.json").is_file():
        if (folder / "corpus.json").is_file():
            raise UsageError(f"{name} is a corpus, not a model. Train on it, and name the run.")
        if (folder / "checkpoint.json").is_file() or (folder.name == "checkpoints" and any(folder.glob("*/step-*"))):
            raise UsageError(f"{name} is a part of a run. Name the run's own folder, which has run.json.")
        raise UsageError(f"{name} has no run.json or config.json. Name a run, an export or a Hugging Face GPT-2.")
    return folder


def read_config(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / "config.json").read_bytes()))
    except (ValueError, TypeError) as error:
        raise UsageError(f"{folder / 'config.json'} is damaged ({error}). Restore it from a copy.") from error


def shape_from_config(config: Mapping[str, Any], name: str) -> Gpt2Shape:
    if config.get("model_type") not in ("gpt2", "megastyle") or config.get("add_cross_attention"):
        raise UsageError(
            f"'{name}' is a {config.get('model_type')} model. Name a GPT-2, such as distilbert/distilgpt2."
        )
    shape = Gpt2Shape(**{field: config.get(key, default) for field, (key, default) in _CONFIG_KEYS.items()})
    if shape.activation not in ACTIVATIONS:
        raise UsageError(f"'{name}' uses the activation {shape.activation}; ours are {', '.join(ACTIVATIONS)}.")
    return shape


def config_from_shape(shape: Gpt2Shape) -> dict[str, Any]:
    return {key: getattr(shape, field) for field, (key, _) in _CONFIG_KEYS.items()}


def _translate(name: str) -> tuple[str, bool]:
    """Their name for one of our tensors, and whether they store it transposed."""
    if name == "output.weight":
        return "lm_head.weight", False
    transposed = name.endswith(tuple(f".{layer}.weight" for layer in _TRANSPOSED))
    for ours, theirs in (_NAME_PARTS | _TRANSPOSED).items():
        name = name.replace(ours, theirs)
    return name, transposed


def to_their_layout(tensors: Iterable[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
    for name, tensor in tensors:
        theirs, transposed = _translate(name)
        yield theirs, tensor.T.contiguous() if transposed else tensor


class TheirWeights:
    """A folder's tensors under the names of our `Gpt2`."""

    def __init__(self, folder: Path):
        self.files = TensorFiles(sorted(folder.glob("model*.safetensors")))
        if not self.files:
            raise UsageError(
                f"{folder} has no model.safetensors, and megastyle never opens pickled weights. "
                "Load the model in transformers and call save_pretrained."
            )

    def get(self, name: str) -> Tensor | None:
        theirs, transposed = _translate(name)
        # A model saved without its output layer has no "transformer.", and a tied matrix is saved under either name.
        spellings = theirs, theirs.removeprefix("transformer."), theirs.replace("transformer.wte", "lm_head")
        tensor = next((self.files[spelling] for spelling in spellings if spelling in self.files), None)
        return tensor.T if tensor is not None and transposed else tensor


def load_gpt2(name: str, shape: Gpt2Shape, execution: Execution) -> Gpt2:
    """A `shape` with fewer layers than the model's takes the first ones."""
    with torch.device("meta"):
        model = Gpt2(shape, execution)
    load_tensors(model, TheirWeights(fetch_model(name)).get)
    return model
