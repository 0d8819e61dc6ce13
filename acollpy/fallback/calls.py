"""How the MPI library makes a call."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from acollpy import catalog
from acollpy.fallback.standins import stand_in
from acollpy.model.arguments import Arguments, Buffer
from acollpy.model.collectives import REDUCTIONS, ROOTED
from acollpy.model.elements import AVG

if TYPE_CHECKING:
    from mpi4py import MPI


def _receives(comm: "MPI.Comm", call: Arguments) -> bool:
    from mpi4py import MPI

    if call.collective not in ROOTED:
        return True
    is_root = call.root == (MPI.ROOT if comm.Is_inter() else comm.Get_rank())
    return is_root if call.collective == "reduce" else not is_root and call.root != MPI.PROC_NULL


def _buffers(comm: "MPI.Comm", call: Arguments) -> tuple[Buffer, Buffer, Callable[[], None]]:
    from mpi4py import MPI

    if call.strict:
        return call.sbuf, call.rbuf, lambda: None
    collective, several = call.collective, comm.Is_inter() or comm.Get_size() > 1
    gathers, transposes = collective.startswith("allgather"), collective.startswith("alltoall")
    scatters = transposes or collective == "reduce_scatter_block"
    sbuf = MPI.IN_PLACE if call.sbuf is call.rbuf and not gathers else call.sbuf
    in_place = sbuf is None or sbuf is MPI.IN_PLACE
    cut = gathers or transposes or (scatters and in_place)
    opaque = collective in ("alltoall", "allgather", "bcast")  # The v forms count in elements.
    sbuf, _ = stand_in(sbuf, "sbuf", written=False, cut=several and scatters, opaque=opaque)
    name = "buf" if collective == "bcast" else "rbuf"
    return sbuf, *stand_in(call.rbuf, name, written=_receives(comm, call), cut=several and cut, opaque=opaque)


def for_library(comm: "MPI.Comm", call: Arguments) -> tuple[list[object], Callable[[], None]]:
    """What mpi4py's method for the collective takes after the communicator, and what delivers the result afterwards."""
    from mpi4py import MPI

    collective = call.collective
    sbuf, rbuf, deliver = _buffers(comm, call)
    values: list[object] = {"barrier": [], "bcast": [rbuf]}.get(collective, [sbuf, rbuf])
    if collective in REDUCTIONS:
        values.append(MPI.SUM if call.op is None and not call.strict else call.op)
    return [*values, call.root] if collective in ROOTED else values, deliver


def call_library(comm: "MPI.Comm", call: Arguments, why: str) -> None:
    """Make the call through mpi4py. `why` tells a caller who insists on something else why that can't be."""
    from mpi4py import MPI

    from acollpy.fallback.methods import original

    if call.algorithm is not None:
        forced = catalog.parse(call.collective, call.algorithm, None)
        if forced.name != "mpi" and (comm.Is_inter() or comm.Get_size() > 1):
            raise ValueError(f"{call.collective} can't run {str(forced)!r} here: {why}")
    if call.op is AVG:
        raise TypeError(f"op can't be acoll.AVG here: {why}")
    if call.collective == "reduce" and not call.strict and not comm.Is_inter() and comm.Get_rank() != call.root:
        # MPI has the in-place form only on the root.
        call = call._replace(sbuf=call.rbuf if call.sbuf is None or call.sbuf is MPI.IN_PLACE else call.sbuf, rbuf=None)
    values, deliver = for_library(comm, call)
    original(call.row.method)(comm, *values)
    deliver()
