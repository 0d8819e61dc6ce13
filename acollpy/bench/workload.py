"""One call of a collective at one size: its arguments, its data, and the result that it must give."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mpi4py import MPI

import acoll
from acollpy.bench.buffers import HostBuffers
from acollpy.model.collectives import Collective, Flow
from acollpy.model.reference import Array, Data, Layout

DATATYPES: dict[str, np.dtype[Any]] = {
    "MPI_CHAR": np.dtype(np.int8),
    "MPI_INT": np.dtype(np.int32),
    "MPI_FLOAT": np.dtype(np.float32),
    "MPI_DOUBLE": np.dtype(np.float64),
}
# Data repeats with a prime period, so a block that lands in the wrong place shows at any power-of-two size.
_PERIOD = 251
# In no rank's data, even as int8.
_UNWRITTEN = -1


def default_datatype(collective: Collective) -> str:
    return "MPI_FLOAT" if collective.reduces else "MPI_CHAR"


def fitted_size(collective: Collective, size: int, datatype: str, ranks: int) -> int:
    """The largest size up to `size` that is made of whole elements, and of equal blocks where those are needed."""
    return size - size % (DATATYPES[datatype].itemsize * collective.blocks_in_size(ranks))


def sizes(collective: Collective, bounds: tuple[int, int], datatype: str, ranks: int, memory_limit: int) -> list[int]:
    """Doubling from the lower bound, for as long as a rank's larger buffer stays within the limit."""
    if not collective.moves_data:
        return [0]
    smallest, largest = bounds
    blocks = 1 if collective.elementwise else 2 if collective.flow is Flow.NEIGHBORS else ranks
    largest = min(largest, memory_limit * collective.blocks_in_size(ranks) // blocks)
    doubling = (smallest << power for power in range((largest // smallest).bit_length()))
    return sorted({fitted_size(collective, size, datatype, ranks) for size in doubling} - {0})


def communicator(comm: MPI.Intracomm, collective: Collective) -> MPI.Intracomm:
    """The one for a workload: for a neighbourhood collective, the same ranks as a periodic ring."""
    return comm.Create_cart([comm.size], [True]) if collective.flow is Flow.NEIGHBORS else comm


class _Ring(Layout):
    """The buffers have two blocks, as on two ranks: for the neighbour behind, and for the one ahead."""

    def __init__(self, row: Collective, comm: MPI.Intracomm, count: int) -> None:
        super().__init__(row, 0, 2, count)
        self._count, self._neighbors = count, ((comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size)

    def expected(self, data: Data, op: str = "SUM") -> list[Array]:
        behind, ahead = self._neighbors
        return [data(behind, self._count * self.row.input.per_rank, self._count), data(ahead, 0, self._count)]


class Workload:
    """`arguments` suit both mpi4py's method and acoll's function. The root is rank 0, and the op is SUM."""

    def __init__(
        self,
        comm: MPI.Intracomm,
        collective: Collective,
        size: int,
        datatype: str,
        buffers: HostBuffers,
        in_place: bool = False,
    ) -> None:
        self.comm, self.collective, self.size, self.buffers = comm, collective, size, buffers
        self.dtype = DATATYPES[datatype]
        count = size // self.dtype.itemsize // collective.blocks_in_size(comm.size)
        self.layout = (
            _Ring(collective, comm, count)
            if collective.flow is Flow.NEIGHBORS
            else Layout(collective, comm.rank, comm.size, count, in_place=in_place)
        )
        self.arrays = [buffers.create(length, self.dtype) for length in self.layout.lengths]
        self.input, self.output = self.layout.views(self.arrays)
        self.arguments = self.arguments_on(self.arrays)
        self._stamp = 0
        self.refill()

    def arguments_on(self, arrays: Sequence[Array]) -> tuple[object, ...]:
        return self.layout.arguments(arrays, MPI.IN_PLACE, MPI.Datatype.fromcode(self.dtype.char))

    def automatic_algorithm(self) -> str:
        if self.collective.flow is Flow.NEIGHBORS:
            return "neighbors"
        return acoll.explain(self.comm, self.collective.name, self.size, self.dtype, self.buffers.memory).algorithm

    def rewrite(self) -> None:
        """Pull the buffers into this rank's cache, as a program does that makes the input and uses the output."""
        for array in self.arrays:
            self.buffers.fill(array, 1)

    def refill(self) -> None:
        """New data, which differs from the last so that a stale result can't pass."""
        self._stamp += 1
        self.buffers.fill(self.arrays[-1], _UNWRITTEN)
        self.buffers.fill(self.input, _repeat(self._period(self.comm.rank, 0), len(self.input)))

    def is_right(self) -> bool:
        """Whether this rank holds the result of one call since `refill`."""
        # The result repeats as the inputs do, which saves making every rank's whole input here.
        periods = self.layout.expected(lambda source, start, _count: self._period(source, start))
        count = len(self.output) // max(len(periods), 1)
        return all(
            self.buffers.holds(self.output[place * count :][:count], _repeat(period, count))
            for place, period in enumerate(periods)
        )

    def _period(self, source: int, start: int) -> Array:
        index = np.arange(start, start + _PERIOD) % _PERIOD
        values = (index + 17 * source + 5 * self._stamp) % _PERIOD
        if self.collective.reduces:
            # At most 8 terms of at most 13: exact in any order, and within int8, which some libraries saturate.
            values = np.where((index + source) % -(-self.comm.size // 8) == 0, values % 13 + 1, 0)
        return values.astype(self.dtype)


def _repeat(period: Array, count: int) -> Array:
    return np.tile(period, count // _PERIOD + 1)[:count]
