"""Ends NCCL calls that would never end. NCCL has no timeout, and on a node it doesn't notice that a peer is gone.

A thread does the watching, since a call may have returned long ago, or be stuck inside NCCL.
"""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from acollpy.cuda import driver
from acollpy.cuda.driver import CONSTANTS
from acollpy.cuda.gpu import Gpu
from acollpy.cuda.job import Job
from acollpy.cuda.link import Link
from acollpy.model.errors import Error

_LOOK_EVERY = 0.05
# The driver compiles PTX itself.
TRAP = b".version 7.0\n.target sm_50\n.address_size 64\n.visible .entry stop() { trap; }\n"


class _Launch:
    """`ended` counts only once the launch is `queued`."""

    def __init__(self, gpu: Gpu, link: Link, job: Job) -> None:
        self._events, self.link, self.job = gpu.events, link, job
        self.context = link.context  # The link's is a weak reference.
        self.began, self.ended, self.queued = gpu.events.take(), gpu.events.take(), False
        self.since, self.timeout = time.monotonic(), link.timeout

    def __del__(self) -> None:
        self._events.give_back(self.began)
        self._events.give_back(self.ended)

    def is_done(self) -> bool:
        return self.queued and driver.call("cuEventQuery", self.ended)


class Watchdog:
    """Of one NCCL communicator."""

    def __init__(self, gpu: Gpu, communicator: Any) -> None:
        self._gpu, self.communicator = gpu, communicator
        self._launches: deque[_Launch] = deque()
        self._has_work, self._aborting = threading.Event(), threading.Lock()
        self._error: BaseException | None = None
        # Loading a module may wait for the kernels that are running, so it can't be left until one is stuck.
        self._trap = driver.fetch("cuModuleGetFunction", driver.fetch("cuModuleLoadData", TRAP), b"stop")
        self._stream = gpu.streams.take()
        threading.Thread(target=self._watch, name="acoll-nccl-watchdog", daemon=True).start()

    @contextlib.contextmanager
    def watching(self, link: Link, job: Job) -> Iterator[None]:
        """The block launches. If the job waits, it is complete afterwards."""
        self._check()
        launch = _Launch(self._gpu, link, job)
        driver.call("cuEventRecord", launch.began, job.stream)
        self._launches.append(launch)
        self._has_work.set()
        try:
            yield
            driver.call("cuEventRecord", launch.ended, job.stream)
            launch.queued = True
            for _ in link.pauses() if job.waits else ():
                if self._error or launch.is_done():
                    break
        except BaseException as error:
            self._abort(error)
        self._check()

    def _check(self) -> None:
        if self._error:
            with self._aborting:  # Until the abort has ended, the kernel may still write.
                raise self._error

    def _blame(self) -> None:
        kind = type(self._error) if isinstance(self._error, Error) else Error
        raise kind(f"this process can't use its GPU any more, since an earlier call failed: {self._error!r}")

    def _watch(self) -> None:
        with contextlib.suppress(Error), self._gpu:  # A context that has failed runs no kernels.
            # Otherwise a query here would break the capture of a graph in another thread.
            relaxed = driver.ffi.new("int *", CONSTANTS["CU_STREAM_CAPTURE_MODE_RELAXED"])
            driver.call("cuThreadExchangeStreamCaptureMode", relaxed)
            while self._has_work.wait() and not self._error:
                self._has_work.clear()
                time.sleep(_LOOK_EVERY)
                while self._launches and self._launches[0].is_done():
                    self._launches.popleft()
                if self._launches:
                    self._has_work.set()
                    self._look_at(self._launches[0])

    def _look_at(self, launch: _Launch) -> None:
        if launch.queued and not driver.call(
            "cuEventQuery", launch.began
        ):  # This rank's own earlier work isn't a wait.
            launch.since = time.monotonic()
        what = f"{launch.job.row.name} by NCCL"
        error = launch.link.trouble(what, time.monotonic() - launch.since, launch.timeout)
        with self._aborting:
            try:
                if not self._error:
                    self.communicator.check_async_error()
            except RuntimeError as failure:  # NcclError
                error = Error(f"{what} on {launch.link.name}: {failure}")
        if error and not launch.is_done():
            self._abort(error)

    def _abort(self, error: BaseException) -> None:
        """An aborted kernel ends as if all were well. Once its call has returned, only a trap protects the program."""
        with self._aborting:
            if self._error:
                return
            self._error = error
            with contextlib.suppress(Error):
                if any(it.queued and not it.job.waits and not it.is_done() for it in list(self._launches)):
                    driver.causes.append(self._blame)
                    driver.launch(self._trap, (1, 1), 1, self._stream, b"\0")
                    driver.finish(self._stream)
            self.communicator.abort()
