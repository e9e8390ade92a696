"""The teacher H: a GPT-2 trained on the whole corpus, blind to style (appendix B)."""

from megastyle.config.settings import Settings
from megastyle.data.sampler import Batch
from megastyle.models.gpt2 import Gpt2
from megastyle.tasks.costs import Gradients, output_cost, stack_cost
from megastyle.training.task import Cost, Losses, Notes, Phase, Sum, Task


class LanguageModelTask(Task):
    def __init__(self, model: Gpt2, settings: Settings):
        self.model = model
        self.phases = [Phase("teacher", model, settings.teacher.optimizer, self.losses)]

    def losses(self, batch: Batch, notes: Notes) -> Losses:
        features = self.model.trunk(batch.tokens[: batch.own.tokens], batch.own)
        predicting = batch.predicting([0] * batch.rows)
        text = self.model.output(features[predicting], batch.tokens[predicting + 1])
        return Losses([Sum(text.total, "tokens")], {"loss/lm": Sum(text.lm, "tokens")})

    def cost(self, batch: Batch) -> Cost:
        trunk = stack_cost(self.model.shape, batch.own.lengths, Gradients.WEIGHTS, self.model.execution.recompute)
        return trunk + output_cost(self.model.shape, self.counts(batch)["tokens"], Gradients.WEIGHTS)
