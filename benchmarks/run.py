"""Times megastyle and its peers in turn, in one process. See docs/performance.md."""

import argparse
import gc
import json
import statistics
import sys
import time
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import decoding, operations, preparing, steps
from benchmarks.case import DEVICE, DTYPE, Case
from megastyle.hardware import keep_freed_memory, measure_matrix_rate, synchronize

BENCHMARKS = {**operations.BENCHMARKS, **steps.BENCHMARKS, **decoding.BENCHMARKS, **preparing.BENCHMARKS}


def median_seconds(sides: dict, budget: float) -> dict[str, float]:
    """After a round to warm up, at least two rounds, and more while the budget lasts."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    while (rounds := len(times["ours"])) < 3 or (rounds < 100 and sum(sum(t[1:]) for t in times.values()) < budget):
        for name, side in sides.items():
            synchronize(DEVICE)
            began = time.perf_counter()
            side()
            synchronize(DEVICE)
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(own[1:]) for name, own in times.items()}


def measure(name: str, case: Case, arguments: argparse.Namespace) -> dict:
    peers = {peer: side for peer, side in case.peers.items() if not (arguments.eager and peer == "compiled")}
    seconds = median_seconds({"ours": case.ours, **peers}, arguments.seconds)
    peer = min(peers, key=seconds.__getitem__)
    result = {
        "name": name,
        "case": case.label,
        "device": torch.cuda.get_device_name() if DEVICE.type == "cuda" else f"cpu x {torch.get_num_threads()}",
        "dtype": str(DTYPE).removeprefix("torch."),
        "peer": peer,
        "speedup": round(seconds[peer] / seconds["ours"], 2),
        "seconds": {side: float(f"{value:.4g}") for side, value in seconds.items()},
    }
    if case.flops:
        result["share_of_matrix_rate"] = round(case.flops / seconds["ours"] / measure_matrix_rate(DEVICE, DTYPE), 2)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)} (default: all)")
    parser.add_argument("--json", action="store_true", help="a JSON line for each case")
    parser.add_argument("--eager", action="store_true", help="leave out the peers under torch.compile")
    parser.add_argument("--seconds", type=float, default=3, help="spent on a quick case (default: 3)")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
    keep_freed_memory()  # As megastyle's commands do. In one process, the peers gain from it as well.
    for name in arguments.names or BENCHMARKS:
        torch.manual_seed(0)
        for case in BENCHMARKS[name]():
            result = measure(name, case, arguments)
            line = f"{name:<15}{case.label:<38}{result['speedup']:5.2f}x {result['peer']:<20}{result['seconds']}"
            print(json.dumps(result) if arguments.json else line, flush=True)
        gc.collect()


if __name__ == "__main__":
    main()
