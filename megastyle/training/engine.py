"""One network with its ZeRO optimizer. This is the only module that touches DeepSpeed."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from megastyle.config.settings import Optimizer, Parallel
from megastyle.parallel.mesh import Mesh
from megastyle.parallel.splits import WHOLE, named_tensors
from megastyle.training.task import Phase

# Left to guess, DeepSpeed prints a warning on every host without a GPU.
os.environ.setdefault("DS_ACCELERATOR", "cuda" if torch.cuda.is_available() else "cpu")

import deepspeed
from deepspeed import utils as zero

MOMENTS = ("exp_avg", "exp_avg_sq")
BUCKET_NUMBERS = 50_000_000
_TORCH_LINEAR = F.linear


class _Root(nn.Module):
    """Lets a task call its networks as it likes, inside the forward pass that DeepSpeed's hooks expect."""

    def __init__(self, network: nn.Module):
        super().__init__()
        self.network = network

    def forward(self, work: Callable[[], Tensor | None]) -> Tensor | None:
        return work()


class Engine:
    def __init__(self, phase: Phase, parallel: Parallel, dtype: torch.dtype, mesh: Mesh):
        self.name, self.network, self.mesh = phase.name, phase.network, mesh
        self._sharded_weights = parallel.zero == 3
        for _, tensor, split in named_tensors(self.network):
            if split is not WHOLE:
                tensor.tensor_model_parallel = True  # type: ignore[attr-defined]  # For the norm that ZeRO clips by.
        if mesh.device.type == "cpu":
            # Else DeepSpeed probes its optional ops for a second, then compiles one for a minute.
            deepspeed.ops.__compatible_ops__ = {}
        zero.logger.setLevel(logging.ERROR)
        deepspeed.init_distributed(auto_mpi_discovery=False)
        self._adam = _adam(self.network, phase.optimizer, mesh.device.type == "cuda" and not parallel.offload_optimizer)
        self._engine, self._zero, _, _ = deepspeed.initialize(
            model=_Root(self.network),
            optimizer=self._adam,
            mpu=_describe(mesh),
            config=_config(phase, parallel, dtype, mesh),
        )
        self._make_adam_state()
        self._count_updates_from(0)

    def call(self, work: Callable[[], Tensor | None]) -> Any:
        return self._engine(work)

    def accumulate(self, loss: Callable[[], Tensor], last: bool) -> None:
        """Adds the gradient of this rank's term of the step's loss."""
        self._engine.set_gradient_accumulation_boundary(last)

        def scaled() -> Tensor:
            value = loss() * self.mesh.data.size  # ZeRO takes the mean over ranks.
            # ZeRO skips a step on all ranks if a gradient is not finite. This makes a bad loss do the same.
            return value * torch.where(value.isfinite(), 1.0, torch.nan)

        self._engine.backward(self._engine(scaled), scale_wrt_gas=False)
        if not last:
            self._engine.step()

    def step(self, rate: float) -> float | None:
        """Returns the gradient's norm, or None if it was not finite and nothing changed."""
        for group in self._adam.param_groups:
            group["lr"] = rate
        self._engine.step()
        if not self._engine.was_step_applied():
            return None
        self.updates += 1
        return float(self._engine.get_global_grad_norm())

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """Whole and in fp32, one at a time. Every rank must draw them all."""
        for name, tensor, split in named_tensors(self.network):
            own = zero.safe_get_full_fp32_param(tensor) if isinstance(tensor, nn.Parameter) else tensor.float()
            yield f"{self.name}.{name}", split.merge(own.to(self.mesh.device))

    def moments(self) -> Iterator[tuple[str, Tensor]]:
        for name, tensor, split in named_tensors(self.network):
            for moment in MOMENTS if isinstance(tensor, nn.Parameter) else ():
                own = zero.safe_get_full_optimizer_state(tensor, moment)
                yield f"{self.name}.{name}.{moment}", split.merge(own.to(self.mesh.device))

    @torch.no_grad()
    def restore(self, weights: Mapping[str, Tensor], moments: Mapping[str, Tensor], updates: int) -> None:
        self._count_updates_from(updates)
        for name, tensor, split in named_tensors(self.network):
            value = split.cut(weights[f"{self.name}.{name}"]).to(self.mesh.device)
            if not isinstance(tensor, nn.Parameter):
                tensor.copy_(value)
                continue
            self._set_weight(tensor, value)
            for moment in MOMENTS:
                self._set_moment(tensor, moment, split.cut(moments[f"{self.name}.{name}.{moment}"]))

    def optimizer_bytes(self) -> int:
        """What this rank holds of master weights and moments."""
        return sum(
            flat.nbytes + sum(state[moment].nbytes for moment in MOMENTS) for flat, state in self._adam.state.items()
        )

    def close(self) -> None:
        """Removes the hooks that would keep the optimizer's memory alive."""
        self._engine.destroy()
        F.linear = _TORCH_LINEAR  # ZeRO 3 replaces it for the whole process.

    def _make_adam_state(self) -> None:
        """Left to Adam's first step, it could not be loaded before it, and ZeRO would index only the first group's."""
        if self._sharded_weights:
            partitions = self._zero.fp32_partitioned_groups_flat
        else:
            partitions = self._zero.single_partition_of_fp32_groups
        for flat in partitions:
            self._adam.state[flat] = {moment: torch.zeros_like(flat) for moment in MOMENTS}
        if not self._sharded_weights:
            self._zero._lazy_init_hp_params_optimizer_state()

    def _count_updates_from(self, updates: int) -> None:
        self.updates = updates
        for flat, state in self._adam.state.items():
            state["step"] = torch.tensor(float(updates), device=flat.device)
        for group in self._adam.param_groups:
            group["step"] = updates  # Where apex keeps it.

    def _set_weight(self, parameter: Any, value: Tensor) -> None:
        if self._sharded_weights:
            value = self._own_partition(parameter, value)
            zero.safe_set_local_fp32_param(parameter, value)
            parameter.ds_tensor.copy_(value)
        else:
            zero.safe_set_full_fp32_param(parameter, value)
            parameter.data.copy_(value)

    def _set_moment(self, parameter: Any, moment: str, value: Tensor) -> None:
        if self._sharded_weights:
            zero.safe_set_local_optimizer_state(parameter, self._own_partition(parameter, value), moment)
        else:
            zero.safe_set_full_optimizer_state(parameter, value, moment)

    def _own_partition(self, parameter: Any, value: Tensor) -> Tensor:
        size = parameter.ds_tensor.numel()
        own = value.flatten()[self.mesh.data.rank * size :][:size]
        return F.pad(own, (0, size - len(own)))


