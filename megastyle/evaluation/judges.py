"""The pretrained GPT-2 and the style classifiers, at the level of texts."""

from collections.abc import Iterator, Sequence

import torch
from safetensors.torch import save
from torch import Tensor, nn

from megastyle.checkpoint.huggingface import load_gpt2
from megastyle.checkpoint.run import CLASSIFIER, Run
from megastyle.checkpoint.tensor_files import TensorFiles
from megastyle.config.evaluation import Evaluation
from megastyle.data.tokenizer import Tokenizer
from megastyle.evaluation.judge_training import whole_shape
from megastyle.files import digest, replace_file
from megastyle.hardware import compute_dtype
from megastyle.kernels.packing import Packing
from megastyle.kernels.text_loss import Projection, token_losses
from megastyle.models.critics import StyleClassifiers
from megastyle.models.gpt2 import Gpt2, Trunk
from megastyle.models.transformer import Execution
from megastyle.parallel.splits import load_tensors

_TEXTS_AT_ONCE = 32
Tokens = Sequence[int]


class Judges:
    def __init__(self, run: Run, tokenizer: Tokenizer, settings: Evaluation, device: torch.device):
        name, trained = settings.judge.model, run.require(CLASSIFIER)
        self.folder, self.styles, self.device = run.folder, run.manifest["styles"], device
        self.tokenizer = tokenizer
        self.gpt2: Gpt2 = load_gpt2(name, whole_shape(name), Execution())
        self.extractor = load_gpt2(name, run.shape, Execution()).trunk
        with torch.device("meta"):
            self.classifiers = StyleClassifiers(Trunk(run.shape, Execution()), len(self.styles))
        load_tensors(self.classifiers, trained.tensors().get, f"{CLASSIFIER}.")
        dtype = compute_dtype(settings.precision, device)
        if dtype != torch.float32:
            self.gpt2.output.centre()
        nn.ModuleList([self.gpt2, self.extractor, self.classifiers]).requires_grad_(False).eval().to(device, dtype)
        self.fingerprint = [trained.fingerprint, str(dtype)]
        self.new_tokens = min(settings.new_tokens, run.shape.positions - 1)

    def read(self, text: str) -> list[int]:
        """The part of a continuation that is judged."""
        return self.tokenizer.encode(text[: 100 * self.new_tokens])[: self.new_tokens]

    def losses(self, contexts: Sequence[Tokens], texts: Sequence[Tokens]) -> list[float]:
        """GPT-2's loss on each text after its context, summed over the text's tokens."""
        room = self.gpt2.shape.positions
        joined = [[*context, *text][-room:] for context, text in zip(contexts, texts, strict=True)]
        losses = []
        for start, ids, packing in self._batches([tokens[:-1] for tokens in joined]):
            own = texts[start : start + len(packing)]
            targets, judged = Packing.pack(own, self.device)
            skips = [whole - length for whole, length in zip(packing.lengths, judged.lengths, strict=True)]
            features = self.gpt2.trunk(ids, packing)[packing.spans(range(len(own)), judged.lengths, skips)[0]]
            each = token_losses(Projection(features, self.gpt2.output.weight[: self.gpt2.shape.vocabulary]), targets)
            losses += [float(part.sum()) for part in each.split(judged.lengths)]
        return losses

    def features(self, texts: Sequence[Tokens]) -> list[Tensor]:
        """(tokens, width) for each text, read with no context."""
        batches = self._batches([text[: self.gpt2.shape.positions] for text in texts])
        return [own for _, ids, each in batches for own in self.extractor(ids, each).float().cpu().split(each.lengths)]

    def kept_features(self, texts: Sequence[Tokens], pooled: bool = False) -> list[Tensor]:
        """For people's texts, which are the same for every system. `pooled` leaves each text one row, its mean."""
        path = self.folder / "results" / f"{digest([texts, pooled, self.fingerprint])}.safetensors"
        if path.is_file():
            stored = TensorFiles([path])
            return list(stored["features"].split(stored["lengths"].tolist()))
        found = [own.mean(0, keepdim=True) if pooled else own for own in self.features(texts)]
        if found:
            replace_file(path, save({"features": torch.cat(found), "lengths": torch.tensor(list(map(len, found)))}))
        return found

    def style_logits(self, texts: Sequence[Tokens]) -> list[list[float]]:
        return [row for _, ids, each in self._batches(texts) for row in self.classifiers(ids, each).tolist()]

    def _batches(self, texts: Sequence[Tokens]) -> Iterator[tuple[int, Tensor, Packing]]:
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            yield start, *Packing.pack(texts[start : start + _TEXTS_AT_ONCE], self.device)
