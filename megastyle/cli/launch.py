"""Train under deepspeed, torchrun, srun or mpiexec. With no recipe or corpus, train the demo."""

import os
import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path

from megastyle.cli import train
from megastyle.cli.ranks import start_ranks_if_asked
from megastyle.errors import UsageError
from megastyle.parallel.launcher import Launch, detect_launch, free_port

_RANK_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_SIZE", "CROSS_RANK", "CROSS_SIZE")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("recipe", nargs="?", default="demo", help="a YAML file or a recipe's name (default: demo)")
    train.add_options(parser)
    parser.add_argument("--num_gpus", type=int, metavar="N", help="ranks on each host; CPU ranks if it has no GPU")
    parser.add_argument("--local_rank", help=SUPPRESS)


def run(arguments: Namespace) -> None:
    start_ranks_if_asked(arguments)
    if "=" in arguments.recipe:
        arguments.recipe, arguments.overrides = "demo", [arguments.recipe, *arguments.overrides]
    if arguments.num_gpus is not None and arguments.dry_run:
        arguments.ranks = arguments.ranks or arguments.num_gpus
    elif arguments.num_gpus is not None:
        _ensure_ranks(arguments.num_gpus, detect_launch())
    arguments.out = arguments.out or Path("runs", Path(arguments.recipe).stem)
    with ExitStack() as held:
        if arguments.corpus is None and not arguments.dry_run:
            from megastyle.demo.corpus import demo_corpus

            if detect_launch().rank == 0:
                print("There is no --corpus, so this trains on the demo corpus.", file=sys.stderr)
            arguments.corpus = held.enter_context(demo_corpus())
        train.run(arguments)


def _ensure_ranks(wanted: int, launch: Launch) -> None:
    """`deepspeed` ignores a --num_gpus that follows the script, so a lone rank starts it again with the flag first."""
    if wanted < 1:
        raise UsageError(f"--num_gpus is {wanted}; it must be 1 or more.")
    if launch.local_size == wanted:
        return
    import torch

    if 0 < (gpus := torch.cuda.device_count()) < wanted:
        raise UsageError(f"--num_gpus {wanted} needs {wanted} GPUs, and this host shows {gpus}. Use --num_gpus {gpus}.")
    if launch.world_size > 1 or launch.launcher not in ("none", "deepspeed"):
        raise UsageError(
            f"--num_gpus {wanted} was given, but {launch.launcher} started {launch.local_size} on this host. "
            f"Give the number to the launcher instead: deepspeed --num_gpus {wanted} {sys.argv[0]} ..."
        )
    for name in _RANK_VARIABLES:
        os.environ.pop(name, None)
    launcher = [sys.executable, "-m", "deepspeed.launcher.runner", f"--hostfile={os.devnull}"]
    if gpus and (visible := os.environ.get("CUDA_VISIBLE_DEVICES")):
        # Given --num_gpus, deepspeed would ignore this choice and take the host's first GPUs.
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible.split(",")[:wanted])
    else:
        launcher.append(f"--num_gpus={wanted}")
    words = [word for word in sys.argv if not word.startswith("--local_rank")]
    os.execv(sys.executable, [*launcher, f"--master_port={free_port()}", *words])
