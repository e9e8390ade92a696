"""One evaluation of style: its cases, its judges, and the results that it keeps so as to resume."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from megastyle.config.evaluation import Evaluation
from megastyle.data.corpus import Corpus
from megastyle.data.tokenizer import Tokenizer
from megastyle.evaluation.cases import draw_cases, draw_other_real_texts
from megastyle.evaluation.judge_training import ensure_judge
from megastyle.evaluation.judges import Judges
from megastyle.evaluation.kept_results import keep
from megastyle.evaluation.report import REAL, claim_folder, write_report
from megastyle.evaluation.scoring import Scorer
from megastyle.evaluation.systems import System, Systems, other_corpus_warning
from megastyle.hardware import keep_freed_memory
from megastyle.parallel.launcher import detect_launch
from megastyle.parallel.mesh import join_mesh
from megastyle.terminal import console, printable
from megastyle.training.logs import training_curves

_METHOD = 3  # Raise it when decoding or a metric changes, so that kept results are worked out again.


class StyleExamination:
    def __init__(self, corpus: Corpus, settings: Evaluation, out: Path, judges_home: Path | None):
        self.corpus, self.settings, self.out, self.judges_home = corpus, settings, out, judges_home
        self.mesh = join_mesh(detect_launch(), 1)
        self.cases = draw_cases(corpus, settings)
        self.tokenizer = Tokenizer.from_pretrained(settings.judge.model)
        self.systems = Systems(settings, self.cases, self.tokenizer, self.mesh)
        keep_freed_memory()

    @cached_property
    def scorer(self) -> Scorer:
        """Trains the judges, if this corpus has none yet."""
        run = ensure_judge(self.corpus, self.tokenizer, self.settings, self.judges_home, self.mesh)
        return Scorer(
            Judges(run, self.tokenizer, self.settings, self.mesh.device), self.cases, self.settings.seed, self.mesh
        )

    def frechet_distance(self, system: System) -> float:
        return self._kept(
            self.out,
            ["frechet", system.identity, self.settings.temperature],
            lambda: self.scorer.frechet_distance(self._texts(system)),
        )

    def report(self, systems: Sequence[System]) -> dict[str, Any]:
        self.mesh.on_leader(lambda: claim_folder(self.out, self.cases))
        scorer, rows = self.scorer, []
        real = self._kept(scorer.judges.folder, "real", self._examine_real_text)
        for system in systems:
            if self.mesh.leads:
                console.print(printable(f"Evaluating {system.name} on {len(self.cases):,} requests."))
            found = self._kept(self.out, [system.identity, self.settings.temperature], partial(self._examine, system))
            rows.append({"name": system.name, **system.facts, **found, "training": training_curves(system.run)})
            rows[-1]["warning"] = other_corpus_warning(system.run, self.corpus)
        report = {
            "settings": self.settings.model_dump(mode="json"),
            "styles": scorer.judges.styles,
            "classifier_accuracy": real["accuracy"],
            "bounds": real["bounds"],
            "real": {"name": REAL, "scores": real["scores"], "confusion": real["confusion"]},
            "systems": rows,
            "cases": [asdict(case) for case in self.cases],
        }
        self.mesh.on_leader(lambda: write_report(self.out, report))
        return report

    def _texts(self, system: System) -> list[str]:
        return self.mesh.divide(system.write, self.cases)

    def _examine_real_text(self) -> dict[str, Any]:
        others = draw_other_real_texts(self.corpus, self.settings, self.cases)
        return self.scorer.score_real_text(others) | {"bounds": self.scorer.bounds()}

    def _examine(self, system: System) -> dict[str, Any]:
        texts = self._texts(system)
        found = self.scorer.score(texts)
        judges = self.scorer.judges
        judged = [judges.tokenizer.decode(judges.read(text)) for text in texts]
        return {"scores": found["scores"], "confusion": found["confusion"], "texts": judged}

    def _kept(self, folder: Path, identity: Any, compute: Callable[[], Any]) -> Any:
        circumstances = [asdict(case) for case in self.cases], self.settings.seed, self.scorer.judges.fingerprint
        return keep(folder, [_METHOD, identity, circumstances], torch.no_grad()(compute), self.mesh)
