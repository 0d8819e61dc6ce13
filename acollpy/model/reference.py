"""Any collective's buffers, arguments and NumPy result, from its row. Benchmarks and tests check calls against this."""

import functools
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from acollpy.model.collectives import Collective, InPlace, Shape
from acollpy.model.elements import HALVES

Array: TypeAlias = NDArray[Any]
# From a rank, a start and a count: those elements of the rank's input.
Data: TypeAlias = Callable[[int, int, int], Array]

UFUNCS: dict[str, np.ufunc] = {
    "SUM": np.add,
    "PROD": np.multiply,
    "MIN": np.minimum,
    "MAX": np.maximum,
    "LAND": np.logical_and,
    "LOR": np.logical_or,
    "LXOR": np.logical_xor,
    "BAND": np.bitwise_and,
    "BOR": np.bitwise_or,
    "BXOR": np.bitwise_xor,
    "AVG": np.add,
}


def combine(parts: Sequence[Array], op: str) -> Array:
    """The left fold in rank order. Half types accumulate in float32."""
    dtype = parts[0].dtype
    widened: Iterable[Array] = (part.astype(np.float32) for part in parts) if dtype.name in HALVES else parts
    with np.errstate(all="ignore"):
        total = functools.reduce(UFUNCS[op], widened)
        if op in ("LAND", "LOR", "LXOR"):
            total = total != 0
        if op == "AVG":  # NumPy's complex division rounds more than once.
            real = total.real.dtype
            total = (np.ascontiguousarray(total).view(real) / real.type(len(parts))).view(total.dtype)
        return total.astype(dtype)


class Layout:
    """One rank's part in a call, with blocks end to end.

    `counts` is the elements of every block, or a matrix of them by source and target, of which the collective takes
    as much as it can express: one entry, the first row, the first column or all. With all, a call in place needs a
    symmetric one. `in_place` is a wish, which holds if this rank can make such a call.
    """

    def __init__(
        self, row: Collective, rank: int, ranks: int, counts: ArrayLike, root: int = 0, in_place: bool = False
    ) -> None:
        self.row, self.rank, self.root = row, rank, root
        matrix = np.broadcast_to(counts, (ranks, ranks))
        expressed = matrix[: ranks if row.output.uneven else 1, : ranks if row.input.uneven else 1]
        self._counts = np.broadcast_to(expressed, (ranks, ranks))
        self.sources = row.sources(rank, ranks, root) if row.moves_data else range(0)
        has_input = row.moves_data and row.has_input(rank, root)
        # The lengths of the blocks of the input and of the output.
        self.sent: list[int] = self._counts[rank, : ranks if row.input.per_rank else 1].tolist() if has_input else []
        self.received: list[int] = self._counts[self.sources[: ranks if row.output.per_rank else 1], rank].tolist()
        wished = in_place and row.in_place is not InPlace.NEVER and (rank == root or not row.rooted)
        self.in_place = wished or row.in_place is InPlace.ALWAYS

    @property
    def lengths(self) -> tuple[int, ...]:
        """Of the arrays to make. mpi4py wants an rbuf even where an exscan leaves it alone."""
        inputs, outputs = sum(self.sent), sum(self.received if self.sources or self.row.rooted else self.sent)
        return (max(inputs, outputs),) if self.in_place else (inputs, outputs)

    def views(self, arrays: Sequence[Array]) -> tuple[Array, Array]:
        """The input and the output within the arrays."""
        rule = self.row.in_place if self.in_place else None
        start = sum(self.received[: self.rank]) if rule is InPlace.OWN_BLOCK else 0
        end = sum(self.sent[: self.rank]) if rule is InPlace.STAYS else 0
        return arrays[0][start:][: sum(self.sent)], arrays[-1][end:][: sum(self.received)]

    def arguments(self, arrays: Sequence[Array], in_place: object, datatype: object) -> tuple[object, ...]:
        """Those before the op and the root, for acoll and mpi4py alike. `in_place` is MPI.IN_PLACE."""
        row = self.row
        sbuf = _describe(arrays[0], row.input, self.sent, datatype) if self.sent else None
        rbuf = _describe(arrays[-1], row.output, self.received, datatype) if self.sources or not row.rooted else None
        if self.in_place:
            sbuf, rbuf = (sbuf, in_place) if row.in_place is InPlace.STAYS else (in_place, rbuf)
        values = {"buf": arrays[0], "sbuf": sbuf, "rbuf": rbuf, "counts": self.sent}
        return tuple(values[name] for name in row.parameters if name in values)

    def expected(self, data: Data, op: str = "SUM") -> list[Array]:
        """The blocks of the output."""
        before = self.rank if self.row.input.per_rank else 0
        parts = [
            data(source, int(self._counts[source, :before].sum()), int(self._counts[source, self.rank]))
            for source in self.sources
        ]
        return [combine(parts, op)] if self.row.reduces and parts else parts


def _describe(array: Array, shape: Shape, counts: list[int], datatype: object) -> object:
    starts = [0, *accumulate(counts[:-1])]
    if shape is Shape.COUNTS:
        return [array, (counts, starts), datatype]
    if shape is Shape.TYPES:
        return [array, (counts, [start * array.itemsize for start in starts]), [datatype] * len(counts)]
    return array
