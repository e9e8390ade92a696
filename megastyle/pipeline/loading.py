"""Opens a run, an export or a Hugging Face GPT-2 for generation."""

from pathlib import Path

import torch

from megastyle.checkpoint.huggingface import TheirWeights, fetch_model, read_config, shape_from_config
from megastyle.checkpoint.run import GAN, TEACHER, Run, is_run
from megastyle.config.settings import Model, Precision
from megastyle.data.tokenizer import Tokenizer
from megastyle.decoding.style_model import StyleModel
from megastyle.errors import UsageError
from megastyle.files import user_path
from megastyle.hardware import choose_device, compute_dtype
from megastyle.models.generator import Generator
from megastyle.models.gpt2 import Gpt2
from megastyle.models.transformer import Execution
from megastyle.parallel.splits import load_tensors
from megastyle.pipeline.sentences import is_sentence_model

EXPORT_VERSION = 1


def load(source: str | Path, *, precision: Precision = "auto", device: str | torch.device | None = None) -> StyleModel:
    """`source` is a run, an export, or a Hugging Face GPT-2 (a folder or a hub name)."""
    device, folder = choose_device(device), user_path(source)
    dtype = compute_dtype(precision, device)
    if is_sentence_model(folder):
        raise UsageError(f"{source} is a model of sentences. Use `megastyle sentences`, or megastyle.load_sentences.")
    model = _open_run(folder) if is_run(folder) else _open_pretrained(str(source))
    if dtype != torch.float32:
        model.decoder.output.centre()
    parts: list[torch.nn.Module] = [model.decoder]
    if model.generator:
        parts += [model.generator.encoder, model.generator.trained_parts()]
    torch.nn.ModuleList(parts).requires_grad_(False).eval().to(device, dtype)
    return model


def load_teacher(source: str | Path) -> StyleModel:
    run = Run(Path(source))
    return StyleModel(run.load_teacher(run.require(TEACHER), Execution()), run.tokenizer)


def _open_run(folder: Path) -> StyleModel:
    run = Run(folder)
    if not run.settings.train.steps:
        return load_teacher(folder)
    trained = run.require(GAN)
    return StyleModel(run.load_generator(trained), run.tokenizer, run.manifest["window"], trained.fingerprint)


def _open_pretrained(name: str) -> StyleModel:
    folder = fetch_model(name)
    config = read_config(folder)
    shape, weights = shape_from_config(config, name), TheirWeights(folder)
    with torch.device("meta"):
        decoder = Gpt2(shape, Execution())
    if config["model_type"] == "gpt2":
        load_tensors(decoder, weights.get)
        return StyleModel(decoder, Tokenizer.from_pretrained(str(folder)), lead=config.get("style_tokens", ()))
    style = config["style"]
    if style["version"] > EXPORT_VERSION:
        raise UsageError(f"{name} was exported by a newer megastyle. Upgrade it.")
    settings = {key: style[key] for key in ("injection", "code_width", "adapt_final_norm")}
    styles = [""] * style.get("lexicon_styles", 0)  # An export does not name them.
    settings |= {"train_encoder": style["own_encoder"], "train_decoder": False, "lexicon": bool(styles)}
    with torch.device("meta"):
        generator = Generator(decoder, Model(**settings), styles)
    load_tensors(decoder, weights.get)
    load_tensors(generator.trained_parts(), weights.get)
    return StyleModel(generator, Tokenizer(folder), style["window"], style["fingerprint"])
