"""A thread that runs jobs in the order in which they come."""

import atexit
import collections
import os
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future

# Seconds for which jobs that nobody waited for may hold up the exit. Peers learn of a crash only after that.
_GRACE, _GRACE_AFTER_CRASH = 10.0, 0.5

_Job = tuple[Callable[[], object], Future[None], "threading.Lock | None"]
_workers: "weakref.WeakSet[Worker]" = weakref.WeakSet()


class Worker:
    """The thread starts with the first job. It is a daemon, unlike an executor's: a job may wait for ever on a peer."""

    def __init__(self, name: str) -> None:
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._unfinished: collections.deque[None] = collections.deque()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._starting = threading.Lock()
        _workers.add(self)

    def submit(self, job: Callable[[], object], hand_over: bool = False) -> Future[None]:
        """With `hand_over`, an idle thread gets the GIL now, not when the caller's computation lets go of it."""
        future: Future[None] = Future()
        if self.is_current():  # From a callback, which may go on to wait for the job.
            _run(job, future)
            return future
        taken = threading.Lock() if hand_over and not self._unfinished else None
        if taken:
            taken.acquire()
        self._unfinished.append(None)
        self._jobs.put((job, future, taken))
        with self._starting:
            if self._thread.ident is None:
                self._thread.start()
        if taken:
            taken.acquire()
        return future

    def is_current(self) -> bool:
        return threading.get_ident() == self._thread.ident

    def drain(self) -> None:
        """Wait for the jobs so far, and for their futures' callbacks."""
        if self._unfinished:
            self.submit(lambda: None).result()

    def close(self, last_job: Callable[[], object] | None = None) -> None:
        """End the thread after the jobs so far."""
        if last_job:
            self._unfinished.append(None)
            self._jobs.put((last_job, Future(), None))
        self._jobs.put(None)

    def _serve(self) -> None:
        while item := self._jobs.get():
            job, future, taken = item
            if taken:
                taken.release()
            _run(job, future)
            # The exit waits for this too: torch aborts if Python ends while a daemon thread is freeing a tensor.
            del item, job, future
            self._unfinished.pop()


def _run(job: Callable[[], object], future: Future[None]) -> None:
    try:
        job()
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(None)


def _finish_jobs(pid: int) -> None:
    deadline = time.monotonic() + (_GRACE_AFTER_CRASH if hasattr(sys, "last_value") else _GRACE)
    while os.getpid() == pid and any(worker._unfinished for worker in _workers) and time.monotonic() < deadline:
        time.sleep(0.001)


atexit.register(_finish_jobs, os.getpid())
