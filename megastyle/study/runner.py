"""Carries out a study, or one task of it. Whatever is finished is kept, so the same call resumes."""

import json
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from megastyle.checkpoint.run import is_under_way
from megastyle.config.study import Overrides, Study
from megastyle.data.corpus import Corpus
from megastyle.errors import UsageError
from megastyle.evaluation.style_examination import StyleExamination
from megastyle.evaluation.systems import System
from megastyle.files import replace_file
from megastyle.study.plan import GENERAL, LABEL, PER_STYLE, PROMPT, Plan, Planned
from megastyle.training.stopping import StopRequests

_GRID = "grid.json"


class StudyRunner:
    def __init__(self, study: Study, corpus: Corpus, out: Path, judges_home: Path | None):
        self.study, self.corpus, self.out, self.judges_home = study, corpus, out, judges_home
        self.plan, self.stop = Plan(study, corpus, out), StopRequests()
        self.report: dict[str, Any] | None = None

    def phases(self) -> dict[str, list[Callable[[], object]]]:
        """In order. The tasks of one phase can run side by side."""
        runs = range(len(self.plan.runs({})))
        phases: dict[str, list[Callable[[], object]]] = {
            "shared": [partial(self._train, self.plan.general), lambda: self._examination.scorer],
            "pilots": [partial(self._train, pilot) for pilot in self.plan.pilots()],
            "choice": [self._choose] * bool(self.plan.grid),
            "runs": [partial(self._train_run, number) for number in runs],
            "report": [self._write_report],
        }
        return {name: tasks for name, tasks in phases.items() if tasks}

    def run(self, phase: str | None = None, task: int | None = None) -> None:
        phases = self.phases()
        if phase is not None and phase not in phases:
            raise UsageError(f"This study has no phase '{phase}'. Its phases are: {', '.join(phases)}.")
        if task is not None and (phase is None or task not in range(len(phases[phase]))):
            counts = ", ".join(f"{name} {len(tasks)}" for name, tasks in phases.items())
            raise UsageError(f"--task counts the tasks of a --phase from 0, and the phases have so many: {counts}.")
        if phase:
            self._check_order(phase)
        for name in phases if phase is None else [phase]:
            for work in phases[name] if task is None else [phases[name][task]]:
                work()

    def _check_order(self, phase: str) -> None:
        folders = {"shared": [self.plan.general], "pilots": self.plan.pilots(), "runs": self.plan.runs({})}
        earlier = {"pilots": "shared", "choice": "pilots", "runs": "shared", "report": "runs"}.get(phase)
        if earlier and not all(is_under_way(planned.folder) for planned in folders[earlier]):
            raise UsageError(f"The phase {phase} builds on {earlier}. Run that first, or leave --phase out.")

    @cached_property
    def _examination(self) -> StyleExamination:
        return StyleExamination(self.corpus, self.study.evaluation, self.out / "report", self.judges_home)

    def _train(self, planned: Planned) -> None:
        with self.stop:
            from megastyle.pipeline.stages import train_stages  # DeepSpeed takes seconds to import.

            train_stages(planned.settings, self.corpus, planned.folder, self.stop)

    def _train_run(self, number: int) -> None:
        self._train(self.plan.runs(self._chosen())[number])

    def _choose(self) -> None:
        """Appendix A, on validation texts. Once runs are training with a winner, it stays."""
        if any(is_under_way(self.plan.folder / name) for name in self.study.runs) and (self.out / _GRID).is_file():
            return
        settings = self.study.evaluation.model_copy(update={"split": "validation"})
        examination = StyleExamination(self.corpus, settings, self.plan.folder / "pilots", self.judges_home)
        pilots: list[dict[str, Any]] = [
            {"settings": choice, "frechet": examination.frechet_distance(self._main_row(examination, pilot.folder))}
            for choice, pilot in zip(self.plan.grid, self.plan.pilots(), strict=True)
        ]
        grid = {"chosen": min(pilots, key=lambda pilot: pilot["frechet"])["settings"], "pilots": pilots}
        examination.mesh.on_leader(lambda: replace_file(self.out / _GRID, json.dumps(grid, indent=1) + "\n"))

    def _chosen(self) -> Overrides:
        if not self.plan.grid:
            return {}
        if not (self.out / _GRID).is_file():
            raise UsageError("The grid has no winner yet. Run the phases pilots and choice first.")
        return json.loads((self.out / _GRID).read_bytes())["chosen"]

    @staticmethod
    def _main_row(examination: StyleExamination, folder: Path) -> System:
        return examination.systems.of_source(str(folder), folder.name, curve=False)[0]

    def _write_report(self) -> None:
        examination, folder = self._examination, self.plan.folder
        systems = examination.systems
        rows = [
            row
            for name in self.study.runs
            for row in systems.of_source(str(folder / name), name, curve=name in self.study.curves)
        ]
        specialists = {style: str(planned.folder) for style, planned in self.plan.per_style().items()}
        baselines: dict[str, Callable[[], System]] = {
            GENERAL: lambda: self._main_row(examination, folder / GENERAL),
            LABEL: lambda: self._main_row(examination, folder / LABEL),
            PROMPT: lambda: systems.prompted(str(folder / GENERAL), PROMPT),
            PER_STYLE: lambda: systems.per_style(specialists, PER_STYLE),
        }
        self.report = examination.report(rows + [baselines[name]() for name in self.study.baselines])
