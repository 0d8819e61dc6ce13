"""`acoll.join`, for loops whose length differs from rank to rank."""

import contextlib
from collections.abc import Iterable
from types import TracebackType
from typing import TYPE_CHECKING, Literal, Self

from acollpy.base.support import MISSING
from acollpy.model.arguments import Arguments, Buffer
from acollpy.model.collectives import COLLECTIVES
from acollpy.model.errors import Error
from acollpy.runtime import engine

if TYPE_CHECKING:
    from mpi4py import MPI


class Joined:
    """After the block, `last_rank` is the highest of the ranks that finished last. Until then it is None."""

    def __init__(self, comm: "MPI.Comm", sync: list[Buffer], divide_by_active: bool, stop_early: bool) -> None:
        self._comm, self._sync, self._rules = comm, sync, (divide_by_active, stop_early)
        self.last_rank: int | None = None

    def __enter__(self) -> Self:
        from acollpy.runtime.context import context_of
        from acollpy.uneven import shadowing

        for index, buffer in enumerate(self._sync):
            try:
                engine.calls.describe(Arguments(COLLECTIVES.index("bcast"), rbuf=_data(buffer)), 1, 2)
            except (TypeError, ValueError) as error:
                raise type(error)(f"sync[{index}] can't be broadcast into: {error}") from None
        context = context_of(self._comm)
        if context.intercept:
            raise Error("this communicator is in an acoll.join already; blocks can't be nested")
        self.last_rank, self._context = None, context
        self._block = shadowing.Shadowing(context, *self._rules)
        engine.calls.duplicate(context)
        context.intercept, context.status.intercepted = self._block.run, True
        self._mixed_before, context.status.mixes_forms = context.status.mixes_forms, True  # Shadows always block.
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        try:
            return self._end(error)
        finally:
            self._context.status.mixes_forms = self._mixed_before

    def _end(self, error: BaseException | None) -> bool:
        from acollpy.uneven import shadowing

        block = self._block
        try:
            engine.calls.drain(self._context)
        finally:
            self._context.intercept, self._context.status.intercepted = None, False
        if error is not None and not (error is block.ending and isinstance(error, shadowing.Stop)):
            with contextlib.suppress(Error):  # The caller's own exception says more.
                block.give_up()
            return False
        block.finish()
        for buffer in self._sync:
            engine.calls.bcast(self._context, _data(buffer), block.last_rank)
        self.last_rank = block.last_rank
        return True


def _data(buffer: Buffer) -> Buffer:
    """torch exports no tensor that requires a gradient, as a model's parameters do."""
    return buffer.detach() if getattr(buffer, "requires_grad", False) else buffer


def join(
    comm: "MPI.Comm",
    sync: Iterable[Buffer] | None = (),
    divide_by: Literal["active", "world"] = "active",
    stop_early: bool = False,
) -> Joined:
    """A block in which ranks may make different numbers of allreduces on `comm`. All its ranks must enter it.

    A rank that has left the block shadows the others' allreduces with the op's identity. AVG divides by the ranks that
    are still active, or with `divide_by="world"` by all. With `stop_early`, all leave when the first one does. At the
    end, the arrays in `sync` are broadcast from the highest of the last ranks to finish.
    """
    if divide_by not in ("active", "world"):
        raise ValueError(f"divide_by must be 'active' or 'world', not {divide_by!r}")
    if not engine.AVAILABLE:
        raise Error(f"acoll.join needs {MISSING}")
    if hasattr(sync, "shape"):
        sync = [sync]
    if sync is not None and not isinstance(sync, Iterable):
        raise TypeError(f"sync must be a list of arrays, not {type(sync)}")
    return Joined(comm, list(sync or ()), divide_by == "active", bool(stop_early))
