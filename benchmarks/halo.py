"""acoll.Halo beside NumPy indexing plus Neighbor_alltoallv: mpiexec -n 2 python benchmarks/halo.py

Each rank owns a range of rows, and wants a random quarter of the others', sorted. That is the baseline's best case,
as it receives straight into the array. Times are medians of the slowest rank's, in batches that take turns.
"""

import statistics
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI
from turns import Result, race

import acoll

sys.path.append(str(Path(__file__).resolve().parents[1]))

from examples.maxcut.links import PlainHalo

comm = MPI.COMM_WORLD


def compare(calls: list[Callable[[Any], None]], x: Any) -> list[Result]:
    results = [x.copy() for _ in calls]
    for call, result in zip(calls, results, strict=True):
        call(result)
    if not comm.allreduce(np.array_equal(*results), MPI.LAND):
        sys.exit("acoll and the baseline give different results")
    return race([timeit.Timer(partial(call, x)) for call in calls])


def main() -> None:
    if comm.size < 2:
        sys.exit("this needs two ranks or more: mpiexec -n 2 python benchmarks/halo.py")
    random, ratios = np.random.default_rng(comm.rank), dict[str, list[float]]()
    lines = ["| call | halo rows | float32 per row | mpi4py, µs | acoll, µs | ratio |", "|---|--:|--:|--:|--:|--:|"]
    for rows in (100, 1000, 10_000, 100_000):
        owned = np.arange(4 * rows) + 4 * rows * comm.rank
        halo = np.sort(random.choice(np.setdiff1d(np.arange(4 * rows * comm.size), owned), rows, replace=False))
        peers = PlainHalo(comm, owned, halo), acoll.Halo(comm, owned, halo)
        for width in (1, 16, 64):
            x = random.random((5 * rows, width), np.float32)
            for name in ("exchange", "accumulate"):
                plain, ours = compare([getattr(peer, name) for peer in peers], x)
                ratios.setdefault(name, []).append(ours.ratio)
                times = f"{plain.microseconds:.1f} | {ours.microseconds:.1f} | {ours.ratio:.2f}"
                lines.append(f"| {name} | {rows} | {width} | {times} |")
    if comm.rank == 0:
        print(*lines, "", sep="\n")
        for name, each in ratios.items():
            print(f"{name}: geometric mean {statistics.geometric_mean(each):.2f}, least {min(each):.2f}")


if __name__ == "__main__":
    main()
