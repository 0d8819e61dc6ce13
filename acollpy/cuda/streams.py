"""Orders acoll's work on a GPU with the program's, also when another thread makes the call."""

import contextlib
import threading
from collections.abc import Iterator

from acollpy.cuda import driver
from acollpy.cuda.gpu import Gpu
from acollpy.cuda.views import View, view_of


class _Thread(threading.local):
    def __init__(self) -> None:
        self.aside: dict[Gpu, int] = {}


_thread = _Thread()


def stream_of(view: View) -> int:
    """The stream on which this thread's calls use the array."""
    return _thread.aside.get(view.gpu, view.stream)


def is_aside() -> bool:
    return bool(_thread.aside)


def _streams(buffers: tuple[object, ...]) -> set[tuple[Gpu, int]]:
    return {(view.gpu, stream_of(view)) for view in map(view_of, buffers) if view}


class Mark:
    """The point that the current streams of some buffers have now reached. It is false if all are in host memory."""

    def __init__(self, *buffers: object) -> None:
        self._events: list[tuple[Gpu, int]] = []
        for gpu, stream in _streams(buffers):
            with gpu:
                self._events.append((gpu, gpu.events.take()))
                driver.call("cuEventRecord", self._events[-1][1], stream)

    def __bool__(self) -> bool:
        return bool(self._events)

    def __del__(self) -> None:
        for gpu, event in self._events:
            gpu.events.give_back(event)

    def precede(self, *buffers: object) -> None:
        """Make later work on the current streams of these buffers wait for the mark. The host goes on."""
        for gpu, stream in _streams(buffers):
            with gpu:
                self._precede(stream)

    def _precede(self, stream: int) -> None:
        for _, event in self._events:
            driver.call("cuStreamWaitEvent", stream, event, 0)

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """Run this thread's collectives after the mark, on a stream that the program's later work doesn't hold up.

        When the block ends they are complete on the device, so work on any stream sees their results.
        """
        before, own = _thread.aside, {}
        for gpu in {gpu for gpu, _ in self._events}:
            with gpu:
                own[gpu] = gpu.streams.take()
                self._precede(own[gpu])
        _thread.aside = before | own
        try:
            yield
        finally:
            _thread.aside = before
            for gpu, stream in own.items():
                with gpu:
                    driver.finish(stream)
                gpu.streams.give_back(stream)
