"""Which launcher started this process, and what it says about the ranks."""

import os
import socket
import subprocess
from dataclasses import dataclass
from functools import cache

from megastyle.errors import UsageError

LOOPBACK = "127.0.0.1"
_ADDRESS_BYTES = 300


@dataclass(frozen=True)
class Launch:
    launcher: str = "none"
    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_size: int = 1
    host: str = LOOPBACK
    port: int = 0


def announced_rank() -> int:
    """The rank, without the cost of `detect_launch` or the need for the other ranks to take part."""
    names = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
    return next((int(os.environ[name]) for name in names if name in os.environ), 0)


@cache
def detect_launch() -> Launch:
    # Innermost launcher first: torchrun and mpiexec are often started by srun, and inherit its variables.
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return _from_torch()
    if "OMPI_COMM_WORLD_SIZE" in os.environ or "MPI_LOCALNRANKS" in os.environ:
        return _from_mpi()
    # A shell from `srun --pty` has the variables of all its step's tasks, but is the only one that runs.
    if "SLURM_STEP_NUM_TASKS" in os.environ and not ("SLURM_PTY_PORT" in os.environ and os.isatty(0)):
        return _from_slurm()
    return Launch()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def _from_torch() -> Launch:
    env = os.environ
    return Launch(
        launcher="deepspeed" if "CROSS_RANK" in env else "torchrun",
        rank=int(env["RANK"]),
        world_size=int(env["WORLD_SIZE"]),
        local_rank=int(env.get("LOCAL_RANK", env["RANK"])),
        local_size=int(env.get("LOCAL_SIZE") or env.get("LOCAL_WORLD_SIZE") or env["WORLD_SIZE"]),
        host=env.get("MASTER_ADDR", LOOPBACK),
        port=int(env.get("MASTER_PORT", 29500)),
    )


def _from_mpi() -> Launch:
    try:
        from mpi4py import MPI
    except ImportError as error:
        raise UsageError("Training under mpiexec needs mpi4py. Install it with `pip install mpi4py`.") from error
    world = MPI.COMM_WORLD
    node = world.Split_type(MPI.COMM_TYPE_SHARED)
    if node.Get_size() != int(os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE") or os.environ["MPI_LOCALNRANKS"]):
        raise UsageError("mpi4py does not see mpiexec's ranks. Use the mpiexec of the MPI library that mpi4py loads.")
    own_host = LOOPBACK if node.Get_size() == world.Get_size() else socket.gethostname()
    proposal = f"{os.environ.get('MASTER_ADDR', own_host)} {os.environ.get('MASTER_PORT') or free_port()}"
    address = bytearray(proposal.ljust(_ADDRESS_BYTES).encode())
    world.Bcast(address, root=0)
    host, port = address.decode().split()
    return Launch("mpiexec", world.Get_rank(), world.Get_size(), node.Get_rank(), node.Get_size(), host, int(port))


def _from_slurm() -> Launch:
    env = os.environ
    host = LOOPBACK
    if int(env["SLURM_STEP_NUM_NODES"]) > 1:
        listing = ["scontrol", "show", "hostnames", env["SLURM_STEP_NODELIST"]]
        host = subprocess.run(listing, capture_output=True, text=True, check=True).stdout.split()[0]
    # Every rank must reach the same port unaided, and jobs that share a node must not.
    port = 15000 + (int(env["SLURM_JOB_ID"]) * 8 + int(env["SLURM_STEP_ID"])) % 14000
    return Launch(
        launcher="srun",
        rank=int(env["SLURM_PROCID"]),
        world_size=int(env["SLURM_STEP_NUM_TASKS"]),
        local_rank=int(env["SLURM_LOCALID"]),
        local_size=len(env["SLURM_GTIDS"].split(",")),
        host=env.get("MASTER_ADDR", host),
        port=int(env.get("MASTER_PORT", port)),
    )
