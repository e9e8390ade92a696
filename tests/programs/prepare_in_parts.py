"""`megastyle prepare` with parts of a few texts. With DIE_AFTER set, it is killed once it has made so many."""

import os
import signal
import time
from pathlib import Path

from megastyle.cli.main import main
from megastyle.preparing import bundles
from megastyle.preparing.parts import PartWriter

bundles.PART_CHARACTERS = 2000
write, made = PartWriter.write, []


def slow_write(self, path, *arguments):
    if len(made) == int(os.environ.get("DIE_AFTER", -1)):
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(float(os.environ.get("PART_SECONDS", 0)))
    write(self, path, *arguments)
    made.append(path)
    with Path(os.environ["PARTS_LOG"]).open("a") as log:
        print(os.getpid(), path.name, file=log)


PartWriter.write = slow_write
main()
