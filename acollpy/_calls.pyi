"""The functions of cext/python."""

from collections.abc import Callable
from typing import Any, TypeAlias

from mpi4py import MPI
from numpy.typing import NDArray

from acollpy.model.arguments import Arguments, Buffer, Op

_Side: TypeAlias = tuple[int, int, tuple[int, int, MPI.Datatype] | bool | None]

def alltoall(comm: MPI.Comm, sbuf: Buffer, rbuf: Buffer, *, algorithm: str | None = None) -> None:
    """Send block k of sbuf to rank k, and receive block k of rbuf from it."""

def alltoallv(comm: MPI.Comm, sbuf: Buffer, rbuf: Buffer, *, algorithm: str | None = None) -> None:
    """An alltoall with a count and a displacement for each rank."""

def alltoallw(comm: MPI.Comm, sbuf: Buffer, rbuf: Buffer, *, algorithm: str | None = None) -> None:
    """An alltoall with a count, a displacement in bytes and a datatype for each rank."""

def allgather(comm: MPI.Comm, sbuf: Buffer, rbuf: Buffer, *, algorithm: str | None = None) -> None:
    """Put rank k's sbuf in block k of every rank's rbuf."""

def allgatherv(comm: MPI.Comm, sbuf: Buffer, rbuf: Buffer, *, algorithm: str | None = None) -> None:
    """An allgather with a count and a displacement for each rank."""

def allreduce(comm: MPI.Comm, sbuf: Buffer, rbuf: Buffer, op: Op = None, *, algorithm: str | None = None) -> None:
    """Combine all ranks' sbuf by op, MPI.SUM by default, into every rank's rbuf."""

def reduce_scatter_block(
    comm: MPI.Comm, sbuf: Buffer, rbuf: Buffer, op: Op = None, *, algorithm: str | None = None
) -> None:
    """Combine block k of all ranks' sbuf by op, MPI.SUM by default, into rank k's rbuf."""

def reduce(
    comm: MPI.Comm, sbuf: Buffer, rbuf: Buffer, op: Op = None, root: int = 0, *, algorithm: str | None = None
) -> None:
    """Combine all ranks' sbuf by op, MPI.SUM by default, into the root's rbuf."""

def bcast(comm: MPI.Comm, buf: Buffer, root: int = 0, *, algorithm: str | None = None) -> None:
    """Copy the root's buf to every other rank's."""

def barrier(comm: MPI.Comm, *, algorithm: str | None = None) -> None:
    """Wait until every rank has arrived."""

# A `binding` is the capsule that `bind` returns. Calls accept it in place of the communicator.
def bind(owner: object, context_address: int, comm: MPI.Comm | None, /) -> Any: ...
def owner_of(comm: object, /) -> Any: ...
def forget_choices(binding: object, /) -> None: ...
def intercept(
    binding: object, function: Callable[[Arguments], None] | None, /
) -> Callable[[Arguments], None] | None: ...
def all_on_device(binding: object, /) -> bool: ...
def replay(comm: object, arguments: Arguments, /) -> None: ...
def describe(
    arguments: Arguments, rank: int, size: int, /
) -> tuple[int, int, int, int, int, int, _Side | None, _Side | None]:
    """Refuse what the call would refuse, or return its block, element, op, root, sizes in tables and stats, and sides.

    A side is an address, its bytes of data, and how they lie: None if end to end, (count, displacement, datatype), or
    True for a strided array and for the v and w forms. No data is touched, so arrays may stand at device addresses.
    """

def from_dlpack(capsule: object, name: str, /) -> NDArray[Any]: ...
def observe(observer: object, /) -> None: ...
def methods_for(cls: type, /) -> dict[str, Any]: ...
def update_type(cls: type, members: dict[str, Any], /) -> None: ...
def memory_handler(automatic: bool, /) -> object: ...
def set_memory_handler(handler: object, /) -> object: ...
