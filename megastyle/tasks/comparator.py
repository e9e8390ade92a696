"""The comparator C: whether two paragraphs share a style, from the teacher's features (section 4.2)."""

import torch.nn.functional as F
from torch import nn

from megastyle.config.settings import Settings
from megastyle.data.sampler import Batch
from megastyle.models.critics import Comparator
from megastyle.models.gpt2 import Gpt2
from megastyle.tasks.costs import Gradients, critic_cost, stack_cost
from megastyle.tasks.labels import LabelLoss
from megastyle.training.task import Cost, Losses, Notes, Phase, Plateau, Sum, Task


class ComparatorTask(Task):
    def __init__(self, teacher: Gpt2, settings: Settings, styles: int):
        own = settings.comparator
        self.teacher = teacher
        self.comparator = Comparator(teacher.shape.width, own, teacher.execution)
        self.labels = LabelLoss(own.width, styles, own.label_weight)
        network = nn.ModuleDict({"judge": self.comparator, "labels": self.labels})
        self.phases = [Phase("comparator", network, own.optimizer, self.losses)]
        self.frozen = [teacher.trunk]
        self.plateau = Plateau("accuracy", own.patience)

    def calibrate(self, batch: Batch) -> None:
        self.comparator.summarize.standardize.fit(self.teacher.trunk(batch.tokens, batch.packing))

    def losses(self, batch: Batch, notes: Notes) -> Losses:
        summaries = self.comparator.summarize(self.teacher.trunk(batch.tokens, batch.packing), batch.packing)
        # Each row is in one pair of each kind, so the pairs are balanced.
        alike = self.comparator.same_style(summaries[: batch.rows], summaries[batch.same_style])
        unlike = self.comparator.same_style(summaries[: batch.rows], summaries[batch.other_style])
        loss = Sum((F.softplus(-alike) + F.softplus(unlike)).sum() / 2, "rows")
        accuracy = Sum(((alike > 0).sum() + (unlike <= 0).sum()) / 2, "rows")
        return Losses([loss], {"loss/comparator": loss, "accuracy": accuracy}) + self.labels(summaries, batch)

    def cost(self, batch: Batch) -> Cost:
        features = stack_cost(self.teacher.shape, batch.packing.lengths, Gradients.NONE, recompute=False)
        return features + critic_cost(self.comparator.summarize, batch.packing.lengths, Gradients.WEIGHTS)
