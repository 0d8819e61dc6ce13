"""How ranks talk before they have a context."""

import ctypes
import os
import pickle
import time
import warnings
import zlib
from collections.abc import Hashable, Sequence
from typing import Any, Protocol, TypeVar

from mpi4py import MPI

from acollpy.base import machine
from acollpy.model.errors import CollectiveTimeout, Error, PeerLostError
from acollpy.runtime import failures, presence

T = TypeVar("T")

# Most items fit one exchange of this many bytes, after a header of the item's length and the sender's ticket.
_CELL, _HEADER = 208, 12
_YIELD_FOR, _LOOK_EVERY = 0.02, 0.2


class Bootstrap(Protocol):
    """Rank, size and an allgather. Without `comm`, the ranks must share a node, and `mpi` can't run."""

    rank: int
    size: int
    name: str
    comm: MPI.Intracomm | None
    timeout: float | None

    def allgather(self, item: T) -> list[T]: ...

    def place(self) -> Hashable:
        """What `nodes` needs to know of this rank."""

    def nodes(self, places: Sequence[Any]) -> Sequence[Hashable]:
        """A label for each rank, equal where ranks may share memory. Collective."""


class MpiBootstrap:
    """Over a communicator's nonblocking collectives, so that a wait can warn, time out and be interrupted."""

    # The largest survey of nodes that this process took part in: its size, its id and this process's node.
    _survey: tuple[int, bytes, int] = (0, b"", 0)

    def __init__(self, comm: MPI.Comm) -> None:
        self._comm = MPI.Intracomm(comm)
        self.comm: MPI.Intracomm | None = self._comm
        self.rank, self.size = comm.Get_rank(), comm.Get_size()
        self.name = comm.Get_name().removeprefix("MPI_") or f"a communicator of {self.size} ranks"
        self.timeout: float | None = None
        self.settled = False  # Whether the set-up is over.
        # A rank that gives up marks its ticket, which tells this communicator from others of the same ranks.
        self._ticket = os.urandom(8)
        self._tickets: list[bytes] = []
        self._error: Error | None = None
        presence.watch_finalize()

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
        if max(lengths) + _HEADER <= _CELL:
            return [pickle.loads(cell[_HEADER:]) for cell in cells]
        whole = bytearray(sum(lengths))
        self._wait(self._comm.Iallgatherv(data, [whole, lengths, MPI.BYTE]), data, whole)
        rest, items = memoryview(whole), []
        for length in lengths:
            items.append(pickle.loads(rest[:length]))
            rest = rest[length:]
        return items

    def give_up(self, error: BaseException) -> None:
        """Tell the host's other ranks that this one takes part in no more exchanges."""
        if self._error is None:
            self._error = failures.again(error, self.name)
            presence.mark_for_good(self._ticket.hex())

    def place(self) -> Hashable:
        return MpiBootstrap._survey[1:]

    def nodes(self, places: Sequence[Any]) -> Sequence[Hashable]:
        """Split_type is slow and takes a communicator id, so its answer serves later communicators of these ranks."""
        surveys = {survey for survey, _ in places}
        if len(surveys) == 1 and b"" not in surveys:
            return places
        self._exchange(b"")  # Split_type can't time out, and a rank that gave up still seemed present the first time.
        local = self._comm.Split_type(MPI.COMM_TYPE_SHARED)
        assert isinstance(local, MPI.Intracomm)
        node = _translate(local, [0], self._comm)[0]
        local.Free()
        answers = self.allgather((os.urandom(8), node))
        if self.size >= MpiBootstrap._survey[0]:
            MpiBootstrap._survey = (self.size, answers[0][0], node)
        return [node for _, node in answers]

    def _exchange(self, data: bytes) -> list[memoryview]:
        mine = (len(data).to_bytes(4) + self._ticket + data)[:_CELL].ljust(_CELL)
        everybody = memoryview(bytearray(_CELL * self.size))
        self._wait(self._comm.Iallgather(mine, everybody), mine, everybody)
        cells = [everybody[start : start + _CELL] for start in range(0, len(everybody), _CELL)]
        self._tickets = self._tickets or [bytes(cell[4:_HEADER]) for cell in cells]
        return cells

    def _wait(self, request: MPI.Request, *buffers: object) -> None:
        try:
            started = time.monotonic()
            while not request.Test():
                os.sched_yield()
                if time.monotonic() - started > _YIELD_FOR:
                    self._wait_long(request, started)
                    break
        except BaseException as error:
            # The library may write to these until MPI_Finalize, which comes after Python has freed all that it can.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object((request, buffers)))
            self.give_up(error)
            raise

    def _wait_long(self, request: MPI.Request, started: float) -> None:
        world_ranks = _translate(self._comm, range(self.size), MPI.COMM_WORLD)
        where = f"{'a call' if self.settled else 'the first call'} on {self.name}"
        looked, warned, doubted = started, False, False
        with presence.marked(_waiting(world_ranks)[self.rank]):
            while not request.Test():
                time.sleep(0.0002)
                now = time.monotonic()
                overdue = self.timeout and now - started >= self.timeout
                if now - looked < _LOOK_EVERY and not overdue:
                    continue
                looked = now
                # A rank may do its part and leave just before a look, so only the second in a row counts.
                if (loss := self._loss(world_ranks)) and (doubted or overdue):
                    raise PeerLostError(f"{where}: {loss}.")
                doubted = bool(loss)
                if self.timeout and overdue:
                    raise CollectiveTimeout(f"{where}: {failures.timed_out(self._absent(world_ranks), self.timeout)}.")
                if not self.timeout and not warned and now - started >= failures.WARN_AFTER:
                    warned = True
                    message = f"{where}: {failures.waiting(self._absent(world_ranks))}"
                    warnings.warn(message, RuntimeWarning, stacklevel=1)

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


def _translate(comm: MPI.Comm, ranks: Sequence[int], into: MPI.Comm) -> list[int]:
    here, there = comm.Get_group(), into.Get_group()
    translated = here.Translate_ranks(list(ranks), there)
    here.Free()
    there.Free()
    return translated
