"""Opens and exports models of sentences."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from megastyle.checkpoint.run import GAN, Run, is_run, read_settings
from megastyle.checkpoint.tensor_files import TensorFiles
from megastyle.config.settings import Precision, Settings
from megastyle.data.tokenizer import Tokenizer
from megastyle.decoding.sentence_model import SentenceModel
from megastyle.errors import UsageError
from megastyle.files import describe_files, find_damage, new_folder, read_manifest, user_path, write_manifest
from megastyle.hardware import choose_device, compute_dtype
from megastyle.models.autoencoder import Autoencoder
from megastyle.models.gpt2 import Gpt2Shape
from megastyle.models.latent_gan import Prior
from megastyle.models.transformer import Execution
from megastyle.parallel.layers import pack_weights
from megastyle.parallel.splits import load_tensors, whole_tensors

SENTENCES_VERSION = 1
_KIND, _WEIGHTS = "sentences", "model.safetensors"


def is_sentence_model(source: Path) -> bool:
    return bool(Run(source).settings.sentences.method) if is_run(source) else (source / f"{_KIND}.json").is_file()


def load_sentences(
    source: str | Path, *, precision: Precision = "auto", device: str | torch.device | None = None
) -> SentenceModel:
    """`source` is a run of a `salsa-*`, `lstm-*` or `sentence-lm` recipe, or its export."""
    device, folder = choose_device(device), user_path(source)
    model = _build(folder, *_read(folder))
    _networks(model).requires_grad_(False).eval().to(device, compute_dtype(precision, device))
    pack_weights(model.autoencoder.decoder)
    return model


def export_sentences(source: Path, out: Path) -> float:
    """Returns the largest difference between the export's weights and the source's."""
    with new_folder(out) as folder:
        settings, shape, weights, fingerprint = _read(source)
        model = _build(source, settings, shape, weights, fingerprint)
        save_file({name: each.contiguous() for name, each in whole_tensors(_networks(model))}, folder / _WEIGHTS)
        model.tokenizer.save(folder)
        facts = {"settings": settings.model_dump(mode="json", include={"sentences", "discriminator"})}
        facts |= {"gpt2": asdict(shape), "files": describe_files(folder.iterdir())}
        write_manifest(folder, _KIND, SENTENCES_VERSION, {**facts, "fingerprint": fingerprint})
        exported = whole_tensors(_networks(_build(folder, *_read(folder))))
        return max(float((tensor - weights[name]).abs().max()) for name, tensor in exported)


def _read(source: Path) -> tuple[Settings, Gpt2Shape, Mapping[str, Tensor], str]:
    if is_run(source):
        run = Run(source)
        if not run.settings.sentences.method:
            raise UsageError(f"{source} continues texts, and is no model of sentences. Use `megastyle generate`.")
        trained = run.require(GAN)
        return run.settings, run.shape, trained.tensors(), trained.fingerprint
    if not is_sentence_model(source):
        raise UsageError(f"{source} is neither a run nor an export of a model of sentences. Check the path.")
    manifest = read_manifest(source, _KIND, SENTENCES_VERSION)
    if damage := find_damage(source, manifest["files"]):
        raise UsageError(f"The export is damaged: {damage}. Restore it, or export again.")
    weights = TensorFiles([source / _WEIGHTS])
    return read_settings(manifest, source), Gpt2Shape(**manifest["gpt2"]), weights, manifest["fingerprint"]


def _build(
    folder: Path, settings: Settings, shape: Gpt2Shape, weights: Mapping[str, Tensor], fingerprint: str
) -> SentenceModel:
    tokenizer = Tokenizer(folder)
    assert tokenizer.end_of_text is not None
    autoencoder = Autoencoder(settings.sentences, shape, tokenizer.end_of_text, Execution())
    model = SentenceModel(autoencoder, Prior(settings.sentences, settings.discriminator), tokenizer, fingerprint)
    load_tensors(_networks(model), weights.get)
    return model


def _networks(model: SentenceModel) -> nn.Module:
    """Under the names of the phases that train them."""
    return nn.ModuleDict({"autoencoder": model.autoencoder, "generator": model.prior})
