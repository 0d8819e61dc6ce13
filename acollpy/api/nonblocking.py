"""The nonblocking collectives. Each takes the arguments of the blocking one, and returns without waiting for a peer."""

from typing import TYPE_CHECKING

from acollpy.model.arguments import Arguments, Buffer, Op
from acollpy.model.collectives import COLLECTIVES
from acollpy.runtime import engine

if TYPE_CHECKING:
    from mpi4py import MPI

    from acollpy.nonblocking.requests import Request


def _post(
    comm: "MPI.Comm", collective: str, algorithm: str | None, sbuf: Buffer, rbuf: Buffer, op: Op = None, root: int = 0
) -> "Request":
    if algorithm is not None and not isinstance(algorithm, str):
        raise TypeError(f"algorithm must be a name or None, not {type(algorithm)}")
    call = Arguments(COLLECTIVES.index(collective), sbuf, rbuf, op, root, algorithm)
    if not engine.AVAILABLE:
        from acollpy.fallback import portable
        from acollpy.nonblocking import library

        return library.post(comm, call, portable.WHY)
    from acollpy.nonblocking import lanes

    return lanes.post(comm, call)


def iallreduce(
    comm: "MPI.Comm", sbuf: Buffer, rbuf: Buffer, op: Op = None, *, algorithm: str | None = None
) -> "Request":
    """Start an allreduce. Leave the buffers alone until the request's `test` or `wait` finds it complete."""
    return _post(comm, "allreduce", algorithm, sbuf, rbuf, op)


def ialltoall(comm: "MPI.Comm", sbuf: Buffer, rbuf: Buffer, *, algorithm: str | None = None) -> "Request":
    """Start an alltoall. Leave the buffers alone until the request's `test` or `wait` finds it complete."""
    return _post(comm, "alltoall", algorithm, sbuf, rbuf)


def iallgather(comm: "MPI.Comm", sbuf: Buffer, rbuf: Buffer, *, algorithm: str | None = None) -> "Request":
    """Start an allgather. Leave the buffers alone until the request's `test` or `wait` finds it complete."""
    return _post(comm, "allgather", algorithm, sbuf, rbuf)


def ireduce_scatter_block(
    comm: "MPI.Comm", sbuf: Buffer, rbuf: Buffer, op: Op = None, *, algorithm: str | None = None
) -> "Request":
    """Start a reduce_scatter_block. Leave the buffers alone until the request's `test` or `wait` finds it complete."""
    return _post(comm, "reduce_scatter_block", algorithm, sbuf, rbuf, op)


def ibcast(comm: "MPI.Comm", buf: Buffer, root: int = 0, *, algorithm: str | None = None) -> "Request":
    """Start a bcast. Leave the buffer alone until the request's `test` or `wait` finds it complete."""
    return _post(comm, "bcast", algorithm, None, buf, root=root)
