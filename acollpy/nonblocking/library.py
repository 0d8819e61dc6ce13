"""Nonblocking calls by the MPI library, with the results that the engine would give."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from acollpy import catalog
from acollpy.fallback.calls import for_library
from acollpy.model import elements
from acollpy.model.arguments import Arguments
from acollpy.model.collectives import REDUCTIONS
from acollpy.nonblocking.requests import LibraryRequest
from acollpy.runtime import engine, settings, stats
from acollpy.uneven import arithmetic

# Some libraries take no count above 2**31 - 1.
PIECE = 2**30

_Started = tuple[list[MPI.Request], Callable[[], object]]


@contextlib.contextmanager
def bytes_type(nbytes: int) -> Iterator[tuple[int, MPI.Datatype]]:
    """A count and a datatype for that many bytes."""
    if nbytes <= PIECE:
        yield nbytes, MPI.BYTE
        return
    pieces, rest = divmod(nbytes, PIECE)
    piece = MPI.BYTE.Create_contiguous(PIECE)
    whole = MPI.Datatype.Create_struct([pieces, rest], [0, nbytes - rest], [piece, MPI.BYTE]).Commit()
    try:
        yield 1, whole
    finally:
        whole.Free()
        piece.Free()


def post(comm: MPI.Comm, call: Arguments, why: str, ended: Callable[[], None] = lambda: None) -> LibraryRequest:
    """`why` tells a caller who insists on something else why that can't be."""
    if call.algorithm is not None and (forced := catalog.parse(call.collective, call.algorithm, None)).name != "mpi":
        raise ValueError(f"i{call.collective} can't run {str(forced)!r} here: {why}")
    name, flat = f"i{call.collective}", None
    if engine.AVAILABLE and comm.Is_intra():
        from acollpy.nonblocking.devices import on_host

        flat = on_host(call, comm.Get_rank(), comm.Get_size())
    if flat is None or flat.by_library:
        if call.op is elements.AVG:
            raise TypeError(f"op can't be acoll.AVG here: {why}")
        values, deliver = for_library(comm, call)
        request = getattr(MPI.Comm, name.capitalize())(comm, *values)
        stats.count(call.collective, "mpi", "mpi", flat.nbytes if flat else 0)
        return LibraryRequest(name, [request], [deliver, lambda: (call, values), ended])
    if call.collective in REDUCTIONS:
        parts, conclude = _reduce(comm, call.collective, flat.input, flat.output, flat.element, flat.op)
    else:
        parts, conclude = _move(comm, call.collective, flat.input, flat.output, call.root)
    stats.count(call.collective, "mpi", "mpi", flat.nbytes)
    return LibraryRequest(name, parts, [conclude, flat.finish, ended])


def _move(comm: MPI.Comm, collective: str, source: NDArray[Any], target: NDArray[Any], root: int = 0) -> _Started:
    with bytes_type(target.nbytes // (1 if collective == "bcast" else comm.Get_size())) as block:
        if collective == "bcast":
            return [comm.Ibcast((target, *block), root)], lambda: None
        sent: Any = MPI.IN_PLACE if np.may_share_memory(source, target) else (source, *block)
        start = comm.Iallgather if collective == "allgather" else comm.Ialltoall
        return [start(sent, (target, *block))], lambda: None


def _reduce(
    comm: MPI.Comm, collective: str, source: NDArray[Any], target: NDArray[Any], element: int, op: int
) -> _Started:
    size, name, scatters = comm.Get_size(), elements.OPERATIONS[op], collective != "allreduce"
    ordered = elements.depends_on_order(element, op) and settings.read().reproducible
    is_bool = elements.ELEMENTS[element] == "bool"  # MPI has no bitwise ops for it.
    if ordered or is_bool or elements.library_differs(element, op) or target.nbytes > PIECE:
        # The library only brings the operands here.
        rows = np.empty(size * target.nbytes, np.uint8)
        parts, _ = _move(comm, "alltoall" if scatters else "allgather", source, rows)
        return parts, lambda: arithmetic.write(
            target, element, arithmetic.combine(arithmetic.read(rows, element).reshape(size, -1), op)
        )
    values, result = arithmetic.read(source, element), arithmetic.read(target, element)
    in_place = np.may_share_memory(source, target)
    start = comm.Ireduce_scatter_block if scatters else comm.Iallreduce
    buffers: tuple[Any, Any] = (MPI.IN_PLACE, values) if in_place else (values, result)
    request = start(*buffers, MPI.SUM if name == "AVG" else getattr(MPI, name))
    return [request], lambda: arithmetic.divide(result, size) if name == "AVG" else None
