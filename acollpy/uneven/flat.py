"""The vector of an allreduce as contiguous bytes on the host, whatever form the caller gave it in."""

from collections.abc import Callable

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from acollpy.model import elements
from acollpy.model.arguments import Arguments, Buffer
from acollpy.runtime.engine import calls
from acollpy.runtime.selection import ON_NODE


class Flat:
    """`nbytes`, `element` and `op` are as in a Question. A collective of one rank copies between any two layouts."""

    def __init__(self, call: Arguments, in_place: bool, nbytes: int, element: int, op: int) -> None:
        self._input, self._output = call.rbuf if in_place else call.sbuf, call.rbuf
        self.nbytes, self.element, self.op = nbytes, element, op
        self.by_library = op == elements.OTHER_OPERATION
        self.copy_back: Callable[[], object] | None = None  # For a stand-in of a device buffer.

    def read(self) -> NDArray[np.uint8]:
        calls.allgather(MPI.COMM_SELF, self._input, data := np.empty(self.nbytes, np.uint8), algorithm=ON_NODE)
        return data

    def write(self, data: NDArray[np.uint8]) -> None:
        calls.scatter(MPI.COMM_SELF, data, self._output, algorithm=ON_NODE)
        if self.copy_back:
            self.copy_back()


def flatten(call: Arguments, rank: int, size: int) -> Flat | None:
    """It refuses what the blocking call would refuse. None if a buffer is in device memory."""
    if call.as_mpi:
        call = call._replace(sbuf=_in_memory_order(call.sbuf), rbuf=_in_memory_order(call.rbuf))
    if (found := calls.describe(call, rank, size)) is None:
        return None
    _, element, op, _, nbytes, _, sent, _ = found
    return Flat(call, sent is None, nbytes, element, op)


def _in_memory_order(buffer: Buffer) -> Buffer:
    return buffer.T if isinstance(buffer, np.ndarray) and buffer.flags.fnc else buffer
