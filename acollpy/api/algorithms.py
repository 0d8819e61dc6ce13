"""The public functions that show and steer the choice of algorithms."""

import operator
import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from acollpy import catalog
from acollpy.model import elements
from acollpy.model.collectives import BY_NAME
from acollpy.model.errors import TableError
from acollpy.model.selector import Selector
from acollpy.runtime import engine, failures, rules
from acollpy.runtime.engine import ffi, lib
from acollpy.runtime.selection import ON_NODE, Question
from acollpy.tuning import Table, builtin

if TYPE_CHECKING:
    from mpi4py import MPI

    from acollpy.runtime.context import Context


@dataclass(frozen=True)
class Explanation:
    """The algorithm that a call would take, and what chose it: a variable, the selector or a table."""

    algorithm: str
    source: str


def _context(comm: "MPI.Comm", memory: str = "host") -> "Context | None":
    """None where every call goes to the MPI library."""
    if not engine.AVAILABLE or not engine.calls.address_of(comm):
        return None
    from acollpy.runtime.context import context_of

    context = context_of(comm)
    if memory == "cuda":
        from acollpy.cuda import team

        team.look_ahead(context)
    return context


def _question(collective: str, nbytes: int, dtype: DTypeLike | None, memory: str) -> Question:
    catalog.names(collective, memory)
    if operator.index(nbytes) < 0:
        raise ValueError(f"nbytes is {nbytes}; it can't be negative")
    if dtype is None:
        element = elements.element_of("float64") if BY_NAME[collective].reduces else elements.OTHER_ELEMENT
    else:
        element = elements.element_of(dtype)
    return Question(collective, operator.index(nbytes) if BY_NAME[collective].sized else 0, element, memory=memory)


def algorithms(collective: str, comm: "MPI.Comm | None" = None, memory: str = "host") -> list[str]:
    """Every name of the collective's algorithms; with `comm`, those that can run there on that kind of memory.

    If this is acoll's first use of `comm`, or the first with GPU memory, all its ranks must call it.
    """
    question = _question(collective, 0, None, memory)
    if comm is None:
        return catalog.names(collective, None if memory == "host" else memory)
    if (context := _context(comm, memory)) is None:
        return ["mpi"]
    specs = (catalog.parse(collective, name, memory) for name in catalog.names(collective, memory))
    return [spec.name for spec in specs if context.selection.obstacle(spec, question) is None]


def explain(
    comm: "MPI.Comm", collective: str, nbytes: int, dtype: DTypeLike | None = None, memory: str = "host"
) -> Explanation:
    """What a call of this size would run. For a reduction that is a sum, of float64 unless `dtype` says otherwise.

    If this is acoll's first use of `comm`, or the first with GPU memory, all its ranks must call it.
    """
    question = _question(collective, nbytes, dtype, memory)
    if (context := _context(comm, memory)) is None:
        return Explanation("mpi", "the communicator" if engine.AVAILABLE else "the platform")
    if decision := context.selection.on_device(question) if memory == "cuda" else context.selection.forced(question):
        return Explanation(str(decision.spec), decision.source)
    asked = ffi.new("struct question *", (BY_NAME[collective].number, question.element, 0, 0, question.nbytes))
    if not lib.choice_decide(context.communicator, asked, answer := ffi.new("struct answer *")):
        raise failures.latest()
    source = os.fsdecode(ffi.string(answer.source)) if answer.source else builtin().source
    return Explanation(ffi.string(answer.choice.counter.algorithm).decode(), source)


def register_algorithm(collective: str, name: str, build: Callable[..., object]) -> None:
    """Add the schedule that `build(plan, **parameters)` writes. A wrong one is refused with a ValueError."""
    from acollpy.catalog.user import register

    register(collective, name, build)
    if engine.AVAILABLE:
        lib.choice_forget_all()


def set_selector(comm: "MPI.Comm", choose: Selector | None) -> None:
    """Let `choose(call)` name each call's algorithm, or return None for the table's. Collective.

    It must give every rank the same answer for the same call, and its answers may be cached. None removes it.
    """
    if choose is not None and not callable(choose):
        raise TypeError(f"choose must be a function that takes a call, or None, not {choose!r}")
    if context := _context(comm):
        context.selection.selector = choose
        lib.choice_use_selector(context.communicator, choose is not None)


def load_table(comm: "MPI.Comm", path: str | os.PathLike[str]) -> None:
    """Use this table from the next call on, in place of ACOLL_TUNING's. Collective; rank 0 reads the file."""
    context = _context(comm)
    found: Table | Exception | None = None
    if comm.Get_rank() == 0:
        try:
            found = rules.load(path)
        except (TableError, TypeError) as error:
            found = error
    if context:
        found = pickle.loads(_broadcast(context, pickle.dumps(found)))
    elif comm.Is_intra():
        found = comm.bcast(found)
    if isinstance(found, Exception):
        raise found
    if context and found:
        context.selection.use(rules.with_given(context.selection.text, found))
        if not lib.communicator_use_rules(context.communicator, os.fsencode(context.selection.text)):
            raise MemoryError


def _broadcast(context: "Context", data: bytes) -> bytearray:
    algorithm = ON_NODE if len(context.topology.nodes) == 1 else "_mpi"
    engine.calls.bcast(context, length := bytearray(len(data).to_bytes(8)), algorithm=algorithm)
    engine.calls.bcast(context, whole := bytearray(data).ljust(int.from_bytes(length)), algorithm=algorithm)
    return whole
