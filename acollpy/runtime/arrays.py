"""NumPy arrays in memory that the node's other ranks can map."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, Literal, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from acollpy.runtime import engine

Shape = SupportsIndex | Sequence[SupportsIndex]


@cache
def _handler(automatic: bool) -> object:
    return engine.calls.memory_handler(automatic)


@contextlib.contextmanager
def _allocating(automatic: bool) -> Iterator[None]:
    if not engine.AVAILABLE:
        yield
        return
    previous = engine.calls.set_memory_handler(_handler(automatic))
    try:
        yield
    finally:
        engine.calls.set_memory_handler(previous)


def empty(shape: Shape, dtype: DTypeLike = float, order: Literal["C", "F"] = "C") -> NDArray[Any]:
    """Like numpy.empty, in memory that ranks on the node can map. A forked child shares it."""
    with _allocating(automatic=False):
        return np.empty(shape, dtype, order)


def zeros(shape: Shape, dtype: DTypeLike = float, order: Literal["C", "F"] = "C") -> NDArray[Any]:
    """Like numpy.zeros, in memory that ranks on the node can map. A forked child shares it."""
    with _allocating(automatic=False):
        return np.zeros(shape, dtype, order)


def shared_arrays() -> contextlib.AbstractContextManager[None]:
    """Inside the block, large arrays that NumPy allocates in this thread are in memory that ranks can map."""
    return _allocating(automatic=True)
