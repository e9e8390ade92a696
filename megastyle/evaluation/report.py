"""The report's folder: report.json, one self-contained page, and the requests for other systems to answer."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from megastyle.errors import UsageError
from megastyle.evaluation.cases import Case
from megastyle.files import replace_file

REPORT_VERSION = 1
REAL, SENTENCES = "real text", "sentences"
_FORMAT, _JSON, _MARK = "megastyle-report", "report.json", ".megastyle-report"


def is_of_sentences(report: dict[str, Any]) -> bool:
    return report.get("kind") == SENTENCES


def claim_folder(folder: Path, cases: Sequence[Case] = ()) -> None:
    """An earlier report is brought up to date. Any other content is left alone."""
    if not (folder / _MARK).exists() and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} exists and is not a report. Choose another --out.")
    replace_file(folder / _MARK, "")
    requests = ({name: getattr(case, name) for name in ("id", "style", "context", "reference")} for case in cases)
    if cases:
        replace_file(folder / "requests.jsonl", "".join(json.dumps(request) + "\n" for request in requests))


def write_report(folder: Path, report: dict[str, Any]) -> None:
    from megastyle.evaluation import figures, page  # Matplotlib is slow to import, and questionnaires only read.

    replace_file(folder / _JSON, json.dumps({"format": _FORMAT, "version": REPORT_VERSION, **report}, indent=1) + "\n")
    if is_of_sentences(report):
        replace_file(folder / "report.html", page.sentence_page(report))
        return
    plot = figures.style_against_fluency(report["real"], report["systems"])
    replace_file(folder / "style-fluency.svg", plot)
    replace_file(folder / "report.html", page.style_page(report, plot))


def read_report(folder: Path) -> dict[str, Any]:
    try:
        report = json.loads((folder / _JSON).read_bytes())
        newer = report["version"] > REPORT_VERSION
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{folder} holds no readable {_JSON}. Give the --out folder of evaluate.") from error
    if newer:
        raise UsageError(f"{folder} was written by a newer megastyle. Upgrade it.")
    return report
