"""The report's plots, as SVG."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, product
from typing import Any

import matplotlib
from matplotlib.figure import Figure

Row = dict[str, Any]
_FAR_OFF = 1.0  # At this distance in fluency, a point for real text would squeeze all the others together.
# Names are plain text, which the browser draws in its own fonts. The salt makes the files repeatable.
_STYLE: Any = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "megastyle", "font.size": 9}
_STYLE |= {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}


def style_against_fluency(real: Row, systems: Sequence[Row]) -> str:
    """The paper's Figure 3. A line joins a run's points at different strengths."""
    scored = [row for row in systems if row["scores"]["fluency"]]
    with _drawing():
        figure = Figure((8, 4.6), layout="constrained")
        axes = figure.subplots()
        handles: dict[str, Any] = {}
        drawn = [(real, ("*", "black")), *zip(_main(scored), _looks(), strict=False)]
        fluency, score = (real["scores"][name]["value"] for name in ("fluency", "style"))
        if scored and all(abs(row["scores"]["fluency"]["value"] - fluency) > _FAR_OFF for row in scored):
            handles[f"{real['name']} (fluency {fluency:.2f})"] = axes.axhline(score, color="black", linestyle=":")
            del drawn[0]
        for row, (marker, colour) in drawn:
            (x, x_error), (y, y_error) = (_with_error(row["scores"][name]) for name in ("fluency", "style"))
            style: Row = {"marker": marker, "color": colour, "markersize": 11 if row is real else 6, "elinewidth": 0.6}
            handles[row["name"]] = axes.errorbar(x, y, y_error, x_error, linestyle="none", **style)
            curve = sorted((each for each in scored if each.get("curve") == row["name"]), key=lambda r: r["strength"])
            if len(curve) > 1:
                points = [(each["scores"]["fluency"]["value"], each["scores"]["style"]["value"]) for each in curve]
                axes.plot(*zip(*points, strict=True), color=colour, marker=".", linewidth=1)
                for each, point in zip(curve, points, strict=True):
                    axes.annotate(f"{each['strength']:g}", point, (5, 4), textcoords="offset points", color=colour)
        axes.set(xlabel="fluency score", ylabel="style score (%)", ymargin=0.1)
        axes.grid(alpha=0.2)
        figure.legend(handles.values(), handles.keys(), loc="outside right upper")
        return _as_svg(figure)


def sentence_lengths(real: Row, systems: Sequence[Row]) -> str:
    with _drawing():
        figure = Figure((8, 3.2), layout="constrained")
        axes, handles = figure.subplots(), {}
        for row, (marker, colour) in [(real, ("*", "black")), *zip(systems, _looks(), strict=False)]:
            words, shares = zip(
                *((length, 100 * count / row["samples"]) for length, count in row["lengths"]), strict=True
            )
            (handles[row["name"]],) = axes.plot(words, shares, color=colour, marker=marker, ms=3, linewidth=1)
        handles[real["name"]].set(linewidth=2.5, zorder=3)
        axes.set(xlabel="words", ylabel="sentences (%)")
        figure.legend(handles.values(), handles.keys(), loc="outside right upper")
        return _as_svg(figure)


def training(systems: Sequence[Row]) -> str | None:
    names = list(dict.fromkeys(name for row in systems for name in row["training"]))
    if not names:
        return None
    with _drawing():
        rows = -(-len(names) // 3)
        figure = Figure((10, 0.4 + 2.2 * rows), layout="constrained")
        handles: dict[str, Any] = {}
        for place, name in enumerate(names, start=1):
            axes = figure.add_subplot(rows, 3, place, title=name, xlabel="step")
            for row, (marker, colour) in zip(_main(systems), _looks(), strict=False):
                if points := row["training"].get(name):
                    style: Row = {"color": colour, "marker": marker, "ms": 3, "markevery": 1 + len(points) // 8}
                    (handles[row["name"]],) = axes.plot(*zip(*points, strict=True), linewidth=1, **style)
        figure.legend(handles.values(), handles.keys(), loc="outside right upper")
        return _as_svg(figure)


def _main(systems: Sequence[Row]) -> list[Row]:
    return [row for row in systems if not row.get("minor")]


def _looks() -> Iterator[tuple[str, str]]:
    return cycle(product("osD^", [f"C{number}" for number in range(10)]))


def _with_error(estimate: dict[str, float]) -> tuple[float, list[list[float]]]:
    value = estimate["value"]
    return value, [[max(0, value - estimate["low"])], [max(0, estimate["high"] - value)]]


@contextmanager
def _drawing() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _as_svg(figure: Figure) -> str:
    drawn = io.StringIO()
    figure.savefig(drawn, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return drawn.getvalue()
