"""Orders acoll's work on a GPU with the program's, also when another thread makes the call.

NCCL's kernels and the flagged ones wait for their peers', so all ranks must run them in one order, whatever their
communicators. Each therefore waits for the nonblocking calls that its thread has posted on its GPU before it. Those of
other threads come in no order that the ranks share, so there the ranks have to agree on one: see `in_agreed_order`.
"""

import contextlib
import itertools
import threading
import weakref
from collections.abc import Iterator

from acollpy.cuda import driver
from acollpy.cuda.gpu import Gpu
from acollpy.cuda.link import Link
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
        self.caller: threading.Thread = _caller()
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


def _caller() -> threading.Thread:
    """The program's thread for which this one works."""
    return _thread.mark.caller if _thread.mark else threading.current_thread()


def current_mark() -> Mark | None:
    """That of the nonblocking call which this thread is making."""
    return _thread.mark


def stream_of(view: View) -> int:
    """The stream on which this thread's calls use the array."""
    return _thread.streams.get(view.gpu, view.stream)


def await_turn(gpu: Gpu, pauses: Iterator[float]) -> None:
    mine = _thread.mark.number if _thread.mark else next(_numbers)
    earlier = [
        number
        for number, ref in _open.copy().items()
        if number < mine and gpu in getattr(ref(), "gpus", ()) and getattr(ref(), "caller", None) is _caller()
    ]
    while any(number in _open for number in earlier):
        next(pauses)


class _Line:
    """The places of the calls that are about to launch on a GPU, and an event after the last launch."""

    def __init__(self, gpu: Gpu) -> None:
        self.lock, self.clock, self.launched = threading.Lock(), 0, gpu.events.take()
        self.places: dict[Link, tuple[int, bytes]] = {}


_lines: dict[Gpu, _Line] = {}


@contextlib.contextmanager
def in_agreed_order(gpu: Gpu, link: Link, stream: int) -> Iterator[None]:
    """Collective. Such blocks run one at a time on a GPU and in one order on all ranks, and so does their work on it.

    This is Skeen's total order: each rank proposes a place behind all that it knows, and the latest one counts. All
    ranks must have reached the call, since a proposal holds up the calls behind it until the last rank has answered.
    """
    line = _lines.get(gpu) or _lines.setdefault(gpu, _Line(gpu))
    try:
        with line.lock:
            line.clock += 1
            line.places[link] = line.clock, gpu.identity
        place = max(link.share(line.places[link]))
        with line.lock:
            line.clock, line.places[link] = max(line.clock, place[0]), place
        for waited in link.pauses():
            if place == min(line.places.copy().values()):
                break
            if error := link.trouble("waiting for another thread's launch", waited, link.timeout):
                raise error
        if driver.is_capturing(stream):  # The order of graphs is up to whoever launches them.
            yield
        else:
            driver.call("cuStreamWaitEvent", stream, line.launched, 0)
            yield
            driver.call("cuEventRecord", line.launched, stream)
    finally:
        line.places.pop(link, None)
