"""Makes any call on host copies of its device buffers. Its peers see a rank with host buffers."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from acollpy.cuda import driver
from acollpy.cuda.gpu import PINNED_BYTES
from acollpy.cuda.streams import stream_of
from acollpy.cuda.views import View, with_arrays
from acollpy.model.arguments import Arguments

_ALIGNMENT = 64


class Mirror:
    """Host memory for a device array's bytes from its lowest to its highest, gaps included."""

    def __init__(self, view: View, memory: NDArray[np.uint8]) -> None:
        self._view, self._memory, self._start = view, memory, view.span()[0]
        self.elements = view.over(memory)

    def download(self) -> None:
        self._copy(self._memory.ctypes.data, self._start)

    def upload(self) -> None:
        self._copy(self._start, self._memory.ctypes.data)

    def _copy(self, target: int, source: int) -> None:
        with self._view.gpu:
            driver.copy(target, source, self._memory.nbytes, stream_of(self._view))
            driver.finish(stream_of(self._view))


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
    reads: bool = True,
    writes: bool = True,
) -> None:
    """`reads` and `writes` say whether the call needs what is in rbuf, and whether it changes that."""
    views = [view for view in (sent, received) if view]
    for view in views:
        with view.gpu:
            refuse_capture(stream_of(view), "this call goes through host memory")
    with mirrors(views) as copies:
        if sent:
            copies[0].download()
        if received and reads:
            copies[-1].download()
        host_call(with_arrays(call, sent and copies[0].elements, received and copies[-1].elements))
        if received and writes and received.writable:
            copies[-1].upload()


def refuse_capture(stream: int, why: str) -> None:
    if driver.is_capturing(stream):
        raise ValueError(f"{why}, which a CUDA graph can't capture")
