"""Sets up a communicator of one host whose first call is a nonblocking one.

The rest of that set-up runs on another thread, while the program may go on to other collectives on the communicator.
Nor can it have a duplicate: Open MPI's Comm_idup hangs when a Comm_dup or a nonblocking collective follows it. So the
program's thread makes a persistent allgather, which may be started in any order with other collectives.
"""

import contextlib
import sys
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from typing import cast

from mpi4py import MPI

from acollpy.base import machine
from acollpy.model.errors import Error
from acollpy.runtime.bootstrap import MpiBootstrap, handle_of, translate
from acollpy.runtime.context import Context
from acollpy.runtime.engine import calls, ffi, lib

_BRISK_SWITCHES = 0.0002


@cache
def _world_is_local() -> bool:
    return bool(lib.connect_has_channels()) and machine.local_ranks() == MPI.COMM_WORLD.Get_size() <= lib.NODE_RANKS


def is_possible(comm: MPI.Comm) -> bool:
    """Whether the launcher's word shows that all ranks are on this host. They all get the same answer."""
    return _world_is_local() and MPI.UNDEFINED not in translate(comm, range(comm.Get_size()), MPI.COMM_WORLD)


class _PersistentBootstrap(MpiBootstrap):
    CELL = 1024
    needs_one_node = "where a communicator's first call is nonblocking"

    def __init__(self, comm: MPI.Comm) -> None:
        super().__init__(comm)
        self.comm = None
        self._mine, self._cells = bytearray(self.CELL), bytearray(self.CELL * self.size)
        handle = lib.connect_open_channel(handle_of(comm), *map(ffi.from_buffer, (self._mine, self._cells)), self.CELL)
        if not handle:
            raise Error("the MPI library can't make a persistent allgather")
        self._request = cast(MPI.Prequest, MPI.Prequest.fromhandle(handle))

    def nodes(self, hosts: Sequence[str]) -> Sequence[Hashable]:
        return hosts

    def close(self) -> None:
        if self._error is None:
            self._request.Free()

    def _gather_cells(self, mine: bytes) -> bytes:
        self._mine[:] = mine
        self._request.Start()
        self._wait(self._request.Test, self)
        return bytes(self._cells)

    def _gather_long(self, data: bytes, lengths: list[int]) -> list[bytes]:
        starts = range(0, max(lengths), self.CELL)
        rounds = [self._gather_cells(data[start : start + self.CELL].ljust(self.CELL)) for start in starts]
        return [b"".join(cells[k * self.CELL : (k + 1) * self.CELL] for cells in rounds) for k in range(self.size)]


def start(context: Context, comm: MPI.Comm) -> None:
    """Queues the set-up as the communicator's first request. The calls behind it look at `context.refusal`."""
    calls.start_set_up(context.binding)
    bootstrap = _PersistentBootstrap(comm)

    def finish() -> None:
        try:
            with _brisk_switches():
                context.set_up(bootstrap, bootstrap.await_cards)
        except BaseException as error:
            context.refusal = error
        finally:
            bootstrap.close()

    calls.post_task(context.binding, None, finish, True)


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
