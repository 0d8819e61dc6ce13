"""acoll.Halo: pack the rows that neighbours need, send them, and put or add what arrives in its place."""

import math
import threading
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from acollpy.halo import rows
from acollpy.halo.directory import Side, calls, find_pattern
from acollpy.halo.rows import Indexer, native
from acollpy.model import elements
from acollpy.model.errors import Error
from acollpy.runtime import arrays, engine

if TYPE_CHECKING:
    from mpi4py import MPI

_NOT_NUMBERS = (elements.element_of(bool), elements.OTHER_ELEMENT)
_MOST_ROW_SIZES = 64


class _Cut(NamedTuple):
    """A side's blocks in bytes, as the tails of buffer specs: when packed, and in x itself if each is a run of rows."""

    packed: tuple[object, ...]
    in_place: tuple[object, ...] | None


class _Blocks:
    """One side of the pattern, with the buffers through which its rows travel."""

    def __init__(self, side: Side, neighbours: list[int]) -> None:
        self.index, self._counts = side.rows, side.counts[neighbours]
        self._starts = np.cumsum(self._counts) - self._counts
        self._first_rows = np.append(self.index, 0)[self._starts]
        runs = np.arange(len(self.index)) + np.repeat(self._first_rows - self._starts, self._counts)
        self._in_runs = np.array_equal(self.index, runs)
        self._cuts: dict[int, _Cut] = {}
        self._indexers: dict[int | None, Indexer] = {}
        self.buffer: NDArray[np.uint8] = np.empty(0, np.uint8)

    def cut(self, row_bytes: int) -> _Cut:
        """Also makes `buffer` large enough."""
        if cut := self._cuts.get(row_bytes):
            return cut
        from mpi4py import MPI

        if len(self._cuts) == _MOST_ROW_SIZES:
            self._cuts.clear()
        if len(self.buffer) < len(self.index) * row_bytes:
            self.buffer = arrays.empty(len(self.index) * row_bytes, np.uint8)
        counts, packed, placed = ((a * row_bytes).tolist() for a in (self._counts, self._starts, self._first_rows))
        cut = _Cut((counts, packed, MPI.BYTE), (counts, placed, MPI.BYTE) if self._in_runs else None)
        return self._cuts.setdefault(row_bytes, cut)

    def indexer(self, xp: Any, device: int | None) -> Indexer:
        if device not in self._indexers:
            self._indexers[device] = Indexer(xp, self.index)
        return self._indexers[device]


