"""Single calls as programs make them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

from workloads import Step

comm = MPI.COMM_WORLD
sent, received = np.full(1, comm.rank + 1.0), np.zeros(1)


def on_object(method: str, given: object, numbers: Callable[[Any], Any] = lambda result: result) -> Callable[[], Step]:
    return lambda: lambda: numbers(getattr(comm, method)(given))


def nonblocking() -> Any:
    comm.Iallreduce(sent, received).Wait()
    return received


def short_lived() -> Any:
    part = comm.Split(comm.rank // 2)
    part.Allreduce(sent, received)
    part.Free()
    return received


def short_lived_nonblocking() -> Any:
    own = comm.Dup()
    own.Iallreduce(sent, received).Wait()
    own.Free()
    return received


def new_types(edge: int) -> Step:
    """A transpose whose datatypes are made for each call."""
    rows = edge // comm.size
    wide, tall = np.full((rows, edge), comm.rank + 1.0), np.zeros((edge, rows))

    def step() -> Any:
        block = MPI.DOUBLE.Create_vector(rows, rows, edge).Commit()
        starts = [8 * rows * k for k in range(comm.size)]
        ones, whole = [1] * comm.size, [rows * rows] * comm.size
        comm.Alltoallw(
            [wide, ones, starts, [block] * comm.size],
            [tall, whole, [rows * s for s in starts], [MPI.DOUBLE] * comm.size],
        )
        block.Free()
        return tall[-1]

    return step


WORKLOADS: dict[str, Callable[[], Step]] = {
    "`allreduce` of a float": on_object("allreduce", 0.25),
    "`allreduce` of a NumPy scalar": on_object("allreduce", np.float32(0.25)),
    "`allreduce` of an array of 80 B": on_object("allreduce", np.ones(10)),
    "`allreduce` of an array of 2 MB": on_object("allreduce", np.ones(250_000)),
    "`bcast` of a dict": on_object(
        "bcast", {"rate": 0.5, "grid": (8, 8), "path": "out"}, lambda result: result["rate"]
    ),
    "`allgather` of a tuple": on_object("allgather", (comm.rank, 12)),
    "`Iallreduce` of 8 B, and `Wait`": lambda: nonblocking,
    "`Alltoallw` of 128² numbers with a new datatype": functools.partial(new_types, 128),
    "`Split`, `Allreduce`, `Free`": lambda: short_lived,
    "`Dup`, `Iallreduce`, `Wait`, `Free`": lambda: short_lived_nonblocking,
}
