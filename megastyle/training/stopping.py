"""Noticing that training should save and stop: a signal, a time budget, or the end of its launcher."""

import signal
import threading
import time
from types import FrameType, TracebackType
from typing import Any, Self

import psutil

SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)


class StopRequests:
    """While entered, signals are noted instead of ending the process. A second Ctrl-C is not."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._signal: int | None = None
        self._previous: dict[int, Any] = {}
        self._launchers = _deepspeed_ancestors()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in SIGNALS}
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def reason(self, max_minutes: float | None) -> str | None:
        if self._signal is not None:
            return signal.Signals(self._signal).name
        if max_minutes is not None and time.monotonic() - self._started > 60 * max_minutes:
            return "train.max_minutes"
        return None if all(map(_alive, self._launchers)) else "the end of the deepspeed launcher"

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == self._signal == signal.SIGINT and not self._launchers:  # deepspeed repeats the first one.
            raise KeyboardInterrupt
        self._signal = number


def _deepspeed_ancestors() -> list[psutil.Process]:
    """The `deepspeed` command dies of a signal without passing it on, so its ranks must watch it."""
    launchers = []
    for ancestor in psutil.Process().parents():
        try:
            words = ancestor.cmdline()[:4]
        except psutil.Error:
            break
        if not any(word.startswith("deepspeed.launcher.") or word.endswith("bin/deepspeed") for word in words):
            break
        launchers.append(ancestor)
    return launchers


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
