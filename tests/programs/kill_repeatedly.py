"""Starts a training command again and again, and kills it: in turn at a random moment, and inside a save.

Each start is a fork, so that the libraries are imported once. Prints how many kills left a save unfinished.
"""

import gc
import os
import random
import signal
import sys
import time
from pathlib import Path

import torch.utils.tensorboard  # noqa: F401

import megastyle.pipeline.stages  # noqa: F401
from megastyle.cli.main import main

kills, run, *command = sys.argv[1:]
random.seed(0)
gc.freeze()  # Else each fork copies all of its memory at its first collection.


def partial_saves():
    return set(Path(run).glob("checkpoints/*/.*.partial"))


def logged():
    path = Path(run, "metrics.jsonl")
    return path.stat().st_size if path.exists() else 0


def start():
    if not (child := os.fork()):
        main([*command, "--out", run])
    return child


torn = 0
for kill in range(int(kills)):
    before, size, child = partial_saves(), logged(), start()
    deadline = time.monotonic() + 60
    if kill % 2:
        while not partial_saves() - before and time.monotonic() < deadline:
            time.sleep(0.001)
    else:
        while kill % 4 and logged() <= size and time.monotonic() < deadline:  # The others may die while starting.
            time.sleep(0.001)
        time.sleep(random.uniform(0, 0.5))
    os.kill(child, signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL, "the job ended before its kill"
    torn += bool(partial_saves() - before)
assert os.waitstatus_to_exitcode(os.waitpid(start(), 0)[1]) == 0
print(torn)
