"""What is left of a set-up that a nonblocking call has started, where cext/engine/background.c can't finish it."""

import contextlib
import sys
import threading
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, cast

from mpi4py import MPI

from acollpy.fallback.methods import original
from acollpy.model.errors import PeerLostError
from acollpy.runtime.bootstrap import MpiBootstrap, translate, world_is_local
from acollpy.runtime.context import Context
from acollpy.runtime.engine import ffi, lib
from acollpy.runtime.selection import Question

_BRISK_SWITCHES = 0.0002
_TAGS = 32767  # Every library has as many. A random one is unlikely to be the program's for a Create_group of its own.


def is_possible(comm: MPI.Comm) -> bool:
    """Whether the launcher's word shows that all ranks are on this host. They all get the same answer."""
    return world_is_local() and MPI.UNDEFINED not in translate(comm, range(comm.Get_size()), MPI.COMM_WORLD)


class _Bootstrap(MpiBootstrap):
    """Its exchanges stand outside the order of the program's collectives."""

    needs_one_node = "where a communicator's first call is nonblocking"

    def __init__(self, comm: MPI.Comm, engine: Any) -> None:
        super().__init__(comm)
        self.comm, self._engine = None, engine

    def nodes(self, hosts: Sequence[str]) -> Sequence[Hashable]:
        return hosts

    def close(self) -> None:
        if self._error is None:
            lib.background_finish(self._engine)


class _PrivateBootstrap(_Bootstrap):
    _private: MPI.Intracomm | None = None

    def close(self) -> None:
        super().close()
        if self._private and self._error is None:
            self._private.Free()

    @property
    def _carrier(self) -> MPI.Intracomm:
        if self._private is None:
            self._private = self._create()
        return self._private

    def _create(self) -> MPI.Intracomm:
        """Create_group can't time out, so it gets a thread, and isn't started for ranks that have given up."""
        if loss := self._loss([]):
            raise PeerLostError(f"the first call on {self.name}: {loss}.")
        group = self._comm.Get_group()
        tag = int.from_bytes(self._tickets[0]) % _TAGS
        made: list[MPI.Intracomm | MPI.Exception] = []

        def create() -> None:
            try:
                made.append(original("Create_group")(self._comm, group, tag))
            except MPI.Exception as error:
                made.append(error)

        try:
            threading.Thread(target=create, daemon=True).start()
        except RuntimeError:  # Python is ending.
            create()
        self._wait(lambda: bool(made))
        group.Free()
        if isinstance(made[0], MPI.Exception):
            raise made[0]
        return made[0]


class _PersistentBootstrap(_Bootstrap):
    CELL = lib.CELL_BYTES

    def __init__(self, comm: MPI.Comm, engine: Any) -> None:
        super().__init__(comm, engine)
        made = lib.background_persistent(engine)
        self._mine, self._cells = ffi.buffer(made.cell, self.CELL), ffi.buffer(made.cells, self.CELL * self.size)
        self._request = cast(MPI.Prequest, MPI.Prequest.fromhandle(made.request))

    def _gather_cells(self, mine: bytes) -> bytes:
        self._mine[:] = mine
        self._request.Start()
        self._wait(self._request.Test)
        return bytes(self._cells)

    def _gather_long(self, data: bytes, lengths: list[int]) -> list[bytes]:
        starts = range(0, max(lengths), self.CELL)
        rounds = [self._gather_cells(data[start : start + self.CELL].ljust(self.CELL)) for start in starts]
        return [b"".join(cells[k * self.CELL : (k + 1) * self.CELL] for cells in rounds) for k in range(self.size)]


def finish(context: Context) -> None:
    """In the communicator's first request. The calls behind it ask `algorithm_after`."""
    try:
        assert context.comm is not None
        kind = _PersistentBootstrap if lib.background_persistent(context.engine) else _PrivateBootstrap
        bootstrap = kind(context.comm, context.engine)
        with contextlib.closing(bootstrap), _brisk_switches():
            context.set_up(bootstrap, bootstrap.await_cards)
    except BaseException as error:
        context.refusal = error


def algorithm_after(context: Context, question: Question, algorithm: str | None) -> str | None:
    """For a call that was posted before the set-up was over. Raises what that has raised."""
    if context.refusal:
        raise context.refusal
    # A table or a setting may name the library, but nobody knew that in time to post its call in order.
    return algorithm or ("shm" if context.selects_library(question) else None)


@contextlib.contextmanager
def _brisk_switches() -> Iterator[None]:
    """A set-up lets go of the GIL hundreds of times, and a computing program would keep it for 5 ms each time."""
    usual = sys.getswitchinterval()
    if usual <= 2 * _BRISK_SWITCHES:
        yield
        return
    sys.setswitchinterval(_BRISK_SWITCHES)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)
