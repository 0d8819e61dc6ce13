"""Time spent posting and waiting, by acoll.iallreduce and by comm.Iallreduce: mpiexec -n 2 python overlap.py

The work is a sleep, as when a GPU computes, or a Python loop, which needs a spare core for each rank to overlap with.
"""

import statistics
import time
from collections.abc import Callable

import numpy as np
from mpi4py import MPI

import acoll
from acollpy.fallback.methods import original

SIZES, ROUNDS, WORK_SECONDS = (4, 1 << 20, 1 << 24), 15, 0.03
comm = MPI.COMM_WORLD


def compute() -> None:
    end = time.perf_counter() + WORK_SECONDS
    while time.perf_counter() < end:
        pass


WORK = {"none": lambda: None, "sleep": lambda: time.sleep(WORK_SECONDS), "Python": compute}


def exposed(post: Callable[[], Callable[[], object]], work: Callable[[], None]) -> float:
    """The slowest rank's microseconds in posting and waiting."""
    comm.Barrier()
    started = time.perf_counter()
    wait = post()
    posted = time.perf_counter()
    work()
    worked = time.perf_counter()
    wait()
    return float(comm.allreduce(time.perf_counter() - worked + posted - started, MPI.MAX)) * 1e6


def compare(size: int, name: str) -> None:
    vector = np.zeros(size // 4, np.float32)
    library = original("Iallreduce")
    posts = (lambda: acoll.iallreduce(comm, None, vector).wait, lambda: library(comm, MPI.IN_PLACE, vector).Wait)
    rounds = [[exposed(post, WORK[name]) for post in posts] for _ in range(ROUNDS)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    if comm.rank == 0:
        print(f"{size:>10}{name:>8}{ours:12.1f}{theirs:12.1f}{theirs / ours:8.2f}", flush=True)


if __name__ == "__main__":
    acoll.barrier(comm)  # Until a blocking call has set it up, nonblocking ones are the library's.
    if comm.rank == 0:
        print(f"{'bytes':>10}{'work':>8}{'acoll, µs':>12}{'MPI, µs':>12}{'ratio':>8}")
    for size in SIZES:
        for name in WORK:
            compare(size, name)
