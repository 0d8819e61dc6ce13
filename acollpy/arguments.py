"""A call as a value, and how the MPI library makes it."""

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from acollpy import catalog
from acollpy.elements import AVG, Operation
from acollpy.kinds import COLLECTIVES, REDUCTIONS, ROOTED

if TYPE_CHECKING:
    from mpi4py import MPI

# An array, or any of mpi4py's ways to describe a buffer.
Buffer: TypeAlias = Any
Op: TypeAlias = "MPI.Op | Operation | None"


class Arguments(NamedTuple):
    """The buffer of bcast is `rbuf`. A `strict` call comes from a wrapped communicator, and has mpi4py's meaning."""

    number: int  # Of the collective, in COLLECTIVES.
    sbuf: Buffer = None
    rbuf: Buffer = None
    op: Op = None
    root: int = 0
    algorithm: str | None = None
    strict: bool = False

    @property
    def collective(self) -> str:
        return COLLECTIVES[self.number]


def for_library(call: Arguments) -> list[object]:
    """What mpi4py's method for the collective takes after the communicator."""
    from mpi4py import MPI

    collective = call.collective
    twice = call.sbuf is call.rbuf and not call.strict and not collective.startswith("allgather")
    buffers = [MPI.IN_PLACE if twice else call.sbuf, call.rbuf]
    values: list[object] = {"barrier": [], "bcast": [call.rbuf]}.get(collective, buffers)
    if collective in REDUCTIONS:
        values.append(MPI.SUM if call.op is None and not call.strict else call.op)
    return [*values, call.root] if collective in ROOTED else values


def call_library(comm: "MPI.Comm", call: Arguments, why: str) -> None:
    """Make the call through mpi4py. `why` tells a caller who insists on something else why that can't be."""
    from mpi4py import MPI

    if call.algorithm is not None:
        forced = catalog.parse(call.collective, call.algorithm, None)
        if forced.name != "mpi" and (comm.Is_inter() or comm.Get_size() > 1):
            raise ValueError(f"{call.collective} can't run {str(forced)!r} here: {why}")
    if call.op is AVG:
        raise TypeError(f"op can't be acoll.AVG here: {why}")
    if call.collective == "reduce" and not call.strict and not comm.Is_inter() and comm.Get_rank() != call.root:
        # MPI has the in-place form only on the root.
        call = call._replace(sbuf=call.rbuf if call.sbuf is None or call.sbuf is MPI.IN_PLACE else call.sbuf, rbuf=None)
    getattr(MPI.Comm, call.collective.capitalize())(comm, *for_library(call))
