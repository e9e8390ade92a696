"""How much memory is allocated: PyTorch's own count on a GPU, and glibc's on a CPU."""

import ctypes
import gc
import threading
from collections.abc import Callable

import torch

from benchmarks.case import ON_GPU

_MAPPED, _IN_HEAP = 4, 7


class _MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


_mallinfo = ctypes.CDLL(None).mallinfo2
_mallinfo.restype = _MallocInfo


def _allocated() -> int:
    if ON_GPU:
        return torch.cuda.memory_allocated()
    counts = _mallinfo().counts
    return counts[_MAPPED] + counts[_IN_HEAP]


def bytes_held() -> int:
    gc.collect()
    return _allocated()


def peak_growth(call: Callable[[], object]) -> int:
    before = bytes_held()
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
        call()
        return torch.cuda.max_memory_allocated() - before
    seen, done = [before], threading.Event()

    def watch() -> None:
        while not done.wait(0.002):
            seen.append(_allocated())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        call()
    finally:
        done.set()
        watcher.join()
    return max(seen) - before
