"""How ranks inside `acoll.join` keep in step.

Before each call the ranks gather one byte each: the collective that a rank is about to make, or that it has left the
block. While nobody has left, the call then runs as it is. Otherwise the highest active rank describes its allreduce,
and the ranks that have left, the *shadows*, take part with the op's identity.
"""

import pickle
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from acollpy.model import elements
from acollpy.model.arguments import Arguments, Op
from acollpy.model.collectives import COLLECTIVES
from acollpy.model.errors import MismatchError, PeerLostError
from acollpy.runtime.context import Context
from acollpy.runtime.engine import calls
from acollpy.uneven import arithmetic
from acollpy.uneven.flat import Flat, flatten

# A rank's byte is a collective's number, or one of these.
_ALLREDUCE, _OPAQUE, _FINISHED, _FAILED = COLLECTIVES.index("allreduce"), 253, 254, 255
_DESCRIPTION_BYTES = 1024


class Stop(BaseException):
    """Takes a rank out of the block under stop_early. No `except Exception` of the caller's may hold it up."""


class _Description(NamedTuple):
    nbytes: int
    element: int
    op: int
    algorithm: str | None


class Shadowing:
    """One rank's part in one block. `run` takes the calls made in it."""

    def __init__(self, context: Context, divide_by_active: bool, stop_early: bool) -> None:
        self._context, self._divide_by_active, self._stop_early = context, divide_by_active, stop_early
        self._states = np.empty(context.size, np.uint8)
        self._active = context.size
        self.last_rank = context.size - 1
        # Once all ranks know that the block is over, what a further call in it raises.
        self.ending: BaseException | None = None

    def run(self, call: Arguments) -> None:
        if self.ending:
            raise self.ending
        context, state, flat = self._context, call.number, None
        if state == _ALLREDUCE:
            # A call that this rank refuses must not be announced.
            try:
                flat = flatten(call, context.rank, context.size)
                state = _OPAQUE if flat and flat.by_library else state
            except (TypeError, ValueError, BufferError):
                if not call.as_mpi:
                    raise
                state = _OPAQUE
        self._meet(state)
        if self._active == context.size:
            calls.replay(context, call)
        else:
            self._lead(flat or self._on_host(call), call.algorithm)

    def finish(self) -> None:
        """Shadow the others until all have left the block."""
        while not self.ending:
            try:
                self._meet(_FINISHED)
            except Stop:
                return
            if not self._active:
                return
            described = self._agree(None)
            values = arithmetic.identity(described.nbytes, described.element, described.op)
            self._reduce(described, values, values)
        if not isinstance(self.ending, Stop):
            raise self.ending

    def give_up(self) -> None:
        """Make the others raise."""
        if not self.ending:
            self._tell(_FAILED)

    def _tell(self, state: int) -> bytes:
        self._states[self._context.rank] = state
        calls.allgather(self._context, None, self._states)
        return self._states.tobytes()

    def _meet(self, state: int) -> None:
        states, where = self._tell(state), f"acoll.join on {self._context.name}"
        self._active = len(states) - states.count(_FINISHED)
        if self._active:
            self.last_rank = len(states.rstrip(bytes([_FINISHED]))) - 1
        if _FAILED in states:
            self.ending = PeerLostError(
                f"{where}: rank {states.index(_FAILED)} left the block with an exception. See its own output for why."
            )
        elif self._active in (0, len(states)):
            return
        elif self._stop_early:
            self.ending = Stop()
        elif others := set(states) - {_ALLREDUCE, _FINISHED}:
            other = min(others)
            what = "an allreduce whose op or datatype only MPI knows" if other == _OPAQUE else COLLECTIVES[other]
            self.ending = MismatchError(
                f"{where}: rank {states.index(other)} is in {what}, which rank {states.index(_FINISHED)} can't shadow "
                "now that it has run out of data. Only allreduce with a predefined op has an identity; "
                "move this call out of the block, or pass stop_early=True."
            )
        if self.ending:
            raise self.ending

    def _on_host(self, call: Arguments) -> Flat:
        from acollpy.cuda import prepared, requests

        copied, copy_back = requests.on_host(call, prepared.views_of(call))
        flat = flatten(copied, self._context.rank, self._context.size)
        if flat is None or flat.by_library:
            raise TypeError("here allreduce takes GPU buffers only with a predefined op; copy them to the host")
        flat.copy_back = copy_back
        return flat

    def _agree(self, mine: _Description | None) -> _Description:
        message = bytearray(pickle.dumps(mine and tuple(mine)).ljust(_DESCRIPTION_BYTES))
        calls.bcast(self._context, message, self.last_rank)
        return _Description(*pickle.loads(message))

    def _lead(self, flat: Flat, algorithm: str | None) -> None:
        mine = _Description(flat.nbytes, flat.element, flat.op, algorithm)
        self._agree(mine)  # If the active ranks differ, the allreduce says how.
        data = flat.read()
        values = arithmetic.read(data, flat.element)
        self._reduce(mine, values, values)
        if self._divides(mine):
            arithmetic.divide(values, self._active)
        arithmetic.write(data, flat.element, values)
        flat.write(data)

    def _divides(self, described: _Description) -> bool:
        return self._divide_by_active and elements.OPERATIONS[described.op] == "AVG"

    def _reduce(self, described: _Description, values: NDArray[Any], result: NDArray[Any]) -> None:
        name = "SUM" if self._divides(described) else elements.OPERATIONS[described.op]
        op: Op = elements.AVG if name == "AVG" else getattr(MPI, name)
        calls.allreduce(self._context, values, result, op, algorithm=described.algorithm)
