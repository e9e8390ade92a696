"""Times megastyle and its peers in turn, in one process. See docs/performance.md."""

import argparse
import gc
import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import decoding, operations, preparing, salsa, steps
from benchmarks.case import DEVICE, DTYPE, Case
from benchmarks.memory import peak_growth
from megastyle.data.corpus import Corpus
from megastyle.hardware import keep_freed_memory, measure_matrix_rate, synchronize

BENCHMARKS = {**operations.BENCHMARKS, **steps.BENCHMARKS, **decoding.BENCHMARKS, **preparing.BENCHMARKS}
BENCHMARKS |= salsa.BENCHMARKS


def seconds_of(call: Callable[[], object]) -> float:
    synchronize(DEVICE)
    began = time.perf_counter()
    call()
    synchronize(DEVICE)
    return time.perf_counter() - began


@cache
def bandwidth() -> float:
    """Bytes a second, read and written, in a copy far larger than any cache."""
    source, target = torch.ones(2, 2**27, device=DEVICE)
    return 2 * source.nbytes / min(seconds_of(lambda: target.copy_(source)) for _ in range(5))


def median_seconds(sides: dict, budget: float) -> dict[str, float]:
    """At least two rounds, and more while the budget lasts."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    while (rounds := len(times["ours"])) < 2 or (rounds < 100 and sum(map(sum, times.values())) < budget):
        for name, side in sides.items():
            times[name].append(seconds_of(side))
    return {name: statistics.median(own) for name, own in times.items()}


def measure(name: str, case: Case, arguments: argparse.Namespace) -> dict:
    peers = {peer: side for peer, side in case.peers.items() if not (arguments.eager and peer == "compiled")}
    sides = {"ours": case.ours, **peers}
    for side in sides.values():
        side()  # Compiles, and fills caches.
    memory = {side: case.held.get(side, 0) + peak_growth(call) for side, call in sides.items()}
    seconds = median_seconds(sides, arguments.seconds)
    peer = min(peers, key=seconds.__getitem__)
    result = {
        "name": name,
        "case": case.label,
        "device": torch.cuda.get_device_name() if DEVICE.type == "cuda" else f"cpu x {torch.get_num_threads()}",
        "dtype": str(DTYPE).removeprefix("torch."),
        "peer": peer,
        "speedup": round(seconds[peer] / seconds["ours"], 2),
        "seconds": {side: float(f"{value:.4g}") for side, value in seconds.items()},
        "peak_mb": {side: round(value / 1e6) for side, value in memory.items()},
    }
    if case.flops:
        result["share_of_matrix_rate"] = round(case.flops / seconds["ours"] / measure_matrix_rate(DEVICE, DTYPE), 2)
    if case.bytes_moved:
        result["share_of_bandwidth"] = round(case.bytes_moved / seconds["ours"] / bandwidth(), 2)
    if case.loading:
        result["share_loading"] = round(seconds_of(case.loading) / seconds["ours"], 4)
    return result


def describe(result: dict) -> str:
    sides = [f"{side} {value} s, {result['peak_mb'][side]} MB" for side, value in result["seconds"].items()]
    shares = [f"{key.replace('_', ' ')} {value:.1%}" for key, value in result.items() if key.startswith("share")]
    return f"{result['name']} ({result['case']}): {result['speedup']}x {result['peer']}\n  " + "; ".join(sides + shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)} (default: all)")
    parser.add_argument("--json", action="store_true", help="a JSON line for each case")
    parser.add_argument("--eager", action="store_true", help="leave out the peers under torch.compile")
    parser.add_argument("--seconds", type=float, default=3, help="spent on a quick case (default: 3)")
    parser.add_argument("--first", action="store_true", help="only the first, smallest case of each")
    parser.add_argument("--corpus", type=Path, help="real texts, for the training steps and for prepare")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
    corpus = Corpus(arguments.corpus) if arguments.corpus else None
    keep_freed_memory()  # As megastyle's commands do. In one process, the peers gain from it as well.
    for name in arguments.names or BENCHMARKS:
        for build in BENCHMARKS[name][: 1 if arguments.first else None]:
            torch.manual_seed(0)
            with build(corpus) as case:
                result = measure(name, case, arguments)
            print(json.dumps(result) if arguments.json else describe(result), flush=True)
            del case
            torch.compiler.reset()
            gc.collect()


if __name__ == "__main__":
    main()
