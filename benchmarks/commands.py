"""Times whole commands, from a new process to its end: python -m benchmarks.commands RECIPE CORPUS"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from megastyle.demo.corpus import example_of_each_style


def time_command(name: str, *words: object) -> None:
    began = time.perf_counter()
    command = subprocess.Popen([sys.executable, "-m", "megastyle", *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(command.pid, 0)
    assert status == 0, f"{name} failed"
    seconds = round(time.perf_counter() - began, 2)
    print(json.dumps({"command": name, "seconds": seconds, "peak_mb": usage.ru_maxrss // 1000}), flush=True)


def main(recipe: str, corpus: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        run, reference = Path(folder, "run"), Path(folder, "reference.txt")
        reference.write_text(example_of_each_style()["verse"])
        train = "train", recipe, "--corpus", corpus, "--out", run, "teacher.steps=1", "comparator.steps=1"
        train += ("train.validation_batches=1",)
        time_command("--help", "--help")
        time_command("inspect", "inspect", corpus)
        time_command("train: a step, a validation and a save in each stage", *train, "train.steps=1")
        time_command("train: resume, step, validate and save", *train, "train.steps=2")
        time_command("generate", "generate", run, "--context", "The", "--reference", reference, "--min-new-tokens", 64)
        time_command("export", "export", run, "--out", Path(folder, "export"))


if __name__ == "__main__":
    main(*sys.argv[1:])
