"""The report as one HTML page that needs no other file."""

import base64
from statistics import mean
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from megastyle.evaluation import figures
from megastyle.evaluation.columns import COLUMNS

_SAMPLES = 24


def style_page(report: dict[str, Any], plot: str) -> str:
    cases, accuracy = report["cases"], mean(report["classifier_accuracy"].values())
    samples = cases[:: 2 * -(-len(cases) // (2 * _SAMPLES))]
    return _render("style.html", report, plot=plot, samples=samples, mean_accuracy=accuracy)


def sentence_page(report: dict[str, Any]) -> str:
    return _render("sentences.html", report, lengths=figures.sentence_lengths(report["real"], report["systems"]))


def _render(template: str, report: dict[str, Any], **own: Any) -> str:
    loader = PackageLoader("megastyle.evaluation", "pages")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters["as_image"] = lambda svg: "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
    curves = figures.training(report["systems"])
    return pages.get_template(template).render(**report, **own, columns=COLUMNS, curves=curves)
