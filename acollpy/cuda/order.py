"""Puts the kernels that wait for their peers' in one order on all GPUs, whatever their communicators and threads.

Two of them that start in different orders on two GPUs would wait for each other for good. This is Skeen's total order:
each rank proposes a place behind all that it knows, and the latest one counts.
"""

import contextlib
import threading
from collections.abc import Iterator

from acollpy.cuda import driver
from acollpy.cuda.gpu import Gpu
from acollpy.cuda.job import Job
from acollpy.cuda.link import Link

_CLOCK_BYTES = 8


class _Line:
    """The places of the calls that are about to launch on a GPU, and an event after the last launch."""

    def __init__(self, gpu: Gpu) -> None:
        self.lock, self.clock, self.launched = threading.Lock(), 0, gpu.events.take()
        self.places: dict[Link, bytes] = {}


_lines: dict[Gpu, _Line] = {}


@contextlib.contextmanager
def turn(gpu: Gpu, link: Link, job: Job) -> Iterator[None]:
    """Collective. Such blocks run one at a time on a GPU, and so does their work on it."""
    # A proposal holds up the calls behind it until the last rank has answered, so all must have reached the call.
    link.agree(job, meets=True)
    line = _lines.get(gpu) or _lines.setdefault(gpu, _Line(gpu))
    try:
        with line.lock:
            line.clock += 1
            line.places[link] = line.clock.to_bytes(_CLOCK_BYTES) + gpu.identity
        place = max(link.gather(line.places[link]))
        with line.lock:
            line.clock, line.places[link] = max(line.clock, int.from_bytes(place[:_CLOCK_BYTES])), place
        pauses = link.pauses()
        while place != min(line.places.copy().values()):
            if error := link.trouble("waiting for another thread's launch", next(pauses), link.timeout):
                raise error
        if driver.is_capturing(job.stream):  # The order of graphs is up to whoever launches them.
            yield
        else:
            driver.call("cuStreamWaitEvent", job.stream, line.launched, 0)
            yield
            driver.call("cuEventRecord", line.launched, job.stream)
    finally:
        line.places.pop(link, None)
