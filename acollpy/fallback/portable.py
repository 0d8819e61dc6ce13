"""The collectives where the engine can't exist: every call goes to the MPI library."""

from typing import TYPE_CHECKING

import numpy as np

from acollpy.fallback.calls import call_library
from acollpy.model import elements
from acollpy.model.arguments import Arguments, Buffer, Op
from acollpy.model.collectives import COLLECTIVES

if TYPE_CHECKING:
    from mpi4py import MPI

WHY = "acoll's own algorithms need 64-bit Linux"


def _call(comm: "MPI.Comm", collective: str, algorithm: str | None, *rest: Buffer) -> None:
    call = Arguments(COLLECTIVES.index(collective), *rest)._replace(algorithm=algorithm)
    if call.op is not elements.AVG:
        call_library(comm, call, WHY)
        return
    receives = collective != "reduce" or comm.Get_rank() == call.root
    result = np.asarray(call.rbuf if receives else call.sbuf)
    if result.dtype.kind not in "fc":
        elements.refuse_pairing(elements.element_of(result.dtype), elements.OPERATIONS.index("AVG"))
    call_library(comm, call._replace(op=None), WHY)
    if receives:
        result /= comm.Get_size()


def alltoall(comm: "MPI.Comm", sbuf: Buffer, rbuf: Buffer, *, algorithm: str | None = None) -> None:
    _call(comm, "alltoall", algorithm, sbuf, rbuf)


def alltoallv(comm: "MPI.Comm", sbuf: Buffer, rbuf: Buffer, *, algorithm: str | None = None) -> None:
    _call(comm, "alltoallv", algorithm, sbuf, rbuf)


def alltoallw(comm: "MPI.Comm", sbuf: Buffer, rbuf: Buffer, *, algorithm: str | None = None) -> None:
    _call(comm, "alltoallw", algorithm, sbuf, rbuf)


def allgather(comm: "MPI.Comm", sbuf: Buffer, rbuf: Buffer, *, algorithm: str | None = None) -> None:
    _call(comm, "allgather", algorithm, sbuf, rbuf)


def allgatherv(comm: "MPI.Comm", sbuf: Buffer, rbuf: Buffer, *, algorithm: str | None = None) -> None:
    _call(comm, "allgatherv", algorithm, sbuf, rbuf)


def allreduce(comm: "MPI.Comm", sbuf: Buffer, rbuf: Buffer, op: Op = None, *, algorithm: str | None = None) -> None:
    _call(comm, "allreduce", algorithm, sbuf, rbuf, op)


def reduce_scatter_block(
    comm: "MPI.Comm", sbuf: Buffer, rbuf: Buffer, op: Op = None, *, algorithm: str | None = None
) -> None:
    _call(comm, "reduce_scatter_block", algorithm, sbuf, rbuf, op)


def reduce(
    comm: "MPI.Comm", sbuf: Buffer, rbuf: Buffer, op: Op = None, root: int = 0, *, algorithm: str | None = None
) -> None:
    _call(comm, "reduce", algorithm, sbuf, rbuf, op, root)


def bcast(comm: "MPI.Comm", buf: Buffer, root: int = 0, *, algorithm: str | None = None) -> None:
    _call(comm, "bcast", algorithm, None, buf, None, root)


def barrier(comm: "MPI.Comm", *, algorithm: str | None = None) -> None:
    _call(comm, "barrier", algorithm)
