"""A recipe on a corpus: its stages, and the task of each."""

from collections.abc import Callable
from dataclasses import dataclass

from megastyle.checkpoint.run import COMPARATOR, GAN, TEACHER, stages_of
from megastyle.config.settings import Settings
from megastyle.data.corpus import Corpus
from megastyle.models.critics import Comparator
from megastyle.models.gpt2 import Gpt2, Gpt2Shape
from megastyle.models.transformer import Execution
from megastyle.parallel.mesh import Group
from megastyle.tasks.comparator import ComparatorTask
from megastyle.tasks.language_model import LanguageModelTask
from megastyle.tasks.sentences import sentence_task
from megastyle.tasks.style_gan import StyleGanTask
from megastyle.training.task import Task


@dataclass(frozen=True)
class Job:
    settings: Settings
    corpus: Corpus
    shape: Gpt2Shape

    @property
    def stages(self) -> list[str]:
        return stages_of(self.settings)

    def steps(self, stage: str) -> int:
        settings = self.settings
        steps = {TEACHER: settings.teacher.steps, COMPARATOR: settings.comparator.steps, GAN: settings.train.steps}
        return steps[stage]

    def batch_size(self, stage: str) -> int:
        share = self.settings.comparator.batch_share if stage == COMPARATOR else 1
        return max(1, round(self.settings.train.batch_size * share))

    def shared_from(self, stage: str) -> str | None:
        return {TEACHER: self.settings.teacher.run, COMPARATOR: self.settings.comparator.run}.get(stage)

    def execution(self, group: Group) -> Execution:
        return Execution(group, self.settings.model.dropout, self.settings.parallel.activation_checkpointing)

    def task(self, stage: str, group: Group, teacher: Callable[[], Gpt2]) -> Task:
        """With new weights in every network but the teacher."""
        settings, execution = self.settings, self.execution(group)
        if settings.sentences.method:
            return sentence_task(settings, self.shape, self.corpus.tokenizer, execution)
        if stage == TEACHER:
            return LanguageModelTask(teacher(), settings)
        if stage == COMPARATOR:
            return ComparatorTask(teacher(), settings, len(self.corpus.styles))
        comparator = Comparator(self.shape.width, settings.comparator, execution) if COMPARATOR in self.stages else None
        return StyleGanTask(teacher(), comparator, settings, self.corpus)
