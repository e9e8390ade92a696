"""What this machine computes with, and how fast."""

import ctypes
import platform
import time
from functools import cache
from typing import get_args

import torch

from megastyle.config.settings import Precision
from megastyle.errors import UsageError

# Dense bf16 FLOP/s from NVIDIA's data sheets. The first name that matches counts.
_DATASHEET_RATES = {"H100 PCIe": 756e12, "H100 NVL": 835e12, "H100": 989e12, "H200": 989e12, "A100": 312e12}
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def choose_device(name: str | torch.device | None) -> torch.device:
    try:
        device = default_device() if name is None else torch.device(name)
    except RuntimeError as error:
        raise UsageError(f"There is no device '{name}'. Choose cpu, cuda or, say, cuda:1.") from error
    if device.type == "cuda" and (device.index or 0) >= (gpus := torch.cuda.device_count()):
        raise UsageError(f"There is no device '{name}': torch sees {gpus} GPUs. Leave the device out.")
    return device


def compute_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """`auto` is bf16 only where instructions for it exist: emulated, it is slower than fp32."""
    if precision not in get_args(Precision):
        raise UsageError(f"There is no precision '{precision}'. Choose from {', '.join(get_args(Precision))}.")
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        if precision == "bf16" and not native:
            raise UsageError(f"The {torch.cuda.get_device_name(device)} has no bf16. Set the precision to fp32.")
    else:
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if precision == "bf16" or (precision == "auto" and native) else torch.float32


def keep_freed_memory() -> None:
    """Stops glibc from handing each large tensor back to the kernel, whose page faults cost more than most ops."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@cache
def measure_matrix_rate(device: torch.device, dtype: torch.dtype) -> float:
    """The best FLOP/s of square matrix products, which grow until one takes long enough to time."""
    best = 0.0
    for size in (2**power for power in range(7, 14)):
        matrix = torch.full((size, size), 0.01, device=device, dtype=dtype)
        product, seconds = torch.empty_like(matrix), []
        for _ in range(5):
            synchronize(device)
            started = time.perf_counter()
            torch.mm(matrix, matrix, out=product)
            synchronize(device)
            seconds.append(time.perf_counter() - started)
        best = max(best, 2 * size**3 / min(seconds))
        if min(seconds) > 0.005:
            break
    return best


def peak_matrix_rate(device: torch.device, dtype: torch.dtype) -> float:
    """What MFU is a share of: the data sheet's rate where we know it, else a measured one."""
    if device.type == "cuda" and dtype == torch.bfloat16:
        for name, rate in _DATASHEET_RATES.items():
            if name in torch.cuda.get_device_name(device):
                return rate
    return measure_matrix_rate(device, dtype)
