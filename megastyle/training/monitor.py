"""What a stage shows as it goes: the terminal, metrics.jsonl, samples.jsonl and TensorBoard."""

import math
import textwrap
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from megastyle.files import sync
from megastyle.parallel.mesh import Mesh
from megastyle.terminal import console, printable, progress_bar
from megastyle.training.logs import METRICS, SAMPLES, append_entry, forget_after


class Monitor:
    """Every rank calls it. The leader writes, and a failure to write reaches them all."""

    def __init__(self, folder: Path, stage: str, start: int, steps: int, mesh: Mesh, held: ExitStack):
        self.folder, self.stage, self.start, self.steps, self.mesh = folder, stage, start, steps, mesh
        self.began = time.monotonic()
        self.advance: Callable[[int], None] = lambda step: None
        mesh.on_leader(partial(self._open, held))

    def record(self, step: int, figures: dict[str, Any]) -> None:
        self.mesh.on_leader(partial(self._record, step, figures))

    def show_samples(self, step: int, samples: Sequence[dict[str, str]]) -> None:
        self.mesh.on_leader(partial(self._show_samples, step, samples))

    def flush(self) -> None:
        self.mesh.on_leader(self._flush)

    def _open(self, held: ExitStack) -> None:
        from torch.utils.tensorboard import SummaryWriter

        for name in (METRICS, SAMPLES):
            forget_after(self.folder / name, self.stage, self.start)
        board = SummaryWriter(str(self.folder / "tensorboard" / self.stage), purge_step=self.start + 1)
        self.board = held.enter_context(board)
        self.advance = held.enter_context(progress_bar(self.stage, self.start, self.steps))

    def _record(self, step: int, figures: dict[str, Any]) -> None:
        # JSON has no NaN.
        finite = {name: None if value is None or not math.isfinite(value) else value for name, value in figures.items()}
        append_entry(self.folder / METRICS, self.stage, step, finite)
        for name, value in finite.items():
            if isinstance(value, float):
                self.board.add_scalar(name, value, step)
        left = timedelta(seconds=round((time.monotonic() - self.began) / (step - self.start) * (self.steps - step)))
        speed = f"{figures['tokens_per_s']:,.0f} tokens/s"
        console.print(f"{self.stage} {step}/{self.steps}  {_list(figures, 'loss/')}  {speed}  {left} left")
        if validation := _list(figures, "val/"):
            console.print(f"  validation  {validation}", style="cyan")

    def _show_samples(self, step: int, samples: Sequence[dict[str, str]]) -> None:
        for number, sample in enumerate(samples):
            append_entry(self.folder / SAMPLES, self.stage, step, sample)
            line = f"{sample['style']}: {sample['context']} >>{sample['text']}"
            self.board.add_text(f"sample/{number}", textwrap.indent(line, "    "), step)  # As code, not as Markdown.
            console.print("  " + printable(" ".join(line.split())), style="dim")

    def _flush(self) -> None:
        self.board.flush()
        for name in (METRICS, SAMPLES):
            sync(self.folder / name)


def _list(figures: dict[str, Any], prefix: str) -> str:
    chosen = {name.rpartition("/")[2]: value for name, value in figures.items() if name.startswith(prefix)}
    return "  ".join(f"{name} {value:.3f}" for name, value in chosen.items())
