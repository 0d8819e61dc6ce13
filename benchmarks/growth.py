"""What a communicator's set-up costs: mpiexec -n 96 python benchmarks/growth.py"""

import json
import os
import statistics
import time
from pathlib import Path

import numpy as np
from mpi4py import MPI

import acoll


def segment_kib() -> float:
    """The memory behind the segments that this rank has made."""
    names, *rows = map(str.split, Path("/proc/sysvipc/shm").read_text().splitlines())
    return sum(int(row[names.index("rss")]) for row in rows if int(row[names.index("cpid")]) == os.getpid()) / 1024


def private_kib() -> float:
    _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident - shared) * os.sysconf("SC_PAGESIZE") / 1024


def first_call_ms(comm: MPI.Comm, block: np.typing.NDArray[np.float64]) -> float:
    comm.Barrier()
    started = time.perf_counter()
    acoll.allreduce(comm, block, block)
    return float(comm.allreduce(time.perf_counter() - started, MPI.MAX)) * 1e3


def main() -> None:
    world = MPI.COMM_WORLD
    block = np.zeros(1)
    row = {"ranks": world.size, "first_ms": first_call_ms(world, block)}
    comms = [world.Dup() for _ in range(16)]
    for comm in comms:
        comm.Barrier()
    before, shared = private_kib(), segment_kib()
    world.Barrier()
    row["later_ms"] = statistics.median(first_call_ms(comm, block) for comm in comms)
    row["segment_kib"] = world.allreduce(segment_kib() - shared) / world.size / len(comms)
    row["private_kib"] = world.allreduce(private_kib() - before) / world.size / len(comms)
    if world.rank == 0:
        print(json.dumps(row))


if __name__ == "__main__":
    main()
