"""Sets up a context on a second thread, for a node-local communicator whose first call is a nonblocking one.

That thread can't use the communicator, on which the program may go on to other collectives. Nor can it have a
duplicate: Open MPI's Comm_idup hangs when a Comm_dup or a nonblocking collective follows it. So the program's thread
posts one exchange, which carries the address of a Unix socket, and the rest of the set-up goes through that.
"""

import contextlib
import os
import sys
from collections.abc import Hashable, Iterator, Sequence
from multiprocessing.connection import Client, Connection, Listener
from typing import Any, TypeVar

from mpi4py import MPI

from acollpy.base import machine
from acollpy.model.errors import Error, PeerLostError
from acollpy.runtime import settings
from acollpy.runtime.bootstrap import MpiBootstrap
from acollpy.runtime.connect import NODE_RANKS
from acollpy.runtime.context import Context

T = TypeVar("T")

_SECRET_BYTES, _BRISK_SWITCHES = 32, 0.0002


def is_possible(comm: MPI.Comm) -> bool:
    """Whether the launcher's word shows that all ranks are on this node. They all get the same answer."""
    world = MPI.COMM_WORLD
    if machine.local_ranks() != world.Get_size() or comm.Get_size() > NODE_RANKS:
        return False
    ours, everybody = comm.Get_group(), world.Get_group()
    ranks = ours.Translate_ranks(None, everybody)
    ours.Free()
    everybody.Free()
    return MPI.UNDEFINED not in ranks


class Latecomer:
    """A Bootstrap through rank 0. The program's thread makes it, and the worker calls `context`."""

    def __init__(self, comm: MPI.Comm) -> None:
        self._mpi = MpiBootstrap(comm)
        self.rank, self.size, self.name = self._mpi.rank, self._mpi.size, self._mpi.name
        self.comm: MPI.Intracomm | None = None
        self.timeout: float | None = None
        secret, self._secrets = os.urandom(_SECRET_BYTES), bytearray(_SECRET_BYTES * self.size)
        address, key = _address_and_key(secret)
        self._listener = Listener(address, "AF_UNIX", self.size, key) if self.rank == 0 else None
        self._exchange = comm.Iallgather(secret, self._secrets), secret
        self._links: list[Connection] = []
        self._outcome: Context | BaseException | None = None

    def context(self) -> Context:
        if self._outcome is None:
            try:
                self._outcome = self._set_up()
            except BaseException as error:
                self._outcome = error
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome

    def close(self) -> None:
        if isinstance(self._outcome, Context):
            self._outcome.leave()
        self._outcome = None
        for link in self._links:
            link.close()

    def _set_up(self) -> Context:
        with contextlib.suppress(ValueError):  # The set-up reports a bad setting, on all ranks.
            self._mpi.timeout = settings.read().timeout
        with self._listener or contextlib.nullcontext():
            self._mpi._wait(*self._exchange, self._secrets)
            with _brisk_switches():
                self._link()
                return Context(self, None)

    def _link(self) -> None:
        if self._listener:
            links = [self._listener.accept() for _ in range(1, self.size)]
            self._links = sorted(links, key=lambda link: int(link.recv()))
            return
        address, key = _address_and_key(bytes(self._secrets[:_SECRET_BYTES]))
        try:
            self._links = [Client(address, "AF_UNIX", key)]
        except OSError as error:
            raise Error(
                f"the first call on {self.name} can't reach rank 0 through a Unix socket ({error}). "
                "Make a blocking call, such as acoll.barrier, before the first nonblocking one."
            ) from None
        self._links[0].send(self.rank)

    def allgather(self, item: T) -> list[T]:
        try:
            if self.rank:
                self._links[0].send(item)
                return list(self._links[0].recv())
            items = [item, *(link.recv() for link in self._links)]
            for link in self._links:
                link.send(items)
            return items
        except (EOFError, OSError):
            for link in self._links:
                link.close()
            raise PeerLostError(f"the first call on {self.name}: a rank has exited during the set-up.") from None

    def place(self) -> Hashable:
        return None

    def nodes(self, places: Sequence[Any]) -> Sequence[Hashable]:
        return places


def _address_and_key(secret: bytes) -> tuple[str, bytes]:
    return f"\0acoll-first-call-{secret[:12].hex()}", secret[12:]


@contextlib.contextmanager
def _brisk_switches() -> Iterator[None]:
    """The set-up lets go of the GIL hundreds of times, and a computing program would keep it for 5 ms each time."""
    usual = sys.getswitchinterval()
    if usual <= 2 * _BRISK_SWITCHES:
        yield
        return
    sys.setswitchinterval(_BRISK_SWITCHES)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)
