"""Where a benchmark's buffers live. No other benchmark code touches their memory."""

from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any

import numpy as np
from mpi4py import MPI

import acoll
from acollpy.fallback.methods import original
from acollpy.model.reference import Array

if TYPE_CHECKING:
    from acollpy.bench.workload import Workload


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

    def to_the_end(self, function: Callable[..., None]) -> Callable[..., None]:
        """The function, made to return only when its result is there."""
        return function

    def library(self, work: "Workload") -> Callable[..., None]:
        """How a program without acoll makes the call."""
        method: Callable[..., None] = MethodType(original(work.collective.method), work.comm)
        return method

    def warm_up(self, comm: MPI.Intracomm) -> None:
        """Do the set-up that a communicator's first call on this memory would."""
