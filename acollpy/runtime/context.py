"""Python's side of a context: its selection of algorithms, and the words for its failures. A communicator that needs
neither never gets one."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mpi4py import MPI

from acollpy.model.collectives import MEMORIES
from acollpy.model.errors import Error
from acollpy.model.topology import Topology, number
from acollpy.runtime import failures, node
from acollpy.runtime.bootstrap import Bootstrap, MpiBootstrap, name_of
from acollpy.runtime.engine import calls, ffi, lib
from acollpy.runtime.selection import Question, Selection

if TYPE_CHECKING:
    from acollpy._calls import Binding


class Context:
    """`binding` stands for the communicator in the engine's calls."""

    def __init__(self, binding: "Binding", rank: int, size: int) -> None:
        self.binding, self.rank, self.size = binding, rank, size
        self.engine = ffi.cast("struct context *", binding.address)
        self.status = lib.context_status(self.engine)
        self._error: Error | None = None  # For calls after a failure.
        # Why the set-up that a nonblocking call started has failed.
        self.refusal: BaseException | None = None

    @property
    def comm(self) -> MPI.Intracomm | None:
        """None once it has been freed, and for ranks that no MPI launcher started."""
        return MPI.Intracomm(MPI.Comm.fromhandle(handle)) if (handle := self.binding.handle) else None

    @cached_property
    def bootstrap(self) -> Bootstrap:
        if (comm := self.comm) is None:
            raise ValueError("the communicator has been freed")
        bootstrap = MpiBootstrap(comm)
        bootstrap.timeout, bootstrap.settled = self.status.rules.timeout or None, True
        return bootstrap

    @property
    def name(self) -> str:
        return self.bootstrap.name if "bootstrap" in vars(self) else name_of(self.comm, self.size)

    @cached_property
    def topology(self) -> Topology:
        labels = ffi.new("int[]", self.size)
        lib.context_list_nodes(self.engine, labels)
        return Topology(number(labels))

    @cached_property
    def selection(self) -> Selection:
        """Whoever changes it calls `binding.choose_alone`."""
        selection = Selection(self.topology, *self.binding.node.policy)
        if not self.status.comm and self.size > 1:
            selection.unavailable |= {("mpi", memory): "no MPI launcher started the job" for memory in MEMORIES}
        return selection

    def selects_library(self, question: Question) -> bool:
        return self.selection.decide(question).spec.name == "mpi"

    @property
    def single_copy(self) -> tuple[str, ...]:
        return (
            self.binding.node.single_copy if self.topology.node_of.count(self.topology.node_of[self.rank]) > 1 else ()
        )

    @property
    def crowded(self) -> bool:
        return bool(self.status.rules.crowded)

    def set_up(self, bootstrap: Bootstrap, begin: Callable[[Any], int] | None = None) -> None:
        """Collective. `begin` awaits the engine's first exchange, if there is one, and gives its outcome."""
        try:
            outcome = begin(self.engine) if begin else lib.CONNECTION_LACKS_NODE
            if outcome == lib.CONNECTION_FAILED:
                self.raise_failure()
            made = self.binding.node if outcome == lib.CONNECTION_MADE else node.set_up(bootstrap, self.engine)
            cuts = bootstrap.comm is None and self.status.comm and made.policy.settings.ranks_per_node
            # A node that was taken over is whole, and other ranks may have taken it over in C.
            self.binding.adopt(made, made.choices, bool(cuts) and outcome != lib.CONNECTION_MADE)
        except node.Refusal as refusal:
            raise refusal.args[0] from None
        except BaseException as error:
            # The ranks are out of step for good, so later calls must find that out.
            self._error = self._error or failures.again(error, bootstrap.name)
            lib.context_give_up(self.engine)
            bootstrap.give_up(error)
            raise

    def leave(self) -> None:
        """Tell the node's other ranks that this one makes no more calls. MPI_Finalize does that by itself."""
        lib.context_leave(self.engine)

    def give_up(self, error: BaseException) -> None:
        """After an error that only this rank has seen: its peers get a PeerLostError rather than wait."""
        if isinstance(error, Error):
            self._error = self._error or failures.again(error, self.name)
        lib.context_give_up(self.engine)

    def lost_rank(self) -> int:
        """A rank of this node that has died or given up, or -1. Any thread may ask."""
        return int(lib.context_lost_rank(self.engine))

    def check(self) -> None:
        """Raise the failure that broke the context, if one has."""
        if self.status.failure.fault:
            self.raise_failure()

    def raise_failure(self) -> None:
        if self._error is not None:
            raise type(self._error)(*self._error.args)
        error = failures.error_for(self.status, self.name, self.absent())
        self._error = failures.again(error, self.name)
        raise error

    def warn_of_wait(self, strict: bool) -> None:
        where = f"call {self.status.calls} on {self.name}, {failures.describe(self.status.call)}"
        where = where if self.status.calls else f"the first call on {self.name}"
        failures.warn(f"{where}: {failures.waiting(self.absent())}", strict)

    def absent(self) -> list[int]:
        """The ranks for which the current call is waiting."""
        ranks = ffi.new("int[]", self.size)
        absent = list(ranks[0 : lib.context_absent(self.engine, ranks)])
        return absent or [rank for rank in [self.status.awaited] if rank >= 0]


def expected(binding: "Binding", home: node.Node, rank: int, size: int) -> Context:
    """Only to choose with: the context that ranks on one node will have, if they can take that node over."""
    context = Context(binding, rank, size)
    context.topology = Topology((0,) * size)
    context.selection = Selection(context.topology, *home.policy)
    return context


def context_of(comm: MPI.Comm) -> Context:
    """An intracommunicator's context, once its calls in flight are done. Its first use is collective."""
    if (binding := calls.binding_of(comm)) is None:
        kind = "an intercommunicator" if comm.Is_inter() else "excluded"
        raise ValueError(f"comm is {kind}, so its calls all go to the MPI library")
    calls.set_up(binding)
    return binding.owner


def standalone(bootstrap: Bootstrap) -> Context:
    """A context that hangs on no communicator, and lives as long as it is referenced. Making it is collective."""
    context = calls.make_binding(bootstrap.rank, bootstrap.size).owner
    context.bootstrap = bootstrap
    context.set_up(bootstrap)
    return context
