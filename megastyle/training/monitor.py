"""What a stage shows as it goes: the terminal, metrics.jsonl, samples.jsonl and TensorBoard."""

import json
import math
import textwrap
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

from megastyle.files import replace_file, sync
from megastyle.terminal import console, printable, progress_bar

METRICS, SAMPLES = "metrics.jsonl", "samples.jsonl"


class Monitor:
    """The monitor of every rank but the leader, which shows nothing."""

    def advance(self, step: int) -> None:
        pass

    def record(self, step: int, figures: dict[str, Any]) -> None:
        pass

    def show_samples(self, step: int, samples: Sequence[dict[str, str]]) -> None:
        pass

    def flush(self) -> None:
        pass


class _Leader(Monitor):
    def __init__(self, folder: Path, stage: str, start: int, steps: int, held: ExitStack):
        from torch.utils.tensorboard import SummaryWriter

        self.folder, self.stage, self.start, self.steps = folder, stage, start, steps
        self.began = time.monotonic()
        for name in (METRICS, SAMPLES):
            _forget_after(folder / name, stage, start)
        self.board = held.enter_context(SummaryWriter(str(folder / "tensorboard" / stage), purge_step=start + 1))
        self.bar = held.enter_context(progress_bar(stage, start, steps))

    def advance(self, step: int) -> None:
        self.bar(step)

    def record(self, step: int, figures: dict[str, Any]) -> None:
        # JSON has no NaN.
        finite = {
            name: value if value is not None and math.isfinite(value) else None for name, value in figures.items()
        }
        self._append(METRICS, step, finite)
        for name, value in finite.items():
            if isinstance(value, float):
                self.board.add_scalar(name, value, step)
        left = timedelta(seconds=round((time.monotonic() - self.began) / (step - self.start) * (self.steps - step)))
        losses = _list(figures, "loss/")
        console.print(
            f"{self.stage} {step}/{self.steps}  {losses}  {figures['tokens_per_s']:,.0f} tokens/s  {left} left"
        )
        if validation := _list(figures, "val/"):
            console.print(f"  validation  {validation}", style="cyan")

    def show_samples(self, step: int, samples: Sequence[dict[str, str]]) -> None:
        for number, sample in enumerate(samples):
            self._append(SAMPLES, step, sample)
            line = f"{sample['style']}: {sample['context']} >>{sample['text']}"
            self.board.add_text(f"sample/{number}", textwrap.indent(line, "    "), step)  # As code, not as Markdown.
            console.print("  " + printable(" ".join(line.split())), style="dim")

    def flush(self) -> None:
        self.board.flush()
        for name in (METRICS, SAMPLES):
            sync(self.folder / name)

    def _append(self, name: str, step: int, content: dict[str, Any]) -> None:
        with (self.folder / name).open("a", encoding="utf-8") as file:
            file.write(json.dumps({"stage": self.stage, "step": step, **content}) + "\n")


@contextmanager
def open_monitor(folder: Path, stage: str, start: int, steps: int, leads: bool) -> Iterator[Monitor]:
    with ExitStack() as held:
        yield _Leader(folder, stage, start, steps, held) if leads else Monitor()


def _list(figures: dict[str, Any], prefix: str) -> str:
    chosen = {name.rpartition("/")[2]: value for name, value in figures.items() if name.startswith(prefix)}
    return "  ".join(f"{name} {value:.3f}" for name, value in chosen.items())


def _forget_after(path: Path, stage: str, step: int) -> None:
    """Drops the lines of steps that are about to be done again, and a line that a crash cut short."""

    def stays(line: str) -> bool:
        try:
            entry = json.loads(line)
        except ValueError:
            return False
        return entry["stage"] != stage or entry["step"] <= step

    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    replace_file(path, "".join(f"{line}\n" for line in lines if stays(line)))
