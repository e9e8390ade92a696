"""Processes that make parts on the other cores. Each runs this package, with the options on its standard input."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict

from megastyle.preparing.options import Options


@contextmanager
def helper_processes(options: Options, parts: int) -> Iterator[None]:
    """They keep quiet: the process that starts them meets any error that they do."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    command, environment = [sys.executable, "-Pm", "megastyle.preparing"], os.environ | {"RAYON_NUM_THREADS": "1"}
    helpers = []
    try:
        for _ in range(min(cores, parts) - 1):
            helpers.append(subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment))
            assert helpers[-1].stdin
            with suppress(BrokenPipeError), helpers[-1].stdin as pipe:
                pipe.write(json.dumps(asdict(options)).encode())
        yield
    finally:
        for helper in helpers:
            helper.kill()
            helper.wait()
