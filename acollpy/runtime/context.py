"""Python's side of one of the engine's communicators. One that only makes ordinary calls never gets one."""

import os
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from acollpy.model.arguments import Arguments
from acollpy.model.collectives import MEMORIES
from acollpy.model.enums import TRANSPORTS
from acollpy.model.errors import Error
from acollpy.model.topology import Topology, number
from acollpy.runtime import failures
from acollpy.runtime.engine import calls, ffi, lib
from acollpy.runtime.selection import Selection
from acollpy.runtime.settings import MECHANISMS

if TYPE_CHECKING:
    from mpi4py import MPI

_by_address: "weakref.WeakValueDictionary[int, Context]" = weakref.WeakValueDictionary()
# Those of MPI's communicators, until they are found closed.
_kept: set["Context"] = set()


class Context:
    """Calls accept it in the place of its communicator."""

    def __init__(self, address: int) -> None:
        self.engine_address = address
        self.communicator = ffi.gc(ffi.cast("struct communicator *", address), lib.communicator_unreference)
        lib.communicator_reference(self.communicator)
        self.engine = lib.communicator_context(self.communicator)
        self.status = lib.context_status(self.engine)
        self.rank: int = self.status.rank
        self.size: int = self.status.size
        # With `status.intercepted`, it takes every call that Python makes with the communicator.
        self.intercept: Callable[[Arguments], None] | None = None
        # What the engine points to for as long as the communicator is open.
        self.memory: dict[object, Any] = {}

    @property
    def comm(self) -> "MPI.Intracomm | None":
        """None once it has been freed, and for ranks that no MPI launcher started."""
        from mpi4py import MPI

        return MPI.Intracomm(MPI.Comm.fromhandle(handle)) if (handle := self.status.comm) else None

    @property
    def name(self) -> str:
        own = os.fsdecode(ffi.string(self.status.name)) if self.status.name else None
        own = own or ("" if (comm := self.comm) is None else comm.Get_name().removeprefix("MPI_"))
        return own or f"a communicator of {self.size} ranks"

    @property
    def is_set_up(self) -> bool:
        return bool(lib.communicator_rules(self.communicator))

    @cached_property
    def topology(self) -> Topology:
        return Topology(number(lib.context_nodes(self.engine)[0 : self.size]))

    @cached_property
    def selection(self) -> Selection:
        selection = Selection(self.topology, os.fsdecode(ffi.string(lib.communicator_rules(self.communicator))))
        selection.reproducible = self.status.settings.reproducible
        if not self.status.comm and self.size > 1:
            selection.unavailable |= {("mpi", memory): "no MPI launcher started the job" for memory in MEMORIES}
        return selection

    @property
    def single_copy(self) -> tuple[str, ...]:
        return tuple(name for name in MECHANISMS if self.status.settings.mechanisms >> TRANSPORTS.index(name) & 1)

    @property
    def crowded(self) -> bool:
        return bool(self.status.crowded)

    def leave(self) -> None:
        """Tell the node's other ranks that this one makes no more calls. MPI_Finalize does that by itself."""
        lib.context_leave(self.engine)

    def give_up(self, error: BaseException) -> None:
        """After an error that only this rank has seen: its peers get a PeerLostError rather than wait."""
        if isinstance(error, Error):
            lib.words_keep(self.engine, *failures.kind_and_words(error))
        lib.context_give_up(self.engine)

    def lost_rank(self) -> int:
        """A rank of this node that has died or given up, or -1. Any thread may ask."""
        return int(lib.context_lost_rank(self.engine))

    def check(self) -> None:
        """Raise the failure that broke the context, if one has."""
        if self.status.failure.fault:
            lib.words_for_failure(self.engine)
            raise failures.latest()

    def absent(self) -> list[int]:
        """The ranks for which the current call is waiting."""
        ranks = ffi.new("int[]", self.size)
        return list(ranks[0 : lib.context_absent(self.engine, ranks)])


def at(address: int) -> Context:
    if (context := _by_address.get(address)) is None:
        _kept.difference_update([other for other in list(_kept) if other.status.closed])
        context = _by_address.setdefault(address, Context(address))
        if context.status.comm:
            _kept.add(context)
    return context


def find(comm: "MPI.Comm | Context") -> Context | None:
    """A local call. None if the library gets all of the communicator's calls."""
    return at(address) if (address := calls.address_of(comm)) else None


def context_of(comm: "MPI.Comm") -> Context:
    """An intracommunicator's context, once its calls in flight are done. Its first use is collective."""
    if (context := find(comm)) is None or not calls.set_up(context):
        kind = "an intercommunicator" if comm.Is_inter() else "excluded"
        raise ValueError(f"comm is {kind}, so its calls all go to the MPI library")
    return context
