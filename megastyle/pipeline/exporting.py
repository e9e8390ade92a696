"""Writes a model as a Hugging Face folder, and checks the folder against its source before it appears."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from megastyle import models
from megastyle.checkpoint.huggingface import config_from_shape, read_config, to_their_layout
from megastyle.checkpoint.run import is_run
from megastyle.config.decoding import Decoding
from megastyle.decoding.requests import Reference
from megastyle.decoding.style_model import StyleModel
from megastyle.errors import UsageError
from megastyle.files import new_folder, user_path
from megastyle.models.portable import separator_tokens
from megastyle.parallel.splits import whole_tensors
from megastyle.pipeline.folding import fold_style
from megastyle.pipeline.loading import EXPORT_VERSION, load, load_teacher
from megastyle.pipeline.model_cards import model_card
from megastyle.pipeline.sentences import export_sentences, is_sentence_model

TOLERANCE = 1e-3
_CODE_FILES = ("modeling_megastyle.py", "portable.py", "aids.py")
_PROBE_TEXT = "On the third day, 40 of us went down to the harbour.\nWho was waiting there?"
_PROBE_REFERENCE = "Stir well, and leave it to cool. It keeps for a week! Serve it with bread, or with nothing at all."


def export(
    source: str | Path, out: str | Path, *, reference: Reference = None, style: str | None = None, teacher: bool = False
) -> float:
    """Writes the whole generator; with a `reference` or a `style`, a stock GPT-2; or the run's `teacher`.

    Returns the largest difference between the export's log-probabilities and the source's.
    """
    if teacher and (reference or style):
        raise UsageError("The teacher has no style. Give either --teacher or --reference.")
    source, out = user_path(source), user_path(out)
    if is_sentence_model(source):
        if teacher or reference or style:
            raise UsageError(f"{source} is a model of sentences, with no teacher or style. Give only --out.")
        return export_sentences(source, out)
    with new_folder(out) as folder:
        model = load_teacher(source) if teacher else load(source, precision="fp32", device="cpu")
        if not teacher and model.generator is None:
            remedy = "Add --teacher" if is_run(source) else "Export a run instead"
            raise UsageError(f"{source} is a plain GPT-2, with no style control. {remedy}.")
        reference = model.label(style) if style else reference
        kind = "teacher" if teacher else "stock" if reference else "full"
        if model.generator and model.generator.by_label and not reference:
            raise UsageError(f"{source} has no style encoder to export. Choose one of its styles with --style.")
        tensors = dict(whole_tensors(model.decoder))
        config = config_from_shape(model.decoder.shape) | {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}
        if kind == "stock":
            fold_style(model.steering(reference), tensors, config, model.tokenizer.end_of_text)
        elif kind == "full":
            _add_style_encoder(tensors, config, model, folder)
        save_file(dict(to_their_layout(tensors.items())), folder / "model.safetensors", {"format": "pt"})
        _write_settings(folder, config, model)
        (folder / "README.md").write_text(model_card(kind, model.decoder.shape), encoding="utf-8")
        return _verify(folder, kind, model, reference)


def _add_style_encoder(tensors: dict[str, Tensor], config: dict[str, Any], model: StyleModel, folder: Path) -> None:
    generator = model.generator
    assert generator
    own_encoder = generator.encoder is not generator.decoder.trunk
    parts = {name: part for name, part in generator.trained_parts().items() if name != "decoder"}
    tensors.update(whole_tensors(torch.nn.ModuleDict(parts | ({"encoder": generator.encoder} if own_encoder else {}))))
    tensors["word_starts"] = model.word_starts.float()
    config["model_type"], config["architectures"] = "megastyle", ["MegastyleForCausalLM"]
    config["auto_map"] = {
        "AutoConfig": "modeling_megastyle.MegastyleConfig",
        "AutoModelForCausalLM": "modeling_megastyle.MegastyleForCausalLM",
    }
    config["style"] = {
        "version": EXPORT_VERSION,
        "fingerprint": model.fingerprint,
        "injection": generator.settings.injection,
        "code_width": generator.settings.code_width,
        "adapt_final_norm": generator.settings.adapt_final_norm,
        "own_encoder": own_encoder,
        "lexicon_styles": len(generator.styles) if generator.lexicon else 0,
        "window": model.window,
        "separator": separator_tokens(model.tokenizer.encode),
    }
    for name in _CODE_FILES:
        shutil.copyfile(Path(models.__file__).with_name(name), folder / name)


def _write_settings(folder: Path, config: dict[str, Any], model: StyleModel) -> None:
    end, defaults = model.tokenizer.end_of_text, Decoding()
    special = {"bos_token_id": end, "eos_token_id": end, "pad_token_id": end}
    sampling = {name: getattr(defaults, name) for name in ("max_new_tokens", "temperature", "top_k")}
    model.tokenizer.save(folder, lead=config.get("style_tokens", ()))
    tokenizer = json.loads((folder / "tokenizer_config.json").read_bytes())
    files = {
        "config.json": config | special | {"dtype": "float32"},
        "generation_config.json": sampling | special | {"do_sample": True},
        "tokenizer_config.json": tokenizer
        | {
            "pad_token": tokenizer.get("pad_token") or tokenizer.get("eos_token"),
            "padding_side": "left",
            "model_max_length": model.decoder.shape.positions,
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


@torch.no_grad()
def _verify(folder: Path, kind: str, model: StyleModel, reference: Reference) -> float:
    from transformers import AutoTokenizer, GPT2LMHeadModel
    from transformers.utils import logging

    from megastyle.models.modeling_megastyle import MegastyleForCausalLM

    logging.disable_progress_bar()
    tokenizer, style = model.tokenizer, {}
    text = tokenizer.decode(tokenizer.encode(_PROBE_TEXT)[: model.decoder.shape.positions // 2])
    if kind == "full":
        reference, style = _PROBE_REFERENCE, {"reference_ids": torch.tensor([tokenizer.encode(_PROBE_REFERENCE)])}
    exported = (MegastyleForCausalLM if kind == "full" else GPT2LMHeadModel).from_pretrained(folder)
    ids = tokenizer.encode(text)
    led = AutoTokenizer.from_pretrained(folder).encode(text) if "style_tokens" in read_config(folder) else ids
    theirs = exported(torch.tensor([led]), **style).logits[0, -len(ids) :].log_softmax(-1)
    difference = float((theirs - model.log_probabilities(text, reference)).abs().max())
    if not difference <= TOLERANCE:
        raise UsageError(
            f"The export's log-probabilities differ from the source's by {difference:.2g}, above {TOLERANCE}, "
            "so nothing was written. Please report this, with your version of transformers."
        )
    return difference
