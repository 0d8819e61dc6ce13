"""What a short-lived communicator costs: Dup, one allreduce, Free. `mpiexec -n 2 python benchmarks/set_up.py`"""

import statistics
import time
from collections.abc import Callable

import numpy as np
from mpi4py import MPI

import acoll

ROUNDS = 500


def main() -> None:
    world, values = MPI.COMM_WORLD, np.zeros(4)
    contenders: dict[str, Callable[..., None]] = {"acoll": acoll.allreduce, "mpi4py": MPI.Comm.Allreduce}
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, allreduce in contenders.items():
            world.Barrier()
            started = time.perf_counter()
            comm = world.Dup()
            allreduce(comm, MPI.IN_PLACE, values)
            comm.Free()
            seconds[name].append(time.perf_counter() - started)
    ours, theirs = (world.allreduce(statistics.median(times), MPI.MAX) * 1e6 for times in seconds.values())
    if world.rank == 0:
        print(f"{world.size} ranks, median: acoll {ours:.0f} us, mpi4py {theirs:.0f} us, {ours - theirs:.0f} us more")


if __name__ == "__main__":
    main()
