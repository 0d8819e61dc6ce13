"""Moves rows between an array and packed bytes: in C on the host, and by indexing on a GPU or with no engine."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from acollpy.model import elements
from acollpy.runtime import engine
from acollpy.runtime.engine import rows as native

__all__ = ["Indexer", "native", "on_device", "view"]


def _view_by_numpy(x: Any) -> tuple[NDArray[Any], int, int] | None:
    if hasattr(x, "__cuda_array_interface__"):
        return None
    if not isinstance(x, np.ndarray):
        x = np.from_dlpack(x) if hasattr(x, "__dlpack__") else np.asarray(memoryview(x))
    return x, elements.element_of(x.dtype), -1


view = native.view if engine.AVAILABLE else _view_by_numpy


def on_device(x: Any) -> Any:
    """A CuPy array over x's memory, whose pending writes precede the work of the current stream."""
    try:
        import cupy
    except ImportError as error:
        raise ImportError("GPU arrays need CuPy: pip install 'acollpy[cuda12]', or [cuda13]") from error
    if isinstance(x, cupy.ndarray):
        return x
    return cupy.from_dlpack(x) if hasattr(x, "__dlpack__") else cupy.asarray(x)


class Indexer:
    """The rows of one index, for the arrays of `xp`, which is NumPy or CuPy."""

    def __init__(self, xp: Any, index: NDArray[np.int64]) -> None:
        self._xp, self._index, self._host_index = xp, xp.asarray(index), index
        self._rounds: list[tuple[Any, Any]] | None = None

    def _typed(self, array: Any, packed: Any) -> Any:
        shape = (len(self._index), *array.shape[1:])
        return packed[: math.prod(shape) * array.itemsize].view(array.dtype).reshape(shape)

    def gather(self, array: Any, packed: Any) -> None:
        self._typed(array, packed)[...] = array[self._index]

    def scatter(self, array: Any, packed: Any) -> None:
        array[self._index] = self._typed(array, packed)

    def add(self, array: Any, packed: Any) -> None:
        """Round k adds the k-th term of every row, so no two threads add to one row, and the order is that of C."""
        if self._rounds is None:
            order = np.argsort(self._host_index, kind="stable")
            ascending = self._host_index[order]
            turn = np.arange(len(order)) - np.searchsorted(ascending, ascending)
            rounds = np.split(order[np.argsort(turn, kind="stable")], np.cumsum(np.bincount(turn))[:-1])
            self._rounds = [(self._xp.asarray(self._host_index[terms]), self._xp.asarray(terms)) for terms in rounds]
        typed = self._typed(array, packed)
        for targets, terms in self._rounds:
            array[targets] += typed[terms]
