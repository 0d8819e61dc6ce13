"""How ranks talk before they have a context."""

import contextlib
import itertools
import os
import pickle
import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from mpi4py import MPI

from acollpy.base import machine
from acollpy.base.pacing import pauses
from acollpy.fallback.methods import original
from acollpy.model.errors import CollectiveTimeout, Error, PeerLostError
from acollpy.runtime import failures, presence, settings
from acollpy.runtime.engine import calls, lib

T = TypeVar("T")

# A cell starts with its item's length and the sender's ticket.
_HEADER = 12
_LOOK_FROM, _LOOK_EVERY = 0.02, 0.2


class Bootstrap(Protocol):
    """Rank, size and an allgather. Without `comm`, the ranks must share a node, and `mpi` can't run."""

    rank: int
    size: int
    name: str
    comm: MPI.Intracomm | None
    timeout: float | None
    offers: bool  # Whether the node that it sets up may serve later communicators.
    needs_one_node: str  # Why, if there is no `comm`.

    def allgather(self, item: T) -> list[T]: ...

    def give_up(self, error: BaseException) -> None:
        """Tell the other ranks, if there is a way, that this one takes part in no more exchanges."""

    def nodes(self, hosts: Sequence[str]) -> Sequence[Hashable]:
        """A label for each rank, equal where ranks may share memory. Collective."""


