"""The threads that write to sockets, and a Request for what a thread does."""

import atexit
import collections
import concurrent.futures
import math
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from acollpy.fallback.requests import read_timeout, timed_out

# Seconds for which messages that nobody waited for may hold up the exit. Peers learn of a crash only after that.
_GRACE, _GRACE_AFTER_CRASH = 10.0, 0.5

_unfinished: collections.deque[None] = collections.deque()


class ThreadRequest:
    def __init__(self, name: str, future: Future[None]) -> None:
        self._name, self._future = name, future

    def test(self) -> bool:
        if not self._future.done():
            time.sleep(0)  # A loop around test() would keep the GIL from the thread that it waits for.
            return False
        self._future.result()
        return True

    def wait(self, timeout: float | None = None) -> None:
        seconds = read_timeout(timeout)
        if not concurrent.futures.wait([self._future], None if seconds == math.inf else seconds).done:
            raise timed_out(self._name, seconds)
        self._future.result()


class Sender:
    """Runs jobs in order. Its thread is a daemon, unlike an executor's: a job may wait for ever on a peer."""

    def __init__(self, name: str) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], object], Future[None]] | None] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def submit(self, job: Callable[[], object]) -> Future[None]:
        future: Future[None] = Future()
        _unfinished.append(None)
        self._jobs.put((job, future))
        return future

    def close(self) -> None:
        """End the thread after the jobs so far."""
        self._jobs.put(None)

    def _serve(self) -> None:
        while item := self._jobs.get():
            try:
                item[0]()
            except Exception as error:
                item[1].set_exception(error)
            else:
                item[1].set_result(None)
            # The exit waits for this too: torch aborts if Python ends while a daemon thread is freeing a tensor.
            del item
            _unfinished.pop()


def _finish_jobs(pid: int) -> None:
    deadline = time.monotonic() + (_GRACE_AFTER_CRASH if hasattr(sys, "last_value") else _GRACE)
    while os.getpid() == pid and _unfinished and time.monotonic() < deadline:
        time.sleep(0.001)


atexit.register(_finish_jobs, os.getpid())
