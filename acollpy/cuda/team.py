"""The GPUs of a communicator's ranks, and which algorithms can run on them. All ranks come to the same findings."""

import copy
import os
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from acollpy.catalog.device import SPINNING
from acollpy.cuda import aware, driver, gpu, ipc, kernels, streams
from acollpy.cuda.driver import CudaError
from acollpy.cuda.gpu import Gpu
from acollpy.cuda.job import Job, Unavailable
from acollpy.cuda.link import Link
from acollpy.runtime import failures
from acollpy.runtime.context import Context
from acollpy.runtime.engine import calls
from acollpy.runtime.selection import Decision, Question
from acollpy.tuning import builtin

T = TypeVar("T")

_MOST_CHOICES = 1024
_teams: "weakref.WeakKeyDictionary[Context, Team]" = weakref.WeakKeyDictionary()
# What freed communicators have left, by name and members, and then by serial number.
_unused: dict[Hashable, dict[bytes, Any]] = {}
_warned = threading.Event()


class Team:
    """`gpu` is None until `survey`, which the first call with device buffers makes."""

    def __init__(self, context: Context) -> None:
        self.link, self.busy = Link(context), threading.Lock()
        self.rank, self.size = context.rank, context.size
        self.gpu: Gpu | None = None
        self.members: tuple[bytes, ...] = ()
        # The lowest rank on each GPU.
        self.launchers: list[int] = []
        # The members among them that map this rank's memory.
        self.borrowers: list[bytes] = []
        self._fell_back = False
        self._compiled: set[tuple[str, str]] = set()
        self._selection, self._has_mpi = context.selection, bool(context.status.comm)
        self._choices: dict[Hashable, Decision] = {}
        self._basis: tuple[object, object] = (None, None)
        self._held: dict[Hashable, tuple[bytes, Any]] = {}
        weakref.finalize(self, _leave_behind, self._held).atexit = False

    def survey(self, home: Gpu) -> None:
        """Collective, with `home` current."""
        link = self.link
        if not (link.one_node or streams.is_aside()):  # So that later nonblocking calls can take their turn.
            calls.duplicate(link.context)
        uuid = driver.text("cuDeviceGetUuid_v2", 16, home.device)
        self.members, uuids = zip(*link.share((home.identity, uuid)), strict=True)
        self.launchers = sorted({uuid: rank for rank, uuid in reversed(list(enumerate(uuids)))}.values())
        self.borrowers = [self.members[rank] for rank in self.launchers if rank != self.rank]
        sharing = None
        if len(self.launchers) < self.size:
            sharing = f"it needs a GPU for each rank, and these {self.size} have {len(self.launchers)}"
        no_ipc = link.objection(kernels.missing()) or self._probe(home) if link.one_node else None
        no_mpi = link.objection(aware.missing()) if self._has_mpi else "no MPI launcher started the job"
        self.rule_out(
            {
                "mpi": no_mpi,
                "nccl": sharing or link.objection(nccl_missing()),
                "direct": no_ipc or self._beyond(kernels.DIRECT_RANKS),
                **dict.fromkeys(("packet", "two_shot"), sharing or no_ipc or self._beyond(kernels.FLAGGED_RANKS)),
            }
        )
        # On a shared GPU, a library's ranks take turns on it, where `direct` launches once.
        slow = sharing and link.one_node and ("direct", "cuda") not in self._selection.unavailable
        self._selection.slow = {("mpi", "cuda")} if slow else set()

    def _beyond(self, most: int) -> str | None:
        return f"it takes up to {most} ranks" if self.size > most else None

    def _probe(self, home: Gpu) -> str | None:
        """Whether the ranks that launch can map the memory of all others."""
        exports, imports = ipc.caches(home)
        lent, reason = None, None
        try:
            lent = exports.generation, ipc.lasting(home.beacon)
        except CudaError as error:
            reason = str(error)
        for rank, theirs in enumerate(self.link.share(lent)):
            try:
                if theirs is None:
                    reason = reason or f"rank {rank} can't export memory"
                elif rank != self.rank and self.rank in self.launchers:
                    with imports.lock:
                        imports.refresh(self.members[rank], theirs[0])
                        imports.address(self.members[rank], *theirs[1])
            except CudaError as error:
                reason = reason or f"the memory of rank {rank} can't be mapped: {error}"
        return self.link.objection(reason and f"CUDA IPC doesn't work: {reason}")

    def rule_out(self, reasons: dict[str, str | None]) -> None:
        for name, reason in reasons.items():
            self._selection.unavailable.pop((name, "cuda"), None)
            if reason:
                self._selection.unavailable[name, "cuda"] = reason
        self._choices.clear()

    def choose(self, question: Question, algorithm: str | None) -> str:
        selection, bars_mpi = self._selection, streams.is_aside() and not self.link.context.status.own_comm
        text, selector = self._basis
        if text is not selection.text or selector is not selection.selector or len(self._choices) > _MOST_CHOICES:
            self._basis, self._choices = (selection.text, selection.selector), {}
        key = question, algorithm, bars_mpi
        decision = self._choices.get(key) or self._choices.setdefault(key, self._decide(*key))
        self._fell_back = decision.spec.name == "staged" and decision.source == builtin().source
        return decision.spec.name

    def _decide(self, question: Question, algorithm: str | None, bars_mpi: bool) -> Decision:
        selection = copy.copy(self._selection)
        if bars_mpi:
            why = "the program may use the communicator while a nonblocking call is under way"
            selection.unavailable = {("mpi", "cuda"): why} | selection.unavailable
        return selection.on_device(question, algorithm)

    def warn_of_staging(self, as_mpi: bool) -> None:
        """After a call. Once in a process, and only if the algorithm that suits these ranks lacks something."""
        if _warned.is_set() or self.rank or not self._fell_back:
            return
        name = "direct" if self.link.one_node else "nccl" if len(self.launchers) == self.size else ""
        if reason := self._selection.unavailable.get((name, "cuda")):
            _warned.set()
            words = f"GPU buffers go through host memory, which is slow, since {name!r} can't run: {reason}"
            failures.warn(words, as_mpi)

    def compile(self, file: str, job: Job) -> None:
        """Collective the first time, so that all learn of a failure, and no kernel spins while a peer compiles."""
        assert self.gpu
        if (key := (file, kernels.types_for(job)[0])) not in self._compiled:
            if reason := self.link.objection(kernels.failure(self.gpu, *key) if self.rank in self.launchers else None):
                raise Unavailable(reason)
            self._compiled.add(key)

    def holds(self, name: str) -> bool:
        return (name, self.members) in self._held

    def resource(self, name: str, make: Callable[["Team"], T]) -> T:
        """Collective the first time. What a freed communicator of the same ranks has left is used again.

        Nothing is ever destroyed, as that would need all ranks, and they free a communicator at different times.
        """
        key = (name, self.members)
        if key not in self._held:
            unused = _unused.pop(key, {})
            serials, offers = zip(*self.link.share((os.urandom(8), set(unused))), strict=True)
            serial = min(set.intersection(*offers), default=serials[0])
            found = unused.pop(serial, None)
            _unused.setdefault(key, {}).update(unused)
            self._held[key] = serial, found or make(self)
        resource: T = self._held[key][1]
        return resource

    def give_up(self, error: BaseException) -> None:
        """The ranks may be out of step, so no other communicator inherits the resources."""
        self._held.clear()
        self.link.context.give_up(error)


def _leave_behind(held: dict[Hashable, tuple[bytes, Any]]) -> None:
    for key, (serial, resource) in held.items():
        _unused.setdefault(key, {})[serial] = resource


def nccl_missing() -> str | None:
    try:
        from cupy.cuda import nccl
    except ImportError:
        return f"it needs CuPy: {kernels.INSTALL}"
    return None if nccl.available else f"CuPy finds no NCCL library: {kernels.INSTALL}"


def team_of(context: Context) -> Team:
    return _teams.get(context) or _teams.setdefault(context, Team(context))


def look_ahead(context: Context) -> None:
    """Let the selection know what could run on the current GPU, if no call has shown yet which GPU is meant."""
    team = team_of(context)
    if team.members or context.size == 1:
        return
    if reason := driver.missing():
        team.rule_out(dict.fromkeys(("mpi", "direct", *SPINNING), reason))
        return
    with (home := gpu.current()):
        team.survey(home)
