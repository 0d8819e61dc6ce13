"""Orders acoll's work on a GPU with the program's, also when another thread makes the call."""

import contextlib
import threading
from collections.abc import Iterator

from acollpy.cuda import driver
from acollpy.cuda.gpu import Gpu
from acollpy.cuda.views import View


class Mark:
    """A nonblocking call's place: after the work that is now on its arrays' streams."""

    def __init__(self, *views: View | None) -> None:
        self._events: list[tuple[Gpu, int]] = []
        for gpu, stream in {(view.gpu, stream_of(view)) for view in views if view}:
            with gpu:
                self._events.append((gpu, gpu.events.take()))
                driver.call("cuEventRecord", self._events[-1][1], stream)

    def __del__(self) -> None:
        for gpu, event in self._events:
            gpu.events.give_back(event)

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """Run this thread's collectives after the mark, on pooled streams that later work doesn't hold up.

        When the block ends, all work on them is complete.
        """
        before, own = _thread.streams, {}
        for gpu in {gpu for gpu, _ in self._events}:
            with gpu:
                own[gpu] = gpu.streams.take()
                for _, event in self._events:
                    driver.call("cuStreamWaitEvent", own[gpu], event, 0)
        _thread.streams = before | own
        try:
            yield
        finally:
            _thread.streams = before
            for gpu, stream in own.items():
                with gpu:
                    driver.finish(stream)
                gpu.streams.give_back(stream)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.streams: dict[Gpu, int] = {}


_thread = _Thread()


def is_aside() -> bool:
    """Whether this thread is making a nonblocking call."""
    return bool(_thread.streams)


def stream_of(view: View) -> int:
    """The stream on which this thread's calls use the array."""
    return _thread.streams.get(view.gpu, view.stream)
