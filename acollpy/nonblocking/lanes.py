"""Keeps a communicator's nonblocking calls in order, among themselves and with its blocking calls.

A worker thread makes them as blocking calls, while the program goes on. The program may go on to the library's
collectives on the same communicator, so the worker never starts one there. Across nodes it has the context's own copy
of the communicator. Otherwise the program's thread posts the library's nonblocking call, and the worker only drives it.
"""

import contextlib
import functools
from collections import deque
from collections.abc import Callable

from mpi4py import MPI

from acollpy import catalog
from acollpy.model import elements
from acollpy.model.arguments import Arguments
from acollpy.nonblocking import devices, latecomer, library
from acollpy.nonblocking.flat import Flat, flatten
from acollpy.nonblocking.posted import Posted
from acollpy.nonblocking.requests import LibraryRequest, Request, ThreadRequest
from acollpy.nonblocking.worker import Worker
from acollpy.runtime import settings
from acollpy.runtime.bootstrap import MpiBootstrap
from acollpy.runtime.context import Context, in_flight
from acollpy.runtime.engine import calls
from acollpy.runtime.selection import Question, Selection
from acollpy.uneven import shadowing

_Make = Callable[[Arguments], None]

_lanes: dict[int, "Lane"] = {}


class Lane:
    """One communicator's calls in flight."""

    def __init__(self, comm: MPI.Comm) -> None:
        self._comm, self._name = MPI.Intracomm(comm), MpiBootstrap(comm).name
        self._rank, self._size = comm.Get_rank(), comm.Get_size()
        self._threaded = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        self._worker = Worker(f"acoll on {self._name}")
        self._posted: deque[Posted] = deque()
        self._undriven: deque[LibraryRequest] = deque()
        self._context: Context | None = None
        self._latecomer: latecomer.Latecomer | None = None
        self._running: Context | None = None
        self._intercepted: tuple[Context, _Make | None] | None = None
        self._on_free("close")

    def _on_free(self, method: str) -> None:
        """MPI deletes the newest attribute first, so the method runs while older ones, like a context, are intact."""
        if self._comm != MPI.COMM_WORLD:
            self._comm.Set_attr(_key(method), self)

    def post(self, call: Arguments) -> Request:
        if self._context is None and (context := calls.owner_of(self._comm)):
            self._context = context
            self._on_free("finish_jobs")
            if self._latecomer:
                self._latecomer.close()
        while self._undriven and self._undriven[0].advance():
            self._undriven.popleft()
        while self._posted and self._posted[0].ended:
            self._posted.popleft()
        posted = Posted(call, self._rank)
        try:
            request = self._start(posted)
        except BaseException:
            posted.end()
            raise
        self._posted.append(posted)
        in_flight[self._comm.handle] = self.drain
        if self._context and not self._intercepted:
            self._intercepted = self._context, calls.intercept(self._context.binding, self._after_drain)
        return request

    def _start(self, posted: Posted) -> Request:
        call, block = posted.call, shadowing.current.get(self._context) if self._context else None
        if not self._threaded and not block:
            return self._by_library(posted, "MPI was initialised below THREAD_MULTIPLE")
        flat = flatten(call, self._rank, self._size)
        if call.algorithm is not None:
            catalog.parse(call.collective, call.algorithm, None)
        if block and self._threaded:
            return self._by_worker(posted, block.run, flat)
        if block:  # What becomes of the call depends on who is left, and there is no thread to wait for that.
            block.run(call)
            posted.end()
            return _complete(call)
        question = flat.question(call.root) if flat else devices.question_for(call, self._size)
        if question.op == elements.OTHER_OPERATION:
            return self._by_library(posted, "only the MPI library can apply this op to this datatype")
        if self._context:
            status, selection = self._context.status, self._context.selection
            if not status.network and _runs_in_library(selection, question, call.algorithm):
                return self._by_library(posted, "it is the MPI library's")
            return self._by_worker(posted, functools.partial(self._make, self._context), flat)
        if _forced(call) == "mpi" or not (self._latecomer or latecomer.is_possible(self._comm)):
            return self._by_library(posted, "across nodes, acoll's own algorithms need a blocking call to come first")
        late = self._latecomer = self._latecomer or latecomer.Latecomer(self._comm)
        return self._by_worker(posted, lambda call: self._make(late.context(), call), flat)

    def _by_worker(self, posted: Posted, make: _Make, flat: Flat | None) -> Request:
        name, call = f"i{posted.call.collective} on {self._name}", posted.call
        on_device = None if flat else devices.DeviceRequest(name, call, self._absent)

        def job() -> None:
            try:
                on_device.run(make) if on_device else make(call)
            finally:
                posted.end()

        done = self._worker.submit(job, hand_over=True)
        return on_device or ThreadRequest(name, done, self._absent)

    def _by_library(self, posted: Posted, why: str) -> Request:
        if any(map(posted.depends_on, self._posted)):  # The library would run them side by side.
            self.drain()
        name = f"i{posted.call.collective} on {self._name}"
        request = library.post(self._comm, posted.call, why, posted.end)
        if self._threaded:
            return ThreadRequest(name, self._worker.submit(request.wait))
        self._undriven.append(request)
        return request

    def _make(self, context: Context, call: Arguments) -> None:
        self._running, status, bootstrap = context, context.status, context.bootstrap
        shared = status.comm, bootstrap.comm
        if status.network:
            status.comm, bootstrap.comm = status.network, MPI.Intracomm(MPI.Comm.fromhandle(status.network))
        try:
            calls.replay(context.binding, call)
        finally:
            self._running, (status.comm, bootstrap.comm) = None, shared

    def _absent(self) -> list[int]:
        running = self._running
        return running._absent() if running else []

    def drain(self) -> None:
        """Wait for all calls, and get out of the way of blocking ones. Failures stay with their requests."""
        if self._worker.is_current():
            return
        self.finish_jobs()
        in_flight.pop(self._comm.handle, None)
        if self._intercepted:
            calls.intercept(self._intercepted[0].binding, self._intercepted[1])
            self._intercepted = None

    def _after_drain(self, call: Arguments) -> None:
        self.drain()
        calls.replay(self._comm, call)

    def close(self) -> None:
        """The communicator is being freed. As in MPI, its calls still complete."""
        del _lanes[self._comm.handle]
        in_flight.pop(self._comm.handle, None)
        self.finish_jobs()
        self._worker.close(self._latecomer.close if self._latecomer else None)

    def finish_jobs(self) -> None:
        """Open MPI crashes if a communicator goes before its requests. MPICH calls this from the last one's Test."""
        self._worker.drain()
        for request in list(self._undriven):
            if not request.being_tested:
                with contextlib.suppress(Exception):
                    request.wait()


def _runs_in_library(selection: Selection, question: Question, algorithm: str | None) -> bool:
    if algorithm is not None:  # It may be one for device buffers.
        return catalog.parse(question.collective, algorithm, None).name == "mpi"
    return selection.decide(question).spec.name == "mpi"


def _forced(call: Arguments) -> str | None:
    forced = call.algorithm if call.algorithm is not None else dict(settings.read().algorithms).get(call.collective)
    return None if forced is None else catalog.parse(call.collective, forced, None).name


@functools.cache
def _key(method: str) -> int:
    return MPI.Comm.Create_keyval(delete_fn=lambda _comm, _key, lane: getattr(lane, method)())


def _complete(call: Arguments) -> Request:
    return LibraryRequest(f"i{call.collective}", [], [])


def post(comm: MPI.Comm, call: Arguments) -> Request:
    calls.owner_of(comm)  # Refuses what is no communicator.
    if lane := _lanes.get(comm.handle):
        return lane.post(call)
    if comm.Is_inter():
        return library.post(comm, call, "intercommunicators go to the MPI library")
    if comm.Get_size() == 1:
        calls.replay(comm, call)
        return _complete(call)
    lane = _lanes[comm.handle] = Lane(comm)
    return lane.post(call)
