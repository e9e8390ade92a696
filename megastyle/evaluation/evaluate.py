"""`evaluate`, as the API and the command call it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from megastyle.config.evaluation import Evaluation, SentenceEvaluation
from megastyle.config.recipes import flatten, validate
from megastyle.data.corpus import Corpus
from megastyle.evaluation.sentence_examination import SentenceExamination
from megastyle.evaluation.style_examination import StyleExamination
from megastyle.evaluation.systems import name_sources
from megastyle.files import user_path


def evaluate(
    sources: str | Path | Sequence[str | Path],
    corpus: str | Path,
    out: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    judges: str | Path | None = None,
    encoding: str = "utf-8",
) -> dict[str, Any]:
    """Scores runs, GPT-2s and files of outputs. Returns what it writes to report.json."""
    given = [sources] if isinstance(sources, str | Path) else sources
    listed = [str(user_path(each) if str(each).startswith("~") else each) for each in given]  # A hub name is no path.
    opened, entries, home = Corpus(user_path(corpus)), flatten(overrides or {}), user_path(judges) if judges else None
    out = user_path(out)
    if opened.holds_sentences:
        return SentenceExamination(opened, validate(SentenceEvaluation, entries), out, home, encoding).report(listed)
    examination = StyleExamination(opened, validate(Evaluation, entries), out, home)
    named = zip(listed, name_sources(listed), strict=True)
    rows = [row for source in named for row in examination.systems.of_source(*source, encoding=encoding)]
    return examination.report(rows)
