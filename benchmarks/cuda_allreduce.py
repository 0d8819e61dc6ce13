"""Allreduce of float32 on ranks that share one GPU, beside pinned staging around mpi4py and a device-to-device copy.

mpiexec -n 2 python benchmarks/cuda_allreduce.py
"""

import argparse
import statistics
import time

import numpy as np
from mpi4py import MPI

from acollpy.base.text import format_size, parse_size
from acollpy.bench.candidate import AUTOMATIC, Candidate
from acollpy.bench.cuda import CudaBuffers
from acollpy.bench.timings import LIBRARY
from acollpy.bench.workload import Workload
from acollpy.cuda import driver
from acollpy.model.collectives import BY_NAME

SPEED_UPS = {1 << 10: 2, 1 << 20: 10, 16 << 20: 100}
SHARE_OF_COPY = 0.7


def seconds(candidate: Candidate, calls: int) -> float:
    """The median call, each as slow as its slowest rank."""
    if not candidate.is_right():
        raise SystemExit(f"{candidate.name} gives a wrong result at {candidate.workload.size} bytes")
    times = candidate.seconds(3 + calls)[3:]
    candidate.workload.comm.Allreduce(MPI.IN_PLACE, times, MPI.MAX)
    return float(np.median(times))


def copy_rate(buffers: CudaBuffers, nbytes: int) -> float:
    """Bytes read and written in a second."""
    source, target = (buffers.create(nbytes, np.dtype(np.uint8)) for _ in range(2))
    times = []
    for _ in range(7):
        start = time.perf_counter()
        for _ in range(10):
            driver.copy(target.data.ptr, source.data.ptr, nbytes, driver.LEGACY_STREAM)
        driver.finish(driver.LEGACY_STREAM)
        times.append((time.perf_counter() - start) / 10)
    return 2 * nbytes / statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=parse_size, default="256M", help="the size to compare with the copy")
    largest, comm = parser.parse_args().largest, MPI.COMM_WORLD
    try:
        buffers = CudaBuffers(comm)
    except ValueError as error:
        if comm.rank == 0:
            print(f"skipped: {error}")
        return
    lines = [f"allreduce on {comm.size} ranks"]
    for size, target in SPEED_UPS.items():
        if size <= largest:
            work = Workload(comm, BY_NAME["allreduce"], size, "MPI_FLOAT", buffers)
            ours, theirs = (seconds(Candidate(name, work), 30) for name in (AUTOMATIC, LIBRARY))
            lines.append(
                f"{format_size(size):>8}: acoll {ours * 1e6:9.1f} us, pinned staging {theirs * 1e6:9.1f} us: "
                f"{theirs / ours:6.1f}x (target {target}x)"
            )
    work = Workload(comm, BY_NAME["allreduce"], largest, "MPI_FLOAT", buffers)
    rate = 2 * comm.size * largest / seconds(Candidate(AUTOMATIC, work), 20)
    if comm.rank == 0:
        copy = copy_rate(buffers, largest)
        lines.append(
            f"{format_size(largest):>8}: acoll reads and writes {rate / 1e9:.0f} GB/s, a copy {copy / 1e9:.0f} GB/s: "
            f"{rate / copy:.0%} (target {SHARE_OF_COPY:.0%})"
        )
        print("\n".join(lines), flush=True)
    comm.Barrier()


if __name__ == "__main__":
    main()
