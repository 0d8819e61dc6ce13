"""Makes any call on host copies of its device buffers. Its peers see a rank with host buffers."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from acollpy.cuda import driver
from acollpy.cuda.gpu import PINNED_BYTES
from acollpy.cuda.streams import stream_of
from acollpy.cuda.views import BFLOAT16, View
from acollpy.model import elements
from acollpy.model.arguments import Arguments

_ALIGNMENT = 64


class Mirror:
    """Host memory for a device array's bytes from its lowest to its highest, gaps included."""

    def __init__(self, view: View, memory: NDArray[np.uint8]) -> None:
        self._view, self._memory, self._start = view, memory, view.span()[0]
        self.elements = np.ndarray(view.shape, view.dtype, memory, view.address - self._start, view.strides)
        self.elements.flags.writeable = view.writable

    def array(self, memory_order: bool) -> Any:
        """What stands for the device array in a call."""
        view, array = self._view, self.elements
        if memory_order and view.strides is not None:
            if not view.is_fortran():
                raise BufferError("a wrapped communicator takes only contiguous arrays, as mpi4py does")
            array = array.T
        return as_bfloat16(array) if view.element == BFLOAT16 else array

    def download(self) -> None:
        self._copy(self._memory.ctypes.data, self._start)

    def upload(self) -> None:
        self._copy(self._start, self._memory.ctypes.data)

    def _copy(self, target: int, source: int) -> None:
        with self._view.gpu:
            driver.copy(target, source, self._memory.nbytes, stream_of(self._view))
            driver.finish(stream_of(self._view))


def as_bfloat16(array: NDArray[Any]) -> Any:
    """Whoever made a bfloat16 array has ml_dtypes or torch."""
    if (dtype := elements.dtype_of(BFLOAT16)) is not None:
        return array.view(dtype)
    if (torch := sys.modules.get("torch")) is None:
        raise TypeError("bfloat16 buffers on a GPU need ml_dtypes or torch: pip install ml_dtypes")
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)


@contextlib.contextmanager
def mirrors(views: Sequence[View]) -> Iterator[list[Mirror]]:
    """For one or two arrays. The mirrors overlap as the arrays do, so the engine's checks hold for the arrays."""
    spans = [view.span() for view in views]
    (low, high), (other_low, other_high) = spans[0], spans[-1]
    if len(spans) == 1 or (low < other_high and other_low < high):
        places = [start - min(low, other_low) for start, _ in spans]
    else:
        places = [0, high - low + (low - high) % _ALIGNMENT]
    ends = [place + end - start for place, (start, end) in zip(places, spans, strict=True)]
    pool, pinned = views[0].gpu.pinned, max(ends) <= PINNED_BYTES
    with views[0].gpu:
        memory = pool.take() if pinned else np.empty(max(ends), np.uint8)
    try:
        yield [Mirror(view, memory[place:end]) for view, place, end in zip(views, places, ends, strict=True)]
    except (TypeError, ValueError, BufferError):  # Refused, so no peer has seen the memory.
        if pinned:
            pool.give_back(memory)
        raise
    if pinned:
        pool.give_back(memory)


def run(
    call: Arguments,
    sent: View | None,
    received: View | None,
    host_call: Callable[[Arguments], None],
    *,
    written: bool = True,
    overwritten: bool = False,
    memory_order: bool = False,
) -> None:
    """The call leaves an rbuf alone that isn't `written`, and reads none of one that is `overwritten`."""
    views = [view for view in (sent, received) if view]
    for view in views:
        with view.gpu:
            refuse_capture(stream_of(view), "this call goes through host memory")
    with mirrors(views) as copies:
        sbuf, rbuf = call.sbuf, call.rbuf
        if sent:
            sbuf = _with_memory(sbuf, copies[0].array(memory_order))
            copies[0].download()
        if received:
            rbuf = _with_memory(rbuf, copies[-1].array(memory_order))
            if not overwritten:
                copies[-1].download()
        host_call(call._replace(sbuf=rbuf if call.sbuf is call.rbuf else sbuf, rbuf=rbuf))
        if received and written and received.writable:
            copies[-1].upload()


def _with_memory(buffer: Any, memory: object) -> object:
    return [memory, *buffer[1:]] if isinstance(buffer, list | tuple) else memory


def refuse_capture(stream: int, why: str) -> None:
    if driver.is_capturing(stream):
        raise ValueError(f"{why}, which a CUDA graph can't capture")
