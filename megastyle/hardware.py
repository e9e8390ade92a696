"""What this machine computes with, and how fast."""

import ctypes
import platform
import time

import torch

from megastyle.config.settings import Precision

# Dense bf16 FLOP/s from NVIDIA's data sheets. The first name that matches counts.
_DATASHEET_RATES = {"H100 PCIe": 756e12, "H100 NVL": 835e12, "H100": 989e12, "H200": 989e12, "A100": 312e12}
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def compute_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """`auto` is bf16 only where instructions for it exist: emulated, it is slower than fp32."""
    if precision != "auto":
        return {"fp32": torch.float32, "bf16": torch.bfloat16}[precision]
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if native else torch.float32


def keep_freed_memory() -> None:
    """Stops glibc from handing each large tensor back to the kernel, whose page faults cost more than most ops."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def measure_matrix_rate(device: torch.device, dtype: torch.dtype) -> float:
    """FLOP/s of the best of a few large matrix products."""
    size = 8192 if device.type == "cuda" else 1024
    matrix = torch.full((size, size), 0.01, device=device, dtype=dtype)
    product = torch.empty_like(matrix)
    best = float("inf")
    for _ in range(6):
        started = time.perf_counter()
        torch.mm(matrix, matrix, out=product)
        synchronize(device)
        best = min(best, time.perf_counter() - started)
    return 2 * size**3 / best


def peak_matrix_rate(device: torch.device, dtype: torch.dtype) -> float:
    """What MFU is a share of: the data sheet's rate where we know it, else a measured one."""
    if device.type == "cuda" and dtype == torch.bfloat16:
        for name, rate in _DATASHEET_RATES.items():
            if name in torch.cuda.get_device_name(device):
                return rate
    return measure_matrix_rate(device, dtype)
