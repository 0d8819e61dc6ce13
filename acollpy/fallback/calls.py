"""How the MPI library makes a call."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from acollpy import catalog
from acollpy.model.arguments import Arguments, Buffer
from acollpy.model.collectives import Flow, InPlace
from acollpy.model.elements import AVG

if TYPE_CHECKING:
    from mpi4py import MPI


def roles(comm: "MPI.Comm", call: Arguments) -> tuple[bool, bool]:
    """Whether this rank has an input, and whether it has an output."""
    from mpi4py import MPI

    row = call.row
    if not comm.Is_inter():
        rank = comm.Get_rank()
        sends = row.has_input(rank, call.root)
        receives = bool(row.sources(rank, comm.Get_size(), call.root))
        return sends, receives and not (sends and row.in_place is InPlace.ALWAYS)
    if not row.rooted:
        return True, True
    is_root, faces_root = call.root == MPI.ROOT, call.root not in (MPI.ROOT, MPI.PROC_NULL)
    return (faces_root, is_root) if row.flow is Flow.TO_ROOT else (is_root, faces_root)


def _with_stand_ins(comm: "MPI.Comm", call: Arguments) -> tuple[Buffer, Buffer, Callable[[], None]]:
    """Spells in mpi4py's grammar what only acoll's has."""
    from mpi4py import MPI

    from acollpy.fallback.standins import scratch_like, stand_in

    row, sbuf, rbuf = call.row, call.sbuf, call.rbuf
    sends, receives = roles(comm, call)
    several = comm.Is_inter() or comm.Get_size() > 1
    opaque = row.regular and not row.reduces  # Counts are in elements.
    if row.in_place is InPlace.ALWAYS:
        return None, *stand_in(rbuf, "buf", written=receives, cut=False, opaque=opaque)
    in_place = row.in_place is InPlace.START and (sbuf is None or sbuf is MPI.IN_PLACE or sbuf is rbuf)
    if in_place:  # MPI has that form only where there is an output.
        sbuf = MPI.IN_PLACE if receives else rbuf
    sbuf, _ = stand_in(
        sbuf if sends else None, "sbuf", written=False, cut=several and row.input.per_rank, opaque=opaque
    )
    if not receives:  # mpi4py ignores the output buffer only off a root.
        return sbuf, None if row.rooted else scratch_like(sbuf), lambda: None
    cut = several and (row.input if in_place else row.output).per_rank
    return sbuf, *stand_in(rbuf, "rbuf", written=True, cut=cut, opaque=opaque)


def for_library(comm: "MPI.Comm", call: Arguments) -> tuple[list[object], Callable[[], None]]:
    """What mpi4py's method for the collective takes after the communicator, and what delivers the result afterwards."""
    from mpi4py import MPI

    as_given = call.as_mpi or not call.row.moves_data
    sbuf, rbuf, deliver = (call.sbuf, call.rbuf, lambda: None) if as_given else _with_stand_ins(comm, call)
    op = MPI.SUM if call.op is None and not call.as_mpi else call.op
    values = {"sbuf": sbuf, "rbuf": rbuf, "buf": rbuf, "counts": call.counts, "op": op, "root": call.root}
    return [values[name] for name in call.row.parameters], deliver


def call_library(comm: "MPI.Comm", call: Arguments, why: str) -> None:
    """Make the call through mpi4py. `why` tells a caller who insists on something else why that can't be."""
    from acollpy.fallback.methods import original

    if call.algorithm is not None:
        forced = catalog.parse(call.collective, call.algorithm, None)
        if forced.name != "mpi" and (comm.Is_inter() or comm.Get_size() > 1):
            raise ValueError(f"{call.collective} can't run {str(forced)!r} here: {why}")
    if call.op is AVG:
        raise TypeError(f"op can't be acoll.AVG here: {why}")
    values, deliver = for_library(comm, call)
    original(call.row.method)(comm, *values)
    deliver()
