"""The vectors of an allreduce or a bcast as contiguous bytes on the host, whatever form the caller gave them in."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from acollpy.model import elements
from acollpy.model.arguments import Arguments
from acollpy.runtime import engine


class Flat:
    """Making one refuses what the blocking call would refuse. `nbytes`, `element` and `op` are as in a Question.

    The memory behind `input` and `output` lasts as long as this object, and `finish` delivers the output. For an op
    that only the library has there is no memory.
    """

    def __init__(self, prepared: tuple[Any, ...]) -> None:
        self._holder, self._input, self._output, self.nbytes, self.element, self.op = prepared
        self.copy_back: Callable[[], object] | None = None  # For a stand-in of a device buffer.

    @property
    def input(self) -> NDArray[np.uint8]:
        return _memory(self._input, self.nbytes)

    @property
    def output(self) -> NDArray[np.uint8]:
        return _memory(self._output, self.nbytes)

    @property
    def by_library(self) -> bool:
        return bool(self.op == elements.OTHER_OPERATION)

    def finish(self) -> None:
        engine.calls.finish(self._holder)
        if self.copy_back:
            self.copy_back()


def flatten(call: Arguments, rank: int, size: int) -> Flat | None:
    """None if a buffer is in device memory."""
    prepared = engine.calls.prepare(call, rank, size)
    return Flat(prepared) if prepared else None


def _memory(address: int, nbytes: int) -> NDArray[np.uint8]:
    ffi = engine.ffi
    return np.frombuffer(ffi.buffer(ffi.cast("char *", address), nbytes) if nbytes else bytearray(), np.uint8)
