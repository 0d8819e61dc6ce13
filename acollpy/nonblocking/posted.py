"""A call between its posting and its end."""

import functools
import sys

import numpy as np
from mpi4py import MPI

from acollpy.cuda.views import memory_of, view_of
from acollpy.model.arguments import Arguments, Buffer

_Span = tuple[int, int]


class Posted:
    """As in MPI, the caller may change a list or free a datatype once the call is posted, so `call` has copies."""

    def __init__(self, call: Arguments, rank: int) -> None:
        self._types: list[MPI.Datatype] = []
        rbuf = self._copy(call.rbuf)
        self.call = call._replace(sbuf=rbuf if call.sbuf is call.rbuf else self._copy(call.sbuf), rbuf=rbuf)
        self._writes = call.collective != "bcast" or rank != call.root
        self.ended = False

    def _copy(self, buffer: Buffer) -> Buffer:
        if not isinstance(buffer, list | tuple):
            return buffer
        items = list(buffer)
        for index, item in enumerate(items):
            if isinstance(item, MPI.Datatype) and item and not item.is_predefined:
                items[index] = item.Dup()
                self._types.append(items[index])
        return items

    def end(self) -> None:
        self.call, self.ended = Arguments(self.call.number), True
        while self._types:
            self._types.pop().Free()

    def depends_on(self, earlier: "Posted") -> bool:
        """Whether one of the two may write what the other uses."""
        pairs = () if earlier.ended else ((self, earlier), (earlier, self))
        return any(a._writes and _overlap(a._spans[1], used) for a, b in pairs for used in b._spans)

    @functools.cached_property
    def _spans(self) -> tuple[_Span, _Span]:
        return _span(self.call.sbuf), _span(self.call.rbuf)


def _overlap(a: _Span, b: _Span) -> bool:
    return max(a[0], b[0]) < min(a[1], b[1])


def _span(buffer: Buffer) -> _Span:
    """From the lowest address to past the highest. An array that doesn't tell overlaps only itself."""
    memory = memory_of(buffer)
    if memory is None or memory is MPI.IN_PLACE:
        return 0, 0
    if view := view_of(memory):
        return view.span()
    if (torch := sys.modules.get("torch")) and isinstance(memory, torch.Tensor):
        start, shape, size = memory.data_ptr(), memory.shape, memory.element_size()
        strides = [stride * size for stride in memory.stride()]
    else:
        try:
            array = memory if isinstance(memory, np.ndarray) else np.asarray(memoryview(memory))
        except (TypeError, BufferError):
            return id(memory), id(memory) + 1
        start, shape, size, strides = array.ctypes.data, array.shape, array.itemsize, list(array.strides)
    if 0 in shape:
        return 0, 0
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return start + sum(min(reach, 0) for reach in reaches), start + sum(max(reach, 0) for reach in reaches) + size