def _adam(network: nn.Module, settings: Optimizer, on_gpu: bool) -> torch.optim.Optimizer:
    groups = [
        {"params": [p for p in network.parameters() if p.dim() > 1], "weight_decay": settings.weight_decay},
        {"params": [p for p in network.parameters() if p.dim() <= 1], "weight_decay": 0.0},
    ]
    if on_gpu and find_spec("amp_C"):  # apex's CUDA extension; apex can be installed without it.
        from apex.optimizers import FusedAdam

        return FusedAdam(groups, lr=settings.lr, betas=settings.betas, adam_w_mode=True)
    return torch.optim.AdamW(groups, lr=settings.lr, betas=settings.betas, fused=True)


def _config(phase: Phase, parallel: Parallel, dtype: torch.dtype, mesh: Mesh) -> dict[str, Any]:
    bucket = min(BUCKET_NUMBERS, sum(parameter.numel() for parameter in phase.network.parameters()))
    bucket += -bucket % 8
    sharding: dict[str, Any] = {"stage": parallel.zero, "reduce_bucket_size": bucket, "allgather_bucket_size": bucket}
    sharding["overlap_comm"] = mesh.device.type == "cuda" and mesh.data.size > 1
    if parallel.zero == 3:
        sharding["stage3_param_persistence_threshold"] = 0
    if parallel.offload_optimizer:
        sharding["offload_optimizer"] = {"device": "cpu", "pin_memory": mesh.device.type == "cuda"}
    return {
        "train_micro_batch_size_per_gpu": 1,  # Required, but unused: the trainer makes batches and marks boundaries.
        "gradient_clipping": phase.optimizer.clip,
        "bf16": {"enabled": dtype == torch.bfloat16, "check_grad_overflow": True},
        "communication_data_type": "fp32",  # A sum over many ranks in bf16 would depend on their number.
        "zero_optimization": sharding,
        "zero_force_ds_cpu_optimizer": False,
    }


def _describe(mesh: Mesh) -> SimpleNamespace:
    """The mesh as the `mpu` object that DeepSpeed takes from Megatron."""
    return SimpleNamespace(
        get_model_parallel_group=lambda: mesh.tensor.handle,
        get_model_parallel_rank=lambda: mesh.tensor.rank,
        get_model_parallel_world_size=lambda: mesh.tensor.size,
        get_data_parallel_group=lambda: mesh.data.handle,
        get_data_parallel_rank=lambda: mesh.data.rank,
        get_data_parallel_world_size=lambda: mesh.data.size,
    )
