"""The folder in which any number of processes, on any hosts, prepare one corpus together.

They share nothing but its files and its locks. The kernel frees a lock when its process dies, so others take over.
"""

import errno
import fcntl
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from megastyle.errors import UsageError
from megastyle.files import digest, new_folder, partial_beside

_PRESENT = "present"


class Workspace:
    def __init__(self, folder: Path, locks: IO[bytes]):
        self.folder, self._locks = folder, locks

    @contextmanager
    def lock(self, name: str, *, wait: bool, shared: bool = False) -> Iterator[bool]:
        """Gives whether it was got. Each name is one byte of one file."""
        byte = int(digest(name), 16) >> 4
        try:
            fcntl.lockf(self._locks, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB * (not wait), 1, byte)
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.EACCES):
                raise UsageError(f"{self.folder} cannot be locked ({error.strerror}). Use another disk.") from error
        else:
            try:
                yield True
            finally:
                fcntl.lockf(self._locks, fcntl.LOCK_UN, 1, byte)
            return
        yield False

    def once(self, name: str, fill: Callable[[Path], object]) -> Path:
        """A folder that the first process to ask for it fills."""
        with self.lock(name, wait=True):
            if not (self.folder / name).exists():
                with new_folder(self.folder / name) as folder:
                    fill(folder)
        return self.folder / name


@contextmanager
def join_workspace(out: Path, is_worth_keeping: Callable[[Path], bool]) -> Iterator[Workspace]:
    """The last process to leave removes it, unless it holds work that the next attempt would want."""
    out = out.resolve()
    folder, spent = out.with_name(f".{out.name}.preparing"), partial_beside(out)
    folder.mkdir(exist_ok=True)
    try:
        with (folder / "locks").open("a+b") as locks:
            workspace = Workspace(folder, locks)
            try:
                with workspace.lock(_PRESENT, wait=True, shared=True):
                    yield workspace
            finally:
                with workspace.lock(_PRESENT, wait=False) as alone, suppress(FileNotFoundError):
                    if alone and not is_worth_keeping(folder):
                        folder.rename(spent)
    finally:
        shutil.rmtree(spent, ignore_errors=True)  # Only now: NFS does not remove a file that is open.
