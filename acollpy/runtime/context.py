"""A rank's state for one communicator: the engine's context, and the algorithms chosen for it."""

import warnings
import zlib
from collections.abc import Callable
from typing import Any

from mpi4py import MPI

from acollpy import catalog
from acollpy.catalog import Spec
from acollpy.model.collectives import COLLECTIVES, MEMORIES, ROOTED
from acollpy.model.errors import Error
from acollpy.runtime import connect, failures, stats
from acollpy.runtime.bootstrap import Bootstrap, MpiBootstrap
from acollpy.runtime.engine import calls, ffi, lib
from acollpy.runtime.selection import Question, Selection
from acollpy.schedule import ScheduleError

# Communicators that some thread is setting up, by handle.
_connecting: dict[int, object] = {}
# By a communicator's handle, what waits for the nonblocking calls that were posted on it.
in_flight: dict[int, Callable[[], None]] = {}


class Context:
    """Making one is collective. It lives as long as `comm` does, or without one as long as it is referenced.

    `binding` stands for the communicator in the engine's calls.
    """

    def __init__(self, bootstrap: Bootstrap, comm: MPI.Comm | None) -> None:
        self.bootstrap, self.rank, self.size = bootstrap, bootstrap.rank, bootstrap.size
        self._error: Error | None = None  # For calls after a failure.
        self._choices: dict[tuple[Spec, int], tuple[Any, ...]] = {}
        self._names: dict[int, str] = {}
        self._engine = lib.context_create(self.rank, self.size)
        if not self._engine:
            raise MemoryError
        self.status = lib.context_status(self._engine)
        try:
            self.topology, agreed, self.single_copy = connect.connect(bootstrap, self._engine)
        except connect.Refusal as refusal:
            lib.context_destroy(self._engine)
            raise refusal.args[0] from None
        except BaseException as error:
            # The ranks are out of step for good, so later calls must find that out.
            self._error = failures.again(error, bootstrap.name)
            self.status.failure.fault = lib.FAULT_INTERRUPTED
            self.leave()
            self._bind(comm)
            raise
        self.selection = Selection(self.topology, *agreed)
        if bootstrap.comm is None:
            self.selection.unavailable |= {("mpi", memory): "no MPI launcher started the job" for memory in MEMORIES}
        self._bind(comm)

    def _bind(self, comm: MPI.Comm | None) -> None:
        self.binding = calls.bind(self, int(ffi.cast("intptr_t", self._engine)), comm)

    @property
    def crowded(self) -> bool:
        return bool(self.status.crowded)

    def leave(self) -> None:
        """Tell the node's other ranks that this one makes no more calls. MPI_Finalize does that by itself."""
        lib.context_leave(self._engine)

    def check(self) -> None:
        """Raise the failure that broke the context, if one has."""
        if self.status.failure.fault:
            self.raise_failure()

    # The engine calls the rest.

    def resolve(
        self, collective: int, nbytes: int, element: int, op: int, root: int, algorithm: str | None
    ) -> tuple[int, int, int, bool]:
        """The address of a `struct choice`, the range of sizes for which it holds, and whether only for this root."""
        question = Question(COLLECTIVES[collective], nbytes, element, op, root)
        spec, _, low, high = self.selection.decide(question, algorithm)
        by_root = question.collective in ROOTED and spec.algorithm.build is not None
        key = (spec, root if by_root else 0)
        if key not in self._choices:
            self._choices[key] = self._prepare(*key)
        # A user's schedule that was passed over may accept another root.
        by_root |= question.collective in ROOTED and catalog.has_registered(question.collective)
        return int(ffi.cast("intptr_t", self._choices[key][0])), low, high, by_root

    def _prepare(self, spec: Spec, root: int) -> tuple[Any, ...]:
        """A choice, and the memory that it points to."""
        collective, choice = spec.algorithm.collective, ffi.new("struct choice *")
        choice.tally = stats.tally(collective, str(spec))
        choice.fingerprint = zlib.crc32(str(spec).encode())
        kept: tuple[Any, ...] = (choice,)
        if spec.algorithm.build is None or self.size == 1:
            choice.method = {"shm": lib.METHOD_SHM, "direct": lib.METHOD_DIRECT}.get(spec.name, lib.METHOD_LIBRARY)
            choice.avoids_cma = spec.parameters.get("cma") == "no"
        else:
            program = spec.program(self.topology, self.rank, root)
            steps, runs = ffi.from_buffer("int[]", program.steps), ffi.from_buffer("int[]", program.runs)
            counts = (len(steps) // 4, len(runs) // 4, program.slices, program.scratch, program.width)
            choice.method, choice.program, kept = lib.METHOD_SCHEDULE, (steps, runs, *counts), (choice, steps, runs)
            choice.fingerprint, choice.compare_once = program.fingerprint, not spec.algorithm.builtin
            if not lib.program_valid(
                ffi.addressof(choice.program), COLLECTIVES.index(collective), self.rank, self.size
            ):
                raise ScheduleError(f"{collective} {str(spec)!r}: the schedule of rank {self.rank} is out of bounds")
        self._names[choice.fingerprint] = str(spec)
        return kept

    def raise_failure(self) -> None:
        if self._error is not None:
            raise type(self._error)(*self._error.args)
        error = failures.error_for(self.status, self.bootstrap.name, self._absent(), self._names)
        self._error = failures.again(error, self.bootstrap.name)
        raise error

    def warn_of_wait(self) -> None:
        where = f"call {self.status.calls} on {self.bootstrap.name}, {failures.describe(self.status.call)}"
        warnings.warn(f"{where}: {failures.waiting(self._absent())}", RuntimeWarning, stacklevel=2)

    def _absent(self) -> list[int]:
        ranks = ffi.new("int[]", self.size)
        absent = list(ranks[0 : lib.context_absent(self._engine, ranks)])
        return absent or [rank for rank in [self.status.awaited] if rank >= 0]


def context_of(comm: MPI.Comm) -> Context:
    """An intracommunicator's context. The first use of a communicator sets it up, and is collective."""
    if in_flight and isinstance(comm, MPI.Comm) and (drain := in_flight.get(comm.handle)):
        drain()
    known: Context | None = calls.owner_of(comm)
    if known is not None:
        return known
    if comm.Is_inter():
        raise ValueError("comm is an intercommunicator, whose calls all go to the MPI library")
    handle, claim = comm.handle, object()
    if _connecting.setdefault(handle, claim) is not claim:
        raise Error("another thread is in a collective on this communicator; give each thread its own, with comm.Dup()")
    try:
        return calls.owner_of(comm) or _set_up(comm)
    finally:
        del _connecting[handle]


def _set_up(comm: MPI.Comm) -> Context:
    bootstrap = MpiBootstrap(comm)
    try:
        context = Context(bootstrap, comm)
    except BaseException as error:
        if calls.owner_of(comm):  # After a refusal there is none, and the ranks are still in step.
            bootstrap.give_up(error)
        raise
    bootstrap.settled = True
    return context