class MpiBootstrap:
    """Over a communicator's nonblocking collectives, so that a wait can warn, time out and be interrupted."""

    CELL = 320  # Most items fit one exchange of this many bytes.
    offers, needs_one_node = True, ""

    def __init__(self, comm: MPI.Comm) -> None:
        self._comm = MPI.Intracomm(comm)
        self.comm: MPI.Intracomm | None = self._comm
        self.rank, self.size = comm.Get_rank(), comm.Get_size()
        self.name = name_of(comm, self.size)
        self.timeout: float | None = None
        self.settled = False  # Whether the set-up is over.
        # A rank that gives up marks its ticket, which tells this communicator from others of the same ranks.
        self._ticket = os.urandom(8)
        self._tickets: list[bytes] = []
        self._error: Error | None = None
        # If set, it takes what signal handlers raise during a wait, but for Ctrl-C.
        self.defer: Callable[[BaseException], None] | None = None

    def allgather(self, item: T) -> list[T]:
        if self.size == 1:
            return [item]
        if self._error:
            raise type(self._error)(*self._error.args)
        data = pickle.dumps(item)
        if self.settled:
            self._tickets = []
            self._exchange(b"")
        cells = self._exchange(data)
        lengths = [int.from_bytes(cell[:4]) for cell in cells]
        if max(lengths) + _HEADER <= self.CELL:
            return [pickle.loads(cell[_HEADER:]) for cell in cells]
        return list(map(pickle.loads, self._gather_long(data, lengths)))

    def await_cards(self, context: Any) -> int:
        """Wait for the exchange of cext/engine/connect.c, and return its outcome."""

        def is_over() -> bool:
            outcome = lib.connect_advance(context)
            if not self._tickets and lib.connect_ticket(context, (self.rank + 1) % self.size):
                self._tickets = [lib.connect_ticket(context, rank).to_bytes(8) for rank in range(self.size)]
            return bool(outcome != lib.CONNECTION_PENDING)

        self._ticket = lib.connect_ticket(context, self.rank).to_bytes(8)
        with contextlib.suppress(ValueError):  # The set-up reports a bad setting, on all ranks.
            self.timeout = settings.read().timeout
        self._wait(is_over)
        return int(lib.connect_advance(context))

    def give_up(self, error: BaseException) -> None:
        if self._error is None:
            self._error = failures.again(error, self.name)
            presence.mark_for_good(self._ticket.hex())

    def nodes(self, hosts: Sequence[str]) -> Sequence[Hashable]:
        if self.size == 1:
            return hosts
        # Split_type can't time out. The ranks have met twice by now, so none that gave up can still seem present.
        local = self._comm.Split_type(MPI.COMM_TYPE_SHARED)
        node = translate(local, [0], self._comm)[0]
        local.Free()
        return self.allgather(node)

    @property
    def _carrier(self) -> MPI.Intracomm:
        """The communicator for the exchanges."""
        return self._comm

    def _exchange(self, data: bytes) -> list[bytes]:
        everybody = self._gather_cells((len(data).to_bytes(4) + self._ticket + data)[: self.CELL].ljust(self.CELL))
        cells = [everybody[start : start + self.CELL] for start in range(0, len(everybody), self.CELL)]
        self._tickets = self._tickets or [cell[4:_HEADER] for cell in cells]
        return cells

    def _gather_cells(self, mine: bytes) -> bytes:
        everybody = bytearray(self.CELL * self.size)
        self._wait(original("Iallgather")(self._carrier, mine, everybody).Test, mine, everybody)
        return bytes(everybody)

    def _gather_long(self, data: bytes, lengths: list[int]) -> list[bytes]:
        whole = bytearray(sum(lengths))
        self._wait(original("Iallgatherv")(self._carrier, data, [whole, lengths, MPI.BYTE]).Test, data, whole)
        return [bytes(whole[start:end]) for start, end in itertools.pairwise(itertools.accumulate(lengths, initial=0))]

    def _wait(self, is_over: Callable[[], bool], *buffers: object) -> None:
        while True:
            try:
                return self._poll(is_over)
            except BaseException as error:
                if self.defer and not isinstance(error, KeyboardInterrupt | Error | MPI.Exception):
                    self.defer(error)
                    continue
                # The library may write to these until MPI_Finalize, which comes after Python has freed all that it can.
                calls.keep_for_good((is_over, buffers))
                self.give_up(error)
                raise

    def _poll(self, is_over: Callable[[], bool]) -> None:
        pace = pauses()
        while not is_over():
            if next(pace) >= _LOOK_FROM:
                return self._poll_and_look(is_over, pace)

    def _poll_and_look(self, is_over: Callable[[], bool], pace: Iterator[float]) -> None:
        world_ranks = translate(self._comm, range(self.size), MPI.COMM_WORLD)
        where = f"{'a call' if self.settled else 'the first call'} on {self.name}"
        looked, warned, doubted = 0.0, False, False
        with presence.marked(_waiting(world_ranks)[self.rank]):
            while not is_over():
                waited = next(pace)
                overdue = self.timeout and waited >= self.timeout
                if waited - looked < _LOOK_EVERY and not overdue:
                    continue
                looked = waited
                # A rank may do its part and leave just before a look, so only the second in a row counts.
                if (loss := self._loss(world_ranks)) and (doubted or overdue):
                    raise PeerLostError(f"{where}: {loss}.")
                doubted = bool(loss)
                if self.timeout and overdue:
                    raise CollectiveTimeout(f"{where}: {failures.timed_out(self._absent(world_ranks), self.timeout)}.")
                if not self.timeout and not warned and waited >= failures.WARN_AFTER:
                    warned = True
                    failures.warn(f"{where}: {failures.waiting(self._absent(world_ranks))}", bool(self.defer))

    def _loss(self, world_ranks: list[int]) -> str | None:
        """Until the first exchange is over, a rank that has left is lost. Later, one must give up first."""
        if self._tickets:
            quitters = (rank for rank, ticket in enumerate(self._tickets) if presence.is_marked(ticket.hex()))
            return next(map(failures.gave_up, quitters), None)
        gone = [rank for rank, there in enumerate(world_ranks) if presence.has_left(there)]
        # One that did arrive has left because of another, or because it timed out, as this rank will.
        arrivals = _waiting(world_ranks)
        if absent := [rank for rank in gone if not presence.is_marked(arrivals[rank])]:
            return failures.left(absent[0])
        return failures.gave_up(gone[0]) if gone and not self.timeout else None

    def _absent(self, world_ranks: list[int]) -> list[int]:
        """Empty if there is no telling."""
        others = [rank for rank in range(self.size) if rank != self.rank]
        if self.size == 2:
            return others
        if machine.local_ranks() != MPI.COMM_WORLD.Get_size():
            return []
        arrivals = _waiting(world_ranks)
        return [rank for rank in others if not presence.is_marked(arrivals[rank])]


def _waiting(world_ranks: list[int]) -> list[str]:
    """The mark by which each rank shows that it waits for these."""
    group = zlib.crc32(ascii(world_ranks).encode())
    return [f"{rank}-waits-in-{group:08x}" for rank in world_ranks]


def world_is_local() -> bool:
    """Whether the launcher says that all ranks are on this host, and a nonblocking call can set them up."""
    return bool(lib.background_is_possible()) and machine.local_ranks() == MPI.COMM_WORLD.Get_size() <= lib.NODE_RANKS


def translate(comm: MPI.Comm, ranks: Sequence[int], into: MPI.Comm) -> list[int]:
    here, there = comm.Get_group(), into.Get_group()
    translated = here.Translate_ranks(list(ranks), there)
    here.Free()
    there.Free()
    return translated


def name_of(comm: MPI.Comm | None, size: int) -> str:
    return ("" if comm is None else comm.Get_name().removeprefix("MPI_")) or f"a communicator of {size} ranks"


def handle_of(thing: Any) -> int:
    """An mpi4py object's handle, without the sign extension that MPICH's ints get."""
    return int(thing.handle & (1 << 8 * MPI._sizeof(thing)) - 1)
