"""The ranks of a job, arranged as tensor-parallel by data-parallel groups."""

import json
import os
import socket
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor

from megastyle.errors import UsageError, explain
from megastyle.parallel.launcher import LOOPBACK, Launch

_TIMEOUT = timedelta(hours=1)  # Ranks wait while the leader reads a whole checkpoint from a shared disk.


@dataclass(frozen=True)
class Group:
    """Ranks that communicate. The default is this process alone, which needs no torch.distributed."""

    size: int = 1
    rank: int = 0
    handle: Any = None

    def __deepcopy__(self, memo: object) -> Self:
        return self  # A copied network stays on the same ranks.

    def sum_(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor, group=self.handle)
        return tensor

    def gather(self, share: Tensor) -> Tensor:
        """Every rank's share, one after the other along the first dimension."""
        if self.size == 1:
            return share
        whole = share.new_empty(self.size * len(share), *share.shape[1:])
        dist.all_gather_into_tensor(whole, share.contiguous(), group=self.handle)
        return whole

    def sum_and_share(self, whole: Tensor) -> Tensor:
        return self.begin_sum_and_share(whole)()

    def begin_sum_and_share(self, whole: Tensor) -> Callable[[], Tensor]:
        """Returns a function that waits for the result."""
        share = whole.new_empty(len(whole) // self.size, *whole.shape[1:])
        work = dist.reduce_scatter_tensor(share, whole.contiguous(), group=self.handle, async_op=True)

        def arrival() -> Tensor:
            work.wait()
            return share

        return arrival


ALONE = Group()


@dataclass(frozen=True)
class Mesh:
    world: Group = ALONE
    tensor: Group = ALONE
    data: Group = ALONE
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    @property
    def leads(self) -> bool:
        """Whether this is the one rank that writes files and talks to the user."""
        return self.world.rank == 0

    def on_leader(self, action: Callable[[], Any]) -> Any:
        """Runs `action` on the leader. Every rank gets its result, which must fit in JSON, or its error."""
        outcome: dict[str, Any] = {}
        if self.leads:
            try:
                outcome["result"] = action()
            except (UsageError, OSError) as error:
                outcome["error"] = explain(error)
        if self.world.size > 1:
            outcome = json.loads(self._broadcast(json.dumps(outcome).encode()))
        if "error" in outcome:
            raise UsageError(outcome["error"])
        return outcome["result"]

    def divide(self, work: Callable[[Sequence[Any]], list[Any]], items: Sequence[Any]) -> list[Any]:
        """Each rank works on some of `items`. All get the result for each item, which must fit in JSON."""
        if self.world.size == 1:
            return work(items)
        own = items[self.world.rank :: self.world.size]
        message = json.dumps(work(own) if own else []).encode()
        results: list[Any] = [None] * len(items)
        for rank in range(self.world.size):
            results[rank :: self.world.size] = json.loads(self._broadcast(message * (rank == self.world.rank), rank))
        return results

    def _broadcast(self, message: bytes, source: int = 0) -> bytes:
        length = torch.tensor(len(message), device=self.device)
        dist.broadcast(length, source)
        content = torch.frombuffer(bytearray(message.ljust(int(length))), dtype=torch.uint8).to(self.device)
        dist.broadcast(content, source)
        return content.cpu().numpy().tobytes()


def check_ranks(ranks: int, tensor_size: int) -> None:
    if ranks % tensor_size:
        raise UsageError(
            f"parallel.tensor={tensor_size} needs a multiple of {tensor_size} ranks, not {ranks}. Start more "
            f"(deepspeed --num_gpus {tensor_size} launch/train_gan.py ...), or set parallel.tensor=1."
        )


def join_mesh(launch: Launch, tensor_size: int) -> Mesh:
    """Joins the other ranks. Neighbours form a tensor group, since that one needs the fastest links."""
    check_ranks(launch.world_size, tensor_size)
    device = _claim_device(launch)
    # DeepSpeed calls these too, and torch 2.11 lacks their new names.
    warnings.filterwarnings("ignore", ".*(all_gather_into_tensor|reduce_scatter_tensor)` is deprecated")
    os.environ["LOCAL_RANK"] = str(device.index or 0)  # DeepSpeed takes its device from here.
    os.environ.pop("OMPI_COMM_WORLD_LOCAL_RANK", None)  # DeepSpeed would insist that the two agree.
    if launch.host == LOOPBACK and sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if not dist.is_initialized():
        _join(launch, device)
    world = Group(launch.world_size, launch.rank, dist.group.WORLD)
    ranks = torch.arange(world.size).view(-1, tensor_size)
    return Mesh(world, _own_group(ranks, world), _own_group(ranks.T, world), device)


def leave_mesh(*, wait: bool = True) -> None:
    """Without this, ranks abort one another on exit. After an error the others may never come, so do not `wait`."""
    if dist.is_initialized():
        if wait:
            dist.barrier()
        dist.destroy_process_group()


def _claim_device(launch: Launch) -> torch.device:
    if not torch.cuda.is_available():
        if launch.local_size > 1:
            _share_cores(launch.local_size)
        return torch.device("cpu")
    gpus = torch.cuda.device_count()
    if launch.local_size > gpus:
        raise UsageError(
            f"{launch.local_size} ranks were started on a host where they see {gpus} GPUs. "
            "Start one rank for each GPU, and let every rank see all of its host's GPUs."
        )
    torch.cuda.set_device(launch.local_rank)
    return torch.device("cuda", launch.local_rank)


def _share_cores(ranks: int) -> None:
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // ranks))
    if sys.platform == "linux":
        # Else gloo's threads pre-empt one another when cores are few, and a small collective takes four times as long.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _join(launch: Launch, device: torch.device) -> None:
    backend = "nccl" if device.type == "cuda" else "gloo"
    store = dist.HashStore() if launch.world_size == 1 else _meeting_point(launch)
    dist.init_process_group(backend, timeout=_TIMEOUT, store=store, rank=launch.rank, world_size=launch.world_size)


def _meeting_point(launch: Launch) -> dist.Store:
    """Left to itself, torch would listen on every interface, even for a job on one host."""
    if launch.rank or os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":  # Then torchrun is listening.
        return dist.TCPStore(launch.host, launch.port, launch.world_size, timeout=_TIMEOUT)
    try:
        one_host = launch.host == LOOPBACK and launch.local_size == launch.world_size
        listener = socket.create_server((LOOPBACK, launch.port)).detach() if one_host else None
        return dist.TCPStore(launch.host, launch.port, launch.world_size, True, _TIMEOUT, master_listen_fd=listener)
    except (OSError, dist.DistNetworkError) as error:
        raise UsageError(
            f"The ranks cannot meet at {launch.host}:{launch.port} ({error}). If another job has that port, choose "
            "another with deepspeed's --master_port, or with MASTER_PORT under srun and mpiexec."
        ) from error


def _own_group(memberships: Tensor, world: Group) -> Group:
    if len(memberships) == 1:
        return world
    handle, _ = dist.new_subgroups_by_enumeration(memberships.tolist(), timeout=_TIMEOUT)
    return Group(memberships.shape[1], dist.get_rank(handle), handle)
