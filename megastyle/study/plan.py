"""The runs of a study, in phases. Those of one phase do not depend on one another."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

from megastyle.checkpoint.run import Run, is_under_way
from megastyle.config.recipes import flatten, load_settings
from megastyle.config.settings import Settings
from megastyle.config.study import Overrides, Study
from megastyle.data.corpus import Corpus
from megastyle.errors import UsageError

GENERAL, LABEL, PROMPT, PER_STYLE = "general", "label", "prompt", "per-style"
_LM_ALONE = {f"generator.{loss}_weight": 0.0 for loss in ("distill", "style", "gan", "label")}


@dataclass(frozen=True)
class Planned:
    folder: Path
    settings: Settings


class Plan:
    def __init__(self, study: Study, corpus: Corpus, out: Path):
        self.study, self.corpus, self.folder = study, corpus, out / "runs"
        self.general = self._plan(GENERAL, {"train.steps": 0})
        self._sharing: Overrides = dict.fromkeys(["teacher.run", "comparator.run"], str(self.general.folder))
        self.grid = [{k: v for choice in row for k, v in flatten(choice)} for row in product(*study.grid) if row]
        if unknown := [name for name in study.curves if name not in study.runs]:
            raise UsageError(f"curves names '{unknown[0]}', which is not among the study's runs. Remove it.")
        if taken := [name for name in study.runs if name in (GENERAL, LABEL, PROMPT, PER_STYLE, "pilots")]:
            raise UsageError(f"A study keeps the name '{taken[0]}' for itself. Rename that run.")
        # Mistakes in settings show now, and not after days of training.
        self.pilots()
        self.runs({})

    def pilots(self) -> list[Planned]:
        brief = self._sharing | {"train.steps": self.study.pilot_steps}
        return [self._plan(f"pilots/{number:02d}", brief | choice) for number, choice in enumerate(self.grid)]

    def runs(self, chosen: Overrides) -> list[Planned]:
        """`chosen` is the grid's winner."""
        own = dict(self.study.runs)
        if LABEL in self.study.baselines:
            own[LABEL] = {"model.injection": "B", "model.code_from": "label", "generator.lm_weight": 1.0} | _LM_ALONE
        shared = [self._plan(name, self._sharing | chosen | dict(flatten(changes))) for name, changes in own.items()]
        return [*shared, *self.per_style().values()]

    def per_style(self) -> dict[str, Planned]:
        """The teacher, trained further on each style. Together they take as many steps as one generator."""
        if PER_STYLE not in self.study.baselines:
            return {}
        base, styles = load_settings(self.study.recipe, self.study.settings), self.corpus.styles
        steps, optimizer = max(1, base.train.steps // len(styles)), base.generator.optimizer.model_dump()
        changes = {
            "model.gpt2": str(self.general.folder),
            "teacher.run": None,
            "teacher.steps": steps,
            "teacher.optimizer": optimizer | {"warmup_steps": min(optimizer["warmup_steps"], steps // 10)},
            "train.steps": 0,
            "train.validation_batches": 1,
            "generator.style_weight": 0.0,
        }
        return {
            style: self._plan(self._per_style_name(number, steps), changes | {"data.styles": [style]})
            for number, style in enumerate(styles)
        }

    def _per_style_name(self, number: int, steps: int) -> str:
        """A style's own name may be any text. A finished teacher cannot go on, so more steps make a new one."""
        name = f"{PER_STYLE}/{number:02d}"
        outgrown = is_under_way(self.folder / name) and Run(self.folder / name).settings.teacher.steps != steps
        return f"{name}-{steps}" if outgrown else name

    def _plan(self, name: str, changes: Overrides) -> Planned:
        if is_under_way(self.folder / name):
            # It has what it needs of the shared run, whose path may be spelled differently now.
            stored = dict(flatten(Run(self.folder / name).settings.model_dump()))
            shared = str(self.folder / GENERAL)
            changes = changes | {key: stored[key] for key, value in changes.items() if value == shared}
        else:
            if changes.get("teacher.run", "") is None and changes.get("comparator.run") == str(self.folder / GENERAL):
                changes = changes | {"comparator.run": None}  # It reads the shared teacher's features.
            _check_sharing(name, changes)
        return Planned(self.folder / name, load_settings(self.study.recipe, self.study.settings | changes))


def _check_sharing(name: str, changes: Overrides) -> None:
    """A stage that is copied would ignore its settings."""
    for link, keys in {"teacher.run": ("teacher.", "model.gpt2"), "comparator.run": ("comparator.",)}.items():
        if changes.get(link) and (ignored := [key for key in changes if key.startswith(keys) and key != link]):
            raise UsageError(
                f"The study's {name} sets {ignored[0]}, but copies that stage from the other runs. Move it to the "
                f"study's `settings`, or add `{link}: null` beside it."
            )
