"""Point-to-point calls, round a ring of the ranks."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

from workloads import Step

comm = MPI.COMM_WORLD
ahead, behind = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size


def lap(token: object, numbers: Callable[[Any], Any] = lambda result: result) -> Step:
    def step() -> Any:
        if comm.rank == 0:
            comm.send(token, ahead)
        arrived = comm.recv(source=behind)
        if comm.rank != 0:
            comm.send(arrived, ahead)
        return numbers(arrived)

    return step


def shift(count: int, blocking: bool) -> Step:
    sent, received = np.full(count, comm.rank + 1.0), np.zeros(count)

    def at_once() -> Any:
        comm.Sendrecv(sent, ahead, recvbuf=received, source=behind)
        return received

    def with_requests() -> Any:
        MPI.Request.Waitall([comm.Irecv(received, behind), comm.Isend(sent, ahead)])
        return received

    return at_once if blocking else with_requests


WORKLOADS: dict[str, Callable[[], Step]] = {
    "`send` and `recv` of an int, there and back": lambda: lap(3),
    "the same with a dict": lambda: lap({"rate": 0.5, "grid": (8, 8), "path": "out"}, lambda result: result["rate"]),
    "the same with an array of 80 B": lambda: lap(np.ones(10)),
    "the same with an array of 64 KiB": lambda: lap(np.ones(8 << 10)),
    "the same with an array of 8 MiB": lambda: lap(np.ones(1 << 20)),
    "`Sendrecv` of 8 B": functools.partial(shift, 1, True),
    "`Sendrecv` of 64 KiB": functools.partial(shift, 8 << 10, True),
    "`Irecv`, `Isend` and `Waitall` of 8 B": functools.partial(shift, 1, False),
}
