"""One call of a collective at one size: its arguments, its data, and the result that it must give."""

from typing import Any

import numpy as np
from mpi4py import MPI

from acollpy.bench.buffers import Array, HostBuffers
from acollpy.model.collectives import REDUCTIONS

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


def default_datatype(collective: str) -> str:
    return "MPI_FLOAT" if collective in REDUCTIONS else "MPI_CHAR"


def fitted_size(collective: str, size: int, datatype: str, ranks: int) -> int:
    """The largest size up to `size` that is made of whole elements, and of equal blocks where those are needed."""
    unit = DATATYPES[datatype].itemsize * (ranks if collective == "reduce_scatter_block" else 1)
    return size - size % unit


def sizes(collective: str, bounds: tuple[int, int], datatype: str, ranks: int, memory_limit: int) -> list[int]:
    """Doubling from the lower bound, for as long as a rank's larger buffer stays within the limit."""
    if collective == "barrier":
        return [0]
    smallest, largest = bounds
    largest = min(largest, memory_limit // (ranks if collective.startswith(("alltoall", "allgather")) else 1))
    doubling = (smallest << power for power in range((largest // smallest).bit_length()))
    return sorted({fitted_size(collective, size, datatype, ranks) for size in doubling} - {0})


class Workload:
    """`arguments` suit both mpi4py's method and acoll's function. The root is rank 0, and the op is SUM."""

    def __init__(
        self,
        comm: MPI.Intracomm,
        collective: str,
        size: int,
        datatype: str,
        buffers: HostBuffers,
        in_place: bool = False,
    ) -> None:
        self.comm, self.collective, self.size, self.buffers = comm, collective, size, buffers
        self.dtype = DATATYPES[datatype]
        self._count = size // self.dtype.itemsize
        self._stamp = 0
        in_place = in_place and (collective != "reduce" or comm.rank == 0)

        inputs = self._count * (comm.size if collective.startswith("alltoall") else 1)
        outputs = self._count * (comm.size if collective.startswith(("alltoall", "allgather")) else 1)
        if collective == "reduce_scatter_block":
            outputs //= comm.size
        if in_place or collective == "bcast":
            whole = buffers.create(max(inputs, outputs), self.dtype)
            start = comm.rank * inputs if collective.startswith("allgather") else 0
            self._input, self._output = whole[start : start + inputs], whole[:outputs]
            self._arrays: tuple[Array, ...] = (whole,)
        else:
            self._input, self._output = buffers.create(inputs, self.dtype), buffers.create(outputs, self.dtype)
            self._arrays = (self._input, self._output)
        self.arguments = self._arguments(in_place)
        self.refill()

    def _arguments(self, in_place: bool) -> tuple[object, ...]:
        if self.collective == "barrier":
            return ()
        specs: list[object] = list(self._arrays)
        ranks, mpi_type = self.comm.size, MPI.Datatype.fromcode(self.dtype.char)
        counts, offsets = [self._count] * ranks, [self._count * rank for rank in range(ranks)]
        if self.collective == "alltoallv":
            specs = [[array, (counts, offsets), mpi_type] for array in self._arrays]
        elif self.collective == "alltoallw":
            byte_offsets = [offset * self.dtype.itemsize for offset in offsets]
            specs = [[array, (counts, byte_offsets), [mpi_type] * ranks] for array in self._arrays]
        elif self.collective == "allgatherv":
            specs[-1] = [self._arrays[-1], (counts, offsets), mpi_type]
        return (MPI.IN_PLACE, *specs) if in_place else tuple(specs)

    def rewrite(self) -> None:
        """Pull the buffers into this rank's cache, as a program does that makes the input and uses the output."""
        for array in self._arrays:
            self.buffers.fill(array, 1)

    def refill(self) -> None:
        """New data, which differs from the last so that a stale result can't pass."""
        self._stamp += 1
        self.buffers.fill(self._arrays[-1], _UNWRITTEN)
        self.buffers.fill(self._input, self._repeat(self._period(self.comm.rank), 0, len(self._input)))

    def is_right(self) -> bool:
        """Whether this rank holds the result of one call since `refill`."""
        rank, count = self.comm.rank, self._count
        if self.collective == "barrier" or (self.collective == "reduce" and rank != 0):
            return True
        if self.collective == "bcast":
            return self.buffers.holds(self._output, self._repeat(self._period(0), 0, count))
        periods = [self._period(source) for source in range(self.comm.size)]
        if self.collective in REDUCTIONS:
            start = rank * len(self._output) if self.collective == "reduce_scatter_block" else 0
            return self.buffers.holds(self._output, self._repeat(np.sum(periods, axis=0), start, len(self._output)))
        start = rank * count if self.collective.startswith("alltoall") else 0
        return all(
            self.buffers.holds(self._output[source * count : (source + 1) * count], self._repeat(period, start, count))
            for source, period in enumerate(periods)
        )

    def _period(self, source: int) -> Array:
        index = np.arange(_PERIOD)
        values = (index + 17 * source + 5 * self._stamp) % _PERIOD
        if self.collective not in REDUCTIONS:
            return values
        # At most 8 terms of at most 13: exact in any order, and within int8, which some libraries saturate.
        return np.where((index + source) % -(-self.comm.size // 8) == 0, values % 13 + 1, 0)

    def _repeat(self, period: Array, start: int, count: int) -> Array:
        return np.tile(np.roll(period, -start).astype(self.dtype), count // _PERIOD + 1)[:count]
