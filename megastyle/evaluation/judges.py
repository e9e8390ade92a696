"""The pretrained GPT-2 and the style classifiers, at the level of texts."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from megastyle.checkpoint.huggingface import load_gpt2
from megastyle.checkpoint.run import CLASSIFIER, Run
from megastyle.config.evaluation import Evaluation
from megastyle.data.tokenizer import Tokenizer
from megastyle.evaluation.judge_training import whole_shape
from megastyle.hardware import compute_dtype
from megastyle.kernels.packing import Packing
from megastyle.models.critics import StyleClassifiers
from megastyle.models.gpt2 import Gpt2, Trunk
from megastyle.models.transformer import Execution
from megastyle.parallel.splits import load_tensors

_TEXTS_AT_ONCE, _LOGIT_ROWS = 32, 512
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
        for start, ids, packing in self._batches(joined):
            lengths = [len(text) for text in texts[start : start + len(packing)]]
            skips = [whole - own - 1 for whole, own in zip(packing.lengths, lengths, strict=True)]
            predicting, _ = packing.spans(range(len(packing)), lengths, skips)
            logits = (self.gpt2.output(rows) for rows in self.gpt2.trunk(ids, packing)[predicting].split(_LOGIT_ROWS))
            targets = ids[predicting + 1].split(_LOGIT_ROWS)
            each = torch.cat([F.cross_entropy(*pair, reduction="none") for pair in zip(logits, targets, strict=True)])
            losses += [float(own.sum()) for own in each.split(lengths)]
        return losses

    def features(self, texts: Sequence[Tokens]) -> list[Tensor]:
        """(tokens, width) for each text, read with no context."""
        batches = self._batches([text[: self.gpt2.shape.positions] for text in texts])
        return [own for _, ids, each in batches for own in self.extractor(ids, each).float().cpu().split(each.lengths)]

    def style_logits(self, texts: Sequence[Tokens]) -> list[list[float]]:
        return [row for _, ids, each in self._batches(texts) for row in self.classifiers(ids, each).tolist()]

    def _batches(self, texts: Sequence[Tokens]) -> Iterator[tuple[int, Tensor, Packing]]:
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            yield start, *Packing.pack(texts[start : start + _TEXTS_AT_ONCE], self.device)
