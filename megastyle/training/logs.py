"""A run's metrics.jsonl and samples.jsonl: a JSON object on each line, with its stage and step."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from megastyle.files import replace_file

METRICS, SAMPLES = "metrics.jsonl", "samples.jsonl"
_CURVE_POINTS = 200


def append_entry(path: Path, stage: str, step: int, content: dict[str, Any]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps({"stage": stage, "step": step, **content}) + "\n")


def forget_after(path: Path, stage: str, step: int) -> None:
    """Drops the lines of steps that are about to be done again."""
    kept = (entry for entry in _entries(path) if entry["stage"] != stage or entry["step"] <= step)
    replace_file(path, "".join(json.dumps(entry) + "\n" for entry in kept))


def training_curves(run: Path | None) -> dict[str, list[tuple[int, float]]]:
    """By stage and loss."""
    curves = defaultdict(list)
    for entry in _entries(run / METRICS) if run else ():
        for name, value in entry.items():
            if name.startswith("loss/") and value is not None:
                curves[f"{entry['stage']}: {name}"].append((entry["step"], value))
    return {name: points[:: 1 + len(points) // _CURVE_POINTS] for name, points in curves.items()}


def _entries(path: Path) -> Iterator[dict[str, Any]]:
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError):  # A crash may have cut the last line short, or a job may be writing it.
            yield json.loads(line)
