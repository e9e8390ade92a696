"""SALSA-TEXT's blinded study: people rate sentences from 1 to 5 on three counts."""

import random
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import Any

from megastyle.errors import UsageError
from megastyle.evaluation.intervals import mean
from megastyle.reading.record import Record
from megastyle.reading.tables import write_table

LIKERT = "likert"
CRITERIA = ("grammaticality", "consistency", "overall")
_QUESTION = "From 1 (worst) to 5 (best): is it grammatical, is its meaning consistent, and how good is it overall?"


def write_likert(
    report: dict[str, Any], folder: Path, per_system: int, chance: random.Random, edition: str
) -> dict[str, Any]:
    """Returns the key. Real sentences are among the others."""
    asked = [(row["name"], text) for row in [report["real"], *report["systems"]] for text in row["texts"][:per_system]]
    named = {f"{edition}-{number}": each for number, each in enumerate(chance.sample(asked, len(asked)), start=1)}
    rows = ([name, _QUESTION, text, *[""] * len(CRITERIA)] for name, (_, text) in named.items())
    write_table(folder / f"{LIKERT}.csv", ["id", "question", "sentence", *CRITERIA], rows)
    return {name: {"study": LIKERT, "system": system} for name, (system, _) in named.items()}


def score_likert(key: dict[str, Any], answers: Iterable[tuple[str, Record]]) -> dict[str, Any]:
    """Each sentence counts once, however many people rated it."""
    ratings: dict[tuple[str, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    blank = 0
    for name, record in answers:
        given = {criterion: cell for criterion in CRITERIA if (cell := record.get(criterion))}
        blank += not given
        for criterion, cell in given.items():
            if (rating := cell.removesuffix(".0").removesuffix(",0")) not in list("12345"):
                raise UsageError(f"{record.origin}: {criterion} is '{cell}'. Write 1 to 5, or leave it empty.")
            ratings[criterion, key[name]["system"]][name].append(int(rating))
    if not ratings:
        raise UsageError(f"No sentence is rated. Write 1 to 5 under {', '.join(CRITERIA)}.")
    scores = [
        {
            "study": criterion,
            "system": system,
            "answers": sum(map(len, own.values())),
            "rating": mean(list(map(fmean, own.values()))),
        }
        for (criterion, system), own in sorted(ratings.items())
    ]
    return {"scores": scores, "unanswered": blank}
