"""The entry point for deepspeed, torchrun, srun and mpiexec. See docs/scaling.md."""

import sys

from megastyle.cli import launch
from megastyle.cli.main import run_command

if __name__ == "__main__":
    run_command(launch, "train_gan.py", sys.argv[1:])
