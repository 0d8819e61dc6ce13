"""What an algorithm gets: a rank's part of a call, in contiguous device memory."""

from typing import NamedTuple

from acollpy.cuda.driver import Pointer


class Unavailable(Exception):
    """All ranks have found that an algorithm can't be set up on their communicator. Nothing has been moved."""


class Job(NamedTuple):
    """The input has `inputs` blocks of `block` bytes from `source`, and the output `outputs` from `target`.

    In place, the input is the output, or for allgather this rank's block of it. `pointers` has what is already
    known of the two addresses.
    """

    collective: str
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
    pointers: tuple[Pointer | None, Pointer | None] = (None, None)


def blocks(collective: str, size: int, is_root: bool) -> tuple[int, int]:
    """The number of input and of output blocks."""
    if collective == "bcast":
        return int(is_root), int(not is_root)
    inputs = size if collective in ("alltoall", "reduce_scatter_block") else 1
    return inputs, size if collective in ("alltoall", "allgather") else 1


def piece_of(collective: str, size: int, room: int) -> int:
    """How much of each block fits `room` bytes, for the input and for the output. It is equal on all ranks."""
    return room // max(blocks(collective, size, True)) // 32 * 32
