"""What the commands that can run on several ranks share."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from megastyle.errors import Stopped, UsageError
from megastyle.parallel import slurm
from megastyle.parallel.launcher import announced_rank


def add_slurm_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--srun", action="store_true", help="in a SLURM batch job, start the ranks with srun; implies --requeue")
    add("--requeue", action="store_true", help="under SLURM, requeue the job after an early stop")


def start_ranks_if_asked(arguments: Namespace) -> None:
    """With --srun, this process runs its own command line on every rank, and ends with them."""
    if arguments.srun:
        words = ["--requeue" if word == "--srun" else word for word in sys.orig_argv[1:]]
        sys.exit(slurm.run_on_ranks([sys.executable, *words]))


@contextmanager
def leaving_together(requeue: bool = False) -> Iterator[None]:
    """Ends a job's ranks in good order. With `requeue`, a SLURM job that stopped early goes back in the queue."""
    try:
        yield
    except UsageError:
        _leave(wait=False)
        raise
    except Stopped as stop:
        _leave(wait=True)
        if not requeue:
            raise
        if announced_rank() == 0:
            print(stop, flush=True)
            slurm.requeue()
    else:
        _leave(wait=True)


def _leave(wait: bool) -> None:
    from megastyle.parallel.mesh import leave_mesh

    leave_mesh(wait=wait)
