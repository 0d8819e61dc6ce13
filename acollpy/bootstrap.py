"""How ranks talk before they have a context."""

import os
import pickle
import time
import warnings
from collections.abc import Hashable, Sequence
from typing import Any, Protocol, TypeVar

from mpi4py import MPI

from acollpy import failures, machine, presence
from acollpy.errors import CollectiveTimeout, PeerLostError

T = TypeVar("T")

# Most items fit one exchange of this many bytes, the first four of which give the item's length.
_CELL = 192
_LOOK_EVERY = 0.02
# The library may still write to the buffers of an exchange that was given up.
_abandoned: list[object] = []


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
        self._met = False

    def allgather(self, item: T) -> list[T]:
        if self.size == 1:
            return [item]
        data = pickle.dumps(item)
        cells = self._exchange(len(data).to_bytes(4) + data, _CELL)
        lengths = [int.from_bytes(cell[:4]) for cell in cells]
        if max(lengths) + 4 <= _CELL:
            return [pickle.loads(cell[4:]) for cell in cells]
        whole = bytearray(sum(lengths))
        self._wait(self._comm.Iallgatherv(data, [whole, lengths, MPI.BYTE]), data, whole)
        rest, items = memoryview(whole), []
        for length in lengths:
            items.append(pickle.loads(rest[:length]))
            rest = rest[length:]
        return items

    def place(self) -> Hashable:
        return MpiBootstrap._survey[1:]

    def nodes(self, places: Sequence[Any]) -> Sequence[Hashable]:
        """Split_type is slow and takes a communicator id, so its answer serves later communicators of these ranks."""
        surveys = {survey for survey, _ in places}
        if len(surveys) == 1 and b"" not in surveys:
            return places
        local = self._comm.Split_type(MPI.COMM_TYPE_SHARED)
        assert isinstance(local, MPI.Intracomm)
        node = _translate(local, [0], self._comm)[0]
        local.Free()
        answers = self.allgather((os.urandom(8), node))
        if self.size >= MpiBootstrap._survey[0]:
            MpiBootstrap._survey = (self.size, answers[0][0], node)
        return [node for _, node in answers]

    def _exchange(self, data: bytes, cell: int) -> list[memoryview]:
        mine, everybody = data[:cell].ljust(cell), memoryview(bytearray(cell * self.size))
        self._wait(self._comm.Iallgather(mine, everybody), mine, everybody)
        return [everybody[start : start + cell] for start in range(0, len(everybody), cell)]

    def _wait(self, request: MPI.Request, *buffers: object) -> None:
        try:
            started = time.monotonic()
            while not request.Test():
                os.sched_yield()
                if time.monotonic() - started > _LOOK_EVERY:
                    self._wait_long(request, started)
                    break
        except BaseException:
            _abandoned.append((request, buffers))
            raise
        self._met = True

    def _wait_long(self, request: MPI.Request, started: float) -> None:
        world_ranks = _translate(self._comm, range(self.size), MPI.COMM_WORLD)
        mark = presence.mark(world_ranks[self.rank], "waiting")
        _abandoned.append(mark)  # After a failure it still tells the others that this rank did arrive.
        looked, warned, suspects = started, False, set[int]()
        while not request.Test():
            time.sleep(0.0002)
            now = time.monotonic()
            if now - looked < 10 * _LOOK_EVERY:
                continue
            looked, where = now, f"{'a call' if self._met else 'the first call'} on {self.name}"
            # A rank may leave just after doing its part, so it counts only when it is still needed at the next look.
            left = {rank for rank, there in enumerate(world_ranks) if presence.is_marked(there, "left")}
            if lost := left & suspects:
                raise PeerLostError(f"{where}: {failures.left(min(lost))}")
            suspects = left if not self._met or self.size == 2 else set()
            if self.timeout and now - started >= self.timeout:
                raise CollectiveTimeout(f"{where}: {failures.timed_out(self._absent(world_ranks), self.timeout)}")
            if not self.timeout and not warned and now - started >= failures.WARN_AFTER:
                warned = True
                warnings.warn(f"{where}: {failures.waiting(self._absent(world_ranks))}", RuntimeWarning, stacklevel=1)
        _abandoned.remove(mark)
        if mark:
            mark.close()

    def _absent(self, world_ranks: list[int]) -> list[int]:
        """Empty if there is no telling."""
        others = [rank for rank in range(self.size) if rank != self.rank]
        if self.size == 2:
            return others
        if machine.local_ranks() != MPI.COMM_WORLD.Get_size():
            return []
        return [rank for rank in others if not presence.is_marked(world_ranks[rank], "waiting")]


def _translate(comm: MPI.Comm, ranks: Sequence[int], into: MPI.Comm) -> list[int]:
    here, there = comm.Get_group(), into.Get_group()
    translated = here.Translate_ranks(list(ranks), there)
    here.Free()
    there.Free()
    return translated
