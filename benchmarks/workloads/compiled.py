"""Collectives called from C, by a library that ctypes loads. It needs the MPI library's mpicc on PATH."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

from acollpy.base.text import format_size
from workloads import Step

comm = MPI.COMM_WORLD
CALLS = {8: 1000, 4 << 10: 100, 32 << 10: 100, 2 << 20: 1}


@functools.cache
def library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_suffix(".c"), f"{folder}/loops.so"
        subprocess.run(["mpicc", "-O2", "-fPIC", "-shared", source, "-o", built], check=True, timeout=120)
        return ctypes.CDLL(built)


def loop(name: str, size: int) -> Step:
    count, function = size // 8, library()[name]
    sent, received = np.random.default_rng(comm.rank).random((2, comm.size * count))
    arguments = (sent.ctypes.data_as(ctypes.c_void_p), received.ctypes.data_as(ctypes.c_void_p), count, CALLS[size])

    def step() -> Any:
        function(*arguments)
        return received

    return step


WORKLOADS = {
    f"`MPI_{name.capitalize()}` of {format_size(size)}{f', {calls} times' * (calls > 1)}": functools.partial(
        loop, name, size
    )
    for name in ("allreduce", "alltoall", "allgather")
    for size, calls in CALLS.items()
}
