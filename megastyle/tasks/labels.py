"""An addition to the paper: naming the style from a vector. It teaches in far fewer steps than pairs do."""

import torch.nn.functional as F
from torch import Tensor, nn

from megastyle.data.sampler import Batch
from megastyle.training.task import Losses, Sum


class LabelLoss(nn.Module):
    def __init__(self, width: int, styles: int, weight: float):
        super().__init__()
        self.loss_weight = weight
        self.head = nn.Linear(width, styles) if weight else None

    def forward(self, vectors: Tensor, batch: Batch) -> Losses:
        if self.head is None:
            return Losses([], {})
        logits, styles = self.head(vectors[: batch.rows]).float(), batch.styles()[: batch.rows]
        loss = F.cross_entropy(logits, styles, reduction="sum")
        named = (logits.argmax(1) == styles).sum()
        report = {"loss/label": Sum(loss, "rows"), "label_accuracy": Sum(named, "rows")}
        return Losses([Sum(self.loss_weight * loss, "rows")], report)
