"""The style judge of appendix C: a pretrained GPT-2, fine-tuned to accept or reject a passage for each style."""

import torch
import torch.nn.functional as F
from torch import Tensor

from megastyle.config.settings import Optimizer
from megastyle.data.corpus import Corpus
from megastyle.data.sampler import Batch
from megastyle.data.tokenizer import Tokenizer
from megastyle.kernels.packing import Packing
from megastyle.models.critics import StyleClassifiers
from megastyle.models.gpt2 import Gpt2
from megastyle.tasks.costs import Gradients, stack_cost
from megastyle.training.task import Cost, Losses, Notes, Phase, Sum, Task


class ClassifierTask(Task):
    def __init__(self, start: Gpt2, tokenizer: Tokenizer, corpus: Corpus, length: int, optimizer: Optimizer):
        self.shape, self.tokenizer, self.corpus, self.length = start.shape, tokenizer, corpus, length
        self.classifiers = StyleClassifiers(start.trunk, len(corpus.styles))
        self.phases = [Phase("classifier", self.classifiers, optimizer, self.losses)]

    def calibrate(self, batch: Batch) -> None:
        trunk = self.classifiers.trunk.to(batch.tokens.device)  # The trainer has moved only frozen networks so far.
        self.classifiers.standardize.fit(trunk(*self._passages(batch)))

    def losses(self, batch: Batch, notes: Notes) -> Losses:
        logits, styles = self.classifiers(*self._passages(batch)), batch.styles()[: batch.rows]
        # For each classifier, its own style weighs as much as all the others together.
        own = F.one_hot(styles, logits.shape[1]).bool()
        weights = torch.where(own, 0.5, 0.5 / (logits.shape[1] - 1))
        loss = Sum(F.binary_cross_entropy_with_logits(logits, own.float(), weights, reduction="sum"), "rows")
        report = {"loss/classifier": loss, "accuracy": Sum((weights * ((logits > 0) == own)).sum(), "rows")}
        return Losses([loss], report | {"label_accuracy": Sum((logits.argmax(1) == styles).sum(), "rows")})

    def cost(self, batch: Batch) -> Cost:
        return stack_cost(self.shape, self._passages(batch)[1].lengths, Gradients.WEIGHTS, recompute=False)

    def _passages(self, batch: Batch) -> tuple[Tensor, Packing]:
        """In the judge's own tokens. Like a continuation, a passage may begin inside a sentence."""
        passages = []
        for row in batch.paragraphs[: batch.rows]:
            tokens = self.tokenizer.encode(self.corpus.tokenizer.decode(row.tokens.tolist())) or [0]
            start = int(row.luck * max(0, len(tokens) - self.length))
            passages.append(tokens[start : start + self.length])
        return Packing.pack(passages, batch.tokens.device)
