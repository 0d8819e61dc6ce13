"""Puts a group's collectives in the order of the engine's requests.

A call on plain CPU tensors is one request in C. Any other is a task, which copies its tensors when its turn comes.
"""

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from acollpy.model.collectives import COLLECTIVES
from acollpy.model.errors import Error
from acollpy.model.request import Request
from acollpy.runtime import tasks
from acollpy.runtime.context import Context
from acollpy.runtime.engine import calls, lib
from acollpy.torch_backend.options import has_timeout
from acollpy.torch_backend.steps import SparseSum, Step
from acollpy.torch_backend.timeouts import Timeouts
from acollpy.torch_backend.work import Work

_BLOCKING = {name: getattr(calls, name) for name in COLLECTIVES}
_POSTED = {name: getattr(calls, f"i{name}") for name in COLLECTIVES}


class Queue:
    def __init__(self, context: Context) -> None:
        self.timeouts, self._context = Timeouts(context), context
        self._threaded = tasks.have_threads()
        self._newest: Request | None = None
        self._done = Work(None, [])

    def drain(self) -> None:
        """Wait for the calls so far, and for their futures' callbacks."""
        calls.drain(self._context)

    def start(self, options: Any, outputs: list[Tensor], *steps: Step | SparseSum, all_time_out: bool = False) -> Work:
        """`all_time_out` says that every rank passes a timeout."""
        if len(steps) == 1 and not has_timeout(options) and isinstance(step := steps[0], Step) and step.is_direct():
            return self.start_directly(options, outputs, step.collective, step.arguments(step.source, step.target))
        later, seconds = self._threaded and getattr(options, "asyncOp", True), options.timeout.total_seconds()
        try:
            return self._work(self._start_task(steps, later, seconds, all_time_out), outputs)
        except Error as error:
            self.timeouts.reword(error)
            raise

    def start_directly(self, options: Any, outputs: list[Tensor], collective: str, arguments: Sequence[Any]) -> Work:
        """For arguments that are the memory of tensors on the host."""
        nonblocking = getattr(options, "asyncOp", True)
        if self._threaded and nonblocking:
            return self._work(_POSTED[collective](self._context, *arguments), outputs)
        try:
            _BLOCKING[collective](self._context, *arguments)
        except Error as error:
            self.timeouts.reword(error)
            raise
        # A new Work costs as much as the rest of a short all_reduce, whose caller only waits for it.
        return Work(None, outputs) if nonblocking or collective != "allreduce" else self._done

    def _work(self, request: Request | None, outputs: list[Tensor]) -> Work:
        work = Work(request, outputs)
        if request:
            work.queue = self
            if not tasks.is_inside(self._context):
                self._newest = request
        return work

    def _start_task(
        self, steps: Sequence[Step | SparseSum], later: bool, seconds: float, all_time_out: bool
    ) -> Request | None:
        devices = list({tensor.device for step in steps for tensor in step.checked() if tensor.is_cuda})
        streams: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        if devices:
            from acollpy.cuda.streams import is_aside
            from acollpy.torch_backend import gpu

            if is_aside():  # In a future's callback.
                later, streams = False, gpu.within_callback(devices)

        def job() -> None:
            with self.timeouts.of_call(seconds, all_time_out) if seconds > 0 else contextlib.nullcontext():
                for step in steps:
                    step.run(self._context)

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

        request: Request = tasks.post(self._context, None, job)
        return request

    def when_complete(self, work: Work, action: Callable[[], object], devices: Sequence[torch.device]) -> None:
        """If no call has followed the work yet, none overtakes `action` or the calls that it makes."""
        # Unlike a test, this look leaves a long call to the progress thread.
        if work.request is self._newest and lib.communicator_is_busy(self._context.communicator):
            self._post(action, devices)
        elif work.is_completed():
            action()
        else:  # The later calls may depend on what the action does, so it can't be queued behind them.
            threading.Thread(target=_after, args=(work, action), daemon=True).start()


def _after(work: Work, action: Callable[[], object]) -> None:
    with contextlib.suppress(Exception):  # The action finds the failure in the work.
        work.wait()
    action()
