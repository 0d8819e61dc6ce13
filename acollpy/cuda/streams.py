"""Orders acoll's work on a GPU with the program's, also when another thread makes the call.

NCCL's kernels and the flagged ones wait for their peers', so all ranks must run them in one order, whatever their
communicators. Each therefore waits for the nonblocking calls that were posted on its GPU before it.
"""

import contextlib
import itertools
import threading
import weakref
from collections.abc import Iterator

from acollpy.cuda import driver
from acollpy.cuda.gpu import Gpu
from acollpy.cuda.views import View, view_of

_numbers = itertools.count()
# The ordered marks whose calls haven't ended. One that is dropped unused holds nobody up.
_open: dict[int, "weakref.ref[Mark]"] = {}


class Mark:
    """A nonblocking call's place: after the work that is now on its buffers' streams, and after earlier marks.

    It is false if all buffers are in host memory. A call that isn't `ordered` gets no algorithm whose kernels wait.
    """

    def __init__(self, *buffers: object, ordered: bool = True) -> None:
        self.ordered, self.number = ordered, next(_numbers)
        self.events: list[tuple[Gpu, int]] = []
        for gpu, stream in {(view.gpu, stream_of(view)) for view in map(view_of, buffers) if view}:
            with gpu:
                self.events.append((gpu, gpu.events.take()))
                driver.call("cuEventRecord", self.events[-1][1], stream)
        self.gpus = {gpu for gpu, _ in self.events}
        if ordered and self.events:
            _open[self.number] = weakref.ref(self)

    def __bool__(self) -> bool:
        return bool(self.events)

    def __del__(self) -> None:
        _open.pop(self.number, None)
        for gpu, event in self.events:
            gpu.events.give_back(event)

    @contextlib.contextmanager
    def aside(self) -> Iterator[dict[int, int]]:
        """Run this thread's collectives after the mark, on pooled streams that later work doesn't hold up.

        It gives their handles, by device. When the block ends, all work on them is complete.
        """
        before, own = (_thread.mark, _thread.streams), {}
        try:
            for gpu in self.gpus:
                with gpu:
                    own[gpu] = gpu.streams.take()
                    for _, event in self.events:
                        driver.call("cuStreamWaitEvent", own[gpu], event, 0)
            _thread.mark, _thread.streams = self if own else before[0], before[1] | own
            try:
                yield {gpu.device: stream for gpu, stream in own.items()}
            finally:
                for gpu, stream in own.items():
                    with gpu:
                        driver.finish(stream)
                    gpu.streams.give_back(stream)
        finally:
            _thread.mark, _thread.streams = before
            _open.pop(self.number, None)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.mark: Mark | None = None
        self.streams: dict[Gpu, int] = {}


_thread = _Thread()


def current_mark() -> Mark | None:
    """That of the nonblocking call which this thread is making."""
    return _thread.mark


def stream_of(view: View) -> int:
    """The stream on which this thread's calls use the array."""
    return _thread.streams.get(view.gpu, view.stream)


def await_turn(gpu: Gpu, pauses: Iterator[float]) -> None:
    mine = _thread.mark.number if _thread.mark else next(_numbers)
    earlier = [number for number, ref in _open.copy().items() if number < mine and gpu in getattr(ref(), "gpus", ())]
    while any(number in _open for number in earlier):
        next(pauses)
