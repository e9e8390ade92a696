"""The demo's texts, as a corpus and as references."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from megastyle.preparing.prepare import prepare
from megastyle.reading.formats import read_records

TEXTS = Path(__file__).parent / "texts"


@contextmanager
def demo_corpus() -> Iterator[Path]:
    """It comes out the same each time, so every rank makes its own and a run can resume on a new one."""
    with tempfile.TemporaryDirectory() as folder:
        yield prepare(TEXTS, Path(folder, "corpus")).folder


def example_of_each_style() -> dict[str, str]:
    return {path.stem: next(read_records(path, ["text"])).get("text") for path in sorted(TEXTS.glob("*.jsonl"))}
