"""The report's folder: report.json, one self-contained page, and the requests for other systems to answer."""

import base64
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import mean
from typing import Any

from megastyle.errors import UsageError
from megastyle.evaluation.bleu import ORDERS
from megastyle.evaluation.cases import Case
from megastyle.files import digest, replace_file
from megastyle.parallel.mesh import Mesh
from megastyle.training.monitor import METRICS

REPORT_VERSION = 1
REAL = "real text"
COLUMNS = {
    "style": ("style %", 1),
    "named": ("named %", 1),
    "fluency": ("fluency", 2),
    "diversity": ("diversity", 2),
    "novelty": ("novelty", 2),
    "frechet": ("Frechet", 1),
    "distinct2": ("distinct 2-grams", 3),
    "copied4": ("copied 4-grams %", 1),
    "forward": ("forward perplexity", 1),
    "reverse": ("reverse perplexity", 1),
    "length": ("words", 1),
    **{f"bleu{order}": (f"BLEU-{order}", 3) for order in ORDERS},
    **{f"self_bleu{order}": (f"Self-BLEU-{order}", 3) for order in ORDERS},
}
"""Each score's title, and its decimals."""
_FORMAT, _JSON, _MARK = "megastyle-report", "report.json", ".megastyle-report"
_CURVE_POINTS, _SAMPLES = 200, 24


def claim_folder(folder: Path, cases: Sequence[Case] = ()) -> None:
    """An earlier report is brought up to date. Any other content is left alone."""
    if not (folder / _MARK).exists() and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} exists and is not a report. Choose another --out.")
    replace_file(folder / _MARK, "")
    requests = ({name: getattr(case, name) for name in ("id", "style", "context", "reference")} for case in cases)
    if cases:
        replace_file(folder / "requests.jsonl", "".join(json.dumps(request) + "\n" for request in requests))


def keep(folder: Path, identity: Any, compute: Callable[[], Any], mesh: Mesh) -> Any:
    """What an earlier evaluation worked out for `identity`, or else what `compute` gives."""
    path = folder / "results" / f"{digest(identity)}.json"
    if (kept := mesh.on_leader(lambda: json.loads(path.read_bytes()) if path.is_file() else None)) is not None:
        return kept
    result = compute()
    mesh.on_leader(lambda: replace_file(path, json.dumps(result)))
    return result


def training_curves(run: Path | None) -> dict[str, list[tuple[int, float]]]:
    """By stage and loss."""
    curves = defaultdict(list)
    for line in (run / METRICS).read_bytes().splitlines() if run and (run / METRICS).is_file() else ():
        with suppress(ValueError):  # A job may be writing the last line.
            entry = json.loads(line)
            for name, value in entry.items():
                if name.startswith("loss/") and value is not None:
                    curves[f"{entry['stage']}: {name}"].append((entry["step"], value))
    return {name: points[:: 1 + len(points) // _CURVE_POINTS] for name, points in curves.items()}


def write_report(folder: Path, report: dict[str, Any]) -> None:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from megastyle.evaluation import figures

    replace_file(folder / _JSON, json.dumps({"format": _FORMAT, "version": REPORT_VERSION, **report}, indent=1) + "\n")
    if report.get("kind") == "sentences":
        name, own = "sentences.html", {"lengths": figures.sentence_lengths(report["real"], report["systems"])}
    else:
        cases, plot = report["cases"], figures.style_against_fluency(report["real"], report["systems"])
        replace_file(folder / "style-fluency.svg", plot)
        name, own = "style.html", {"plot": plot, "samples": cases[:: 2 * -(-len(cases) // (2 * _SAMPLES))]}
        own["mean_accuracy"] = mean(report["classifier_accuracy"].values())
    loader = PackageLoader("megastyle.evaluation", "pages")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters["as_image"] = lambda svg: "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
    page = pages.get_template(name).render(**report, **own, columns=COLUMNS, curves=figures.training(report["systems"]))
    replace_file(folder / "report.html", page)


def read_report(folder: Path) -> dict[str, Any]:
    try:
        report = json.loads((folder / _JSON).read_bytes())
        newer = report["version"] > REPORT_VERSION
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{folder} holds no readable {_JSON}. Give the --out folder of evaluate.") from error
    if newer:
        raise UsageError(f"{folder} was written by a newer megastyle. Upgrade it.")
    return report


def show(estimate: dict[str, float] | None, decimals: int) -> str:
    if estimate is None:
        return "-"
    return f"{estimate['value']:.{decimals}f} ± {(estimate['high'] - estimate['low']) / 2:.{decimals}f}"
