"""A call as a value."""

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from acollpy.model.collectives import ROWS, Collective
from acollpy.model.elements import Operation

if TYPE_CHECKING:
    from mpi4py import MPI

# An array, or any of mpi4py's ways to describe a buffer.
Buffer: TypeAlias = Any
Op: TypeAlias = "MPI.Op | Operation | None"


class Arguments(NamedTuple):
    """The buffer of bcast is `rbuf`. A call `as_mpi` comes by one of mpi4py's methods, and has mpi4py's meaning."""

    number: int  # Of the collective, in ROWS.
    sbuf: Buffer = None
    rbuf: Buffer = None
    op: Op = None
    root: int = 0
    algorithm: str | None = None
    as_mpi: bool = False
    counts: Any = None

    @property
    def row(self) -> Collective:
        return ROWS[self.number]

    @property
    def collective(self) -> str:
        return ROWS[self.number].name
