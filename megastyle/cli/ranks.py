"""What the commands that can run on several ranks share."""

from collections.abc import Iterator
from contextlib import contextmanager

from megastyle.errors import Stopped, UsageError
from megastyle.parallel.launcher import announced_rank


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
            from megastyle.parallel import slurm

            print(stop, flush=True)
            slurm.requeue()
    else:
        _leave(wait=True)


def _leave(wait: bool) -> None:
    from megastyle.parallel.mesh import leave_mesh

    leave_mesh(wait=wait)