class Halo:
    """The exchange of rows among ranks that each own some, and keep copies of some that others own.

    An array `x` has a row for each of `owned_ids` and then one for each of `halo_ids`, in the order given. Ids are any
    integers. Making a Halo is collective, and so are its methods. An id that nobody owns, or that is owned twice, is a
    ValueError on all ranks.
    """

    def __init__(self, comm: "MPI.Comm", owned_ids: ArrayLike, halo_ids: ArrayLike) -> None:
        from mpi4py import MPI

        if not isinstance(comm, MPI.Comm):
            raise TypeError(f"comm must be an mpi4py communicator, not {type(comm)!r}")
        if comm.Is_inter():
            raise ValueError("comm is an intercommunicator; a Halo needs one group of ranks, as from comm.Merge()")
        pattern = find_pattern(comm, owned_ids, halo_ids)
        self._owned, self._length = pattern.owned, pattern.owned + len(pattern.halo.rows)
        # Rows go both ways along an edge, since `accumulate` is the reverse of `exchange`.
        neighbours = np.flatnonzero(pattern.served.counts + pattern.halo.counts).tolist()
        self._served, self._halo = _Blocks(pattern.served, neighbours), _Blocks(pattern.halo, neighbours)
        self._graph, self._busy = _graph_of(comm, neighbours), threading.Lock()
        weakref.finalize(self, self._graph.free).atexit = False

    def exchange(self, x: Any) -> None:
        """Fill the halo rows of x from their owners."""
        self._move(x, self._served, self._halo, False)

    def accumulate(self, x: Any) -> None:
        """Add the halo rows of x to their owners' rows, in the order of ranks. The halo rows stay as they are."""
        self._move(x, self._halo, self._served, True)

    def _move(self, x: Any, source: _Blocks, target: _Blocks, adding: bool) -> None:
        viewed = rows.view(x)
        if not self._busy.acquire(False):
            raise Error("another thread is using this Halo; give each thread its own")
        try:
            if viewed is None:
                self._move_on_device(rows.on_device(x), source, target, adding)
                return
            array, element, row_bytes = viewed
            self._check(array, element, adding)
            if not array.flags.writeable:
                raise ValueError("x is read-only, and the result has to go there")
            if row_bytes >= 0:
                self._move_natively(array, element, row_bytes, source, target, adding)
            elif adding and array.dtype.kind == "V":  # NumPy can't add another library's bfloat16.
                dense = np.ascontiguousarray(array)
                self._move_natively(dense, element, _row_bytes(dense), source, target, adding)
                array[: self._owned] = dense[: self._owned]
            else:
                self._move_by_indexing(np, None, array, source, target, adding)
        finally:
            self._busy.release()

    def _check(self, array: Any, element: int, adding: bool) -> None:
        if not array.ndim or len(array) != self._length:
            raise ValueError(
                f"x has the shape {array.shape}, but needs {self._length} rows: "
                f"{self._owned} owned ones, then {self._length - self._owned} of the halo"
            )
        dtype = array.dtype
        if dtype.hasobject:
            raise TypeError(f"x has dtype {dtype}, which holds Python objects; those mean nothing in another process")
        if not dtype.isnative:
            raise ValueError(
                f"x has the byte-swapped dtype {dtype}; convert it with x.astype(x.dtype.newbyteorder('='))"
            )
        if adding and element in _NOT_NUMBERS:
            raise TypeError(f"accumulate adds integers, floats and complex numbers, but x has dtype {dtype}")

    def _move_natively(
        self, array: NDArray[Any], element: int, row_bytes: int, source: _Blocks, target: _Blocks, adding: bool
    ) -> None:
        sending, receiving = source.cut(row_bytes), target.cut(row_bytes)
        native.gather(array, source.index, source.buffer)
        sbuf = [source.buffer, *sending.packed]
        if receiving.in_place and not adding and array.flags.c_contiguous:
            calls.neighbor_alltoallv(self._graph, sbuf, [array, *receiving.in_place])
            return
        calls.neighbor_alltoallv(self._graph, sbuf, [target.buffer, *receiving.packed])
        if adding:
            native.add(array, target.index, target.buffer, element)
        else:
            native.scatter(array, target.index, target.buffer)

    def _move_on_device(self, array: Any, source: _Blocks, target: _Blocks, adding: bool) -> None:
        import cupy

        self._check(array, elements.element_of(array.dtype), adding)
        with array.device:
            self._move_by_indexing(cupy, array.device.id, array, source, target, adding)
            cupy.cuda.get_current_stream().synchronize()  # The caller may go on in another stream.

    def _move_by_indexing(
        self, xp: Any, device: int | None, array: Any, source: _Blocks, target: _Blocks, adding: bool
    ) -> None:
        row_bytes = _row_bytes(array)
        sending, receiving = source.cut(row_bytes).packed, target.cut(row_bytes).packed
        outgoing: Any = source.buffer
        incoming: Any = target.buffer
        if device is not None:
            outgoing, incoming = (xp.empty(len(side.index) * row_bytes, np.uint8) for side in (source, target))
        source.indexer(xp, device).gather(array, outgoing)
        sent = outgoing if device is None else outgoing.get()
        calls.neighbor_alltoallv(self._graph, [sent, *sending], [target.buffer, *receiving])
        if device is not None:
            incoming.set(target.buffer[: len(incoming)])
        indexer = target.indexer(xp, device)
        (indexer.add if adding else indexer.scatter)(array, incoming)


def _graph_of(comm: "MPI.Comm", neighbours: list[int]) -> "MPI.Comm":
    """It is set up here, so that the first exchange too waits for neighbours alone."""
    from mpi4py import MPI

    graph = MPI.Intracomm(comm).Create_dist_graph_adjacent(neighbours, neighbours)
    if engine.AVAILABLE and not calls.address_of(comm):
        calls.exclude(graph)
    calls.barrier(graph)
    return graph


def _row_bytes(array: Any) -> int:
    return int(math.prod(array.shape[1:]) * array.itemsize)
