"""Compiles every Triton kernel for an H100, which needs no GPU, and prints the target that each was built for."""

import re

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from megastyle.kernels import adaptive_norm_triton as norm
from megastyle.kernels import text_loss_triton as loss

FIXED_TYPES = {
    "bounds": "*i32",
    "targets": "*i64",
    "width": "i32",
} | dict.fromkeys(["eps", "lm_weight", "distill_weight"], "fp32")
FIXED_TYPES |= dict.fromkeys(["d_affine", "normalizers", "taught_normalizers", "expected"], "*fp32")
CONSTANTS = {"ADD": True, "DISTILL": True, "BLOCK": 1024, "COLUMNS": 50304}

for kernel in (norm.forward_kernel, norm.backward_kernel, loss.normalizer_kernel, loss.gradient_kernel):
    for pointer in ("*bf16", "*fp32"):
        types = {
            name: "constexpr" if name in CONSTANTS else FIXED_TYPES.get(name, pointer) for name in kernel.arg_names
        }
        constants = {name: value for name, value in CONSTANTS.items() if name in types}
        built = triton.compile(ASTSource(kernel, types, constants), target=GPUTarget("cuda", 90, 32))
        assert built.asm["cubin"]
        print(kernel.__name__, pointer, re.search(r"\.target (\w+)", built.asm["ptx"])[1])
