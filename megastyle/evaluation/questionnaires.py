"""Appendix D's blinded studies: questions for people to answer, and the scores of their answers."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from megastyle.errors import UsageError
from megastyle.evaluation.intervals import percentage
from megastyle.evaluation.likert import CRITERIA, LIKERT, score_likert, write_likert
from megastyle.evaluation.report import is_of_sentences, read_report
from megastyle.files import digest, new_folder, read_manifest, write_manifest
from megastyle.reading.input_files import InputFile
from megastyle.reading.record import Record
from megastyle.reading.tables import read_table, write_table

KEY_VERSION = 1
QUESTIONS = {
    "fluency": "Which text was written by a person, A or B?",
    "style-by-reference": "Which example is closer in style to the text, A or B?",
    "style-by-category": "Which style does the text have, A or B?",
}


def write_questionnaires(report_folder: Path, out: Path, per_system: int, seed: int) -> int:
    """A CSV file for each study, and key.json, which those who answer must not see. Returns all their questions."""
    report = read_report(report_folder)
    if not report["systems"]:
        raise UsageError(f"{report_folder} has no system's outputs. Run evaluate with a run first.")
    if per_system < 1:
        raise UsageError(f"--questions is {per_system}; it must be 1 or more.")
    # Ids tell one questionnaire from another, so that answers are never scored with the wrong key.
    edition = "q" + digest([report, per_system, seed])[:6]
    write = write_likert if is_of_sentences(report) else _write_choices
    with new_folder(out) as folder:
        key = write(report, folder, per_system, random.Random(seed), edition)
        write_manifest(folder, "key", KEY_VERSION, {"questions": key})
    return len(key)


def score_answers(folder: Path, files: Sequence[Path], encoding: str = "utf-8") -> dict[str, Any]:
    key = read_manifest(folder, "key", KEY_VERSION)["questions"]

    def answers(*columns: str) -> Iterator[tuple[str, Record]]:
        for path in {path.resolve(): path for path in files}.values():
            for record in read_table(InputFile(path, encoding), ["id", *columns], complete=True):
                if (name := record.check().fields.get("id", "").casefold()) not in key:
                    raise UsageError(
                        f"{record.origin}: '{name}' is no question of {folder}. Restore the id, or remove the row."
                    )
                yield name, record

    if any(question["study"] == LIKERT for question in key.values()):
        return score_likert(key, answers(*CRITERIA))
    return _score_choices(key, answers("answer"))


def _write_choices(
    report: dict[str, Any], folder: Path, per_system: int, chance: random.Random, edition: str
) -> dict[str, Any]:
    systems, cases = [row for row in report["systems"] if not row.get("minor")], report["cases"]
    asked = [(system, case) for case in chance.sample(cases, min(per_system, len(cases))) for system in systems]
    key: dict[str, dict[str, str]] = {}
    for study, question in QUESTIONS.items():
        rows = []
        for system, case in chance.sample(asked, len(asked)):
            other = chance.choice([each for each in cases if each["style"] != case["style"]])
            text, right, wrong = _question(study, system["texts"][case["id"]], case, other)
            answer, name = chance.choice("AB"), f"{edition}-{len(key) + 1}"
            key[name] = {"study": study, "system": system["name"], "answer": answer}
            rows.append([name, question, text, *((right, wrong) if answer == "A" else (wrong, right)), ""])
        write_table(folder / f"{study}.csv", ["id", "question", "text", "A", "B", "answer"], rows)
    return key


def _score_choices(key: dict[str, Any], answers: Iterable[tuple[str, Record]]) -> dict[str, Any]:
    """For each study and system, the percentage of answers that chose the person's text or the wanted style."""
    right: Counter[str] = Counter()
    given: Counter[str] = Counter()
    blank = 0
    for name, record in answers:
        if (answer := record.fields.get("answer", "")).upper() not in ("A", "B", ""):
            raise UsageError(f"{record.origin}: the answer is '{answer}'. Write A or B, or leave it empty.")
        blank += not answer
        given[name] += bool(answer)
        right[name] += answer.upper() == key[name]["answer"]
    fractions = defaultdict(list)
    for name, count in sorted((+given).items()):
        fractions[key[name]["study"], key[name]["system"]].append((right[name], count))
    if not fractions:
        raise UsageError("No question is answered. Write A or B in the column 'answer'.")
    scores = [
        {"study": study, "system": system, "answers": sum(count for _, count in own), "right": percentage(own, 0)}
        for (study, system), own in sorted(fractions.items())
    ]
    return {"scores": scores, "unanswered": blank}


def _question(study: str, text: str, case: dict[str, Any], other: dict[str, Any]) -> tuple[str, str, str]:
    """What is shown, the right choice and the wrong one."""
    if study == "fluency":
        # Both are cut at a word, to about one length, so that their ends give nothing away.
        real, written = case["real_context"] + case["real"], case["context"] + text
        length = min(len(real), len(written))
        return "", real[:length].rsplit(" ", 1)[0], written[:length].rsplit(" ", 1)[0]
    if study == "style-by-reference":
        # Not the reference that the system saw, whose very words could give it away.
        return text.strip(), case["real_context"] + case["real"], other["real_context"] + other["real"]
    return text.strip(), case["style"], other["style"]
