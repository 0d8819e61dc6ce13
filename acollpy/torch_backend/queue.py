"""Puts a group's collectives in the order of the engine's requests.

A call on plain CPU tensors is one request in C. Any other is a task, which copies its tensors when its turn comes.
"""

import contextlib
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
from mpi4py import MPI
from torch import Tensor

from acollpy.model.collectives import COLLECTIVES
from acollpy.model.errors import Error
from acollpy.model.request import Request
from acollpy.runtime.context import Context
from acollpy.runtime.engine import calls
from acollpy.torch_backend.steps import SparseSum, Step
from acollpy.torch_backend.timeouts import Timeouts
from acollpy.torch_backend.work import Work

_BLOCKING = {name: getattr(calls, name) for name in COLLECTIVES}
_POSTED = {name: getattr(calls, f"i{name}") for name in COLLECTIVES}
_NO_TIME = timedelta()


class Queue:
    def __init__(self, context: Context) -> None:
        self.timeouts, self._binding = Timeouts(context), context.binding
        self._threaded = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        # One rank's blocking call may meet another's nonblocking one, as in torch's Join. MPI forbids that.
        self._always_posts = self._threaded and bool(context.status.network)
        self._newest: Request | None = None
        self._in_task: int | None = None  # The thread.

    def drain(self) -> None:
        """Wait for the calls so far, and for their futures' callbacks."""
        calls.drain(self._binding)

    def start(self, options: Any, outputs: list[Tensor], *steps: Step | SparseSum, all_time_out: bool = False) -> Work:
        """`all_time_out` says that every rank passes a timeout."""
        later, timeout = self._threaded and getattr(options, "asyncOp", True), options.timeout
        request = None
        try:
            if len(steps) == 1 and timeout <= _NO_TIME and (arguments := steps[0].arguments()) is not None:
                name = steps[0].collective  # type: ignore[union-attr]
                if later:
                    request = _POSTED[name](self._binding, *arguments)
                else:
                    self._make(name, arguments)
            else:
                request = self._start_task(steps, later, timeout.total_seconds(), all_time_out)
        except Error as error:
            self.timeouts.reword(error)
            raise
        work = Work(request, outputs)
        if request:
            work.queue = self
            if self._in_task != threading.get_ident():  # From there, calls run at once.
                self._newest = request
        return work

    def _make(self, name: str, arguments: list[Any]) -> None:
        if self._always_posts:
            _POSTED[name](self._binding, *arguments).wait()
        else:
            _BLOCKING[name](self._binding, *arguments)

    def _start_task(
        self, steps: Sequence[Step | SparseSum], later: bool, seconds: float, all_time_out: bool
    ) -> Request | None:
        devices = list({tensor.device for step in steps for tensor in step.checked() if tensor.is_cuda})
        streams: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        if devices:
            from acollpy.torch_backend import gpu

            if gpu.is_aside():
                later, streams = False, gpu.within_callback(devices)

        def job() -> None:
            with self.timeouts.of_call(seconds, all_time_out) if seconds > 0 else contextlib.nullcontext():
                for step in steps:
                    step.run(self._make)

        if later:
            return self._post(job, devices)
        self.drain()
        with streams:
            job()
        return None

    def _post(self, job: Callable[[], object], devices: Sequence[torch.device]) -> Request:
        if devices:
            from acollpy.torch_backend import gpu

            job = gpu.aside(job, devices)

        def task() -> None:
            outer, self._in_task = self._in_task, threading.get_ident()
            try:
                job()
            finally:
                self._in_task = outer

        return calls.post_task(self._binding, None, task)

    def when_complete(self, work: Work, action: Callable[[], object], devices: Sequence[torch.device]) -> None:
        """If no call has followed the work yet, none overtakes `action` or the calls that it makes."""
        # Unlike a test, this look leaves a long call to the progress thread.
        if work.request is self._newest and calls.buffers_in_flight(self._binding):
            self._post(action, devices)
        elif work.is_completed():
            action()
        else:  # The later calls may depend on what the action does, so it can't be queued behind them.
            calls.post_task(calls.make_binding(0, 1), None, lambda: _after(work, action))


def _after(work: Work, action: Callable[[], object]) -> None:
    with contextlib.suppress(Exception):  # The action finds the failure in the work.
        work.wait()
    action()
