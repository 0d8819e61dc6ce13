"""What an algorithm gets: a rank's part of a call, in contiguous device memory."""

from typing import NamedTuple

from mpi4py import MPI

from acollpy.cuda.views import View
from acollpy.model import elements
from acollpy.model.collectives import Collective

OPS = [getattr(MPI, name, elements.AVG) for name in elements.OPERATIONS[: elements.OTHER_OPERATION]]


class Unavailable(Exception):
    """All ranks have found that an algorithm can't be set up on their communicator. Nothing has been moved."""


class Job(NamedTuple):
    """The input has `inputs` blocks of `block` bytes from `source`, and the output `outputs` from `target`.

    In place, the input is the output, or this rank's block of it. `views` are the arrays in which the two addresses
    lie, unless they were packed. A call that `waits` returns only when the GPU is done.
    """

    row: Collective
    algorithm: str
    block: int
    element: int
    op: int
    root: int
    source: int
    inputs: int
    target: int
    outputs: int
    stream: int
    waits: bool = False
    views: tuple[View | None, View | None] = (None, None)

    def piece(self, size: int, room: int) -> int:
        """How much of each block fits `room` bytes, for the input and for the output. It is equal on all ranks."""
        return room // (1 if self.row.elementwise else size) // 32 * 32
