"""The same as `megastyle export`."""

import sys

from megastyle.cli import export
from megastyle.cli.main import run_command

if __name__ == "__main__":
    run_command(export, "convert_checkpoint.py", sys.argv[1:])
