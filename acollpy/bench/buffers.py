"""Where a benchmark's buffers live. No other benchmark code touches their memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import acoll

Array = NDArray[Any]


class HostBuffers:
    """NumPy arrays, private or from `acoll.empty`."""

    memory = "host"

    def __init__(self, shared: bool = False) -> None:
        self.shared = shared

    def create(self, count: int, dtype: np.dtype[Any]) -> Array:
        return acoll.empty(count, dtype) if self.shared else np.empty(count, dtype)

    def fill(self, buffer: Array, values: Array | int) -> None:
        buffer[...] = values

    def holds(self, buffer: Array, values: Array) -> bool:
        return np.array_equal(buffer, values)
