"""Turns a plan into the two integer arrays that the C executor runs."""

import zlib
from array import array
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from acollpy.model.enums import VERBS
from acollpy.schedule.blocks import BUFFER_SPAN
from acollpy.schedule.plan import Plan

SEND, RECEIVE, WAIT, COPY, REDUCE = map(VERBS.index, ("send", "receive", "wait", "copy", "reduce"))


class Program(NamedTuple):
    """One rank's schedule, lowered.

    A round is its sends and receives, then one WAIT. A send or receive has any number of runs. A COPY has two
    (source, destination) and a REDUCE three (left, right, into), of equal count. Unused fields of a step are 0.
    """

    steps: "array[int]"  # Four each: verb, peer, first run, number of runs.
    runs: "array[int]"  # Four each: buffer, start, count, stride. The stride counts blocks and is never 0.
    slices: int  # Into how many blocks the vector is cut.
    scratch: int  # This rank's scratch blocks.
    width: int  # A bound on any rank's scratch blocks plus those in flight in one round; equal on all ranks.
    fingerprint: int  # 32 bits that are equal on ranks with the same algorithm.


def lower(plan: Plan, width: int, fingerprint: int) -> Program:
    return Program(*_encode(plan), plan.slices, plan.scratch_blocks, width, fingerprint)


def checksum(plan: Plan) -> int:
    """A CRC-32 of everything in the plan that reaches the executor."""
    steps, runs = _encode(plan)
    return zlib.crc32(array("i", (plan.slices, plan.scratch_blocks, len(steps))) + steps + runs)


def _encode(plan: Plan) -> "tuple[array[int], array[int]]":
    steps, runs = array("i"), array("i")

    def emit(verb: int, peer: int, pieces: Sequence[tuple[int, ...]]) -> None:
        steps.extend((verb, peer, len(runs) // 4, len(pieces)))
        for piece in pieces:
            runs.extend((*divmod(piece[0], BUFFER_SPAN), len(piece), piece[1] - piece[0] if len(piece) > 1 else 1))

    for transfers, local_steps in plan.rounds:
        for sending, peer, blocks in transfers:
            emit(SEND if sending else RECEIVE, peer, [blocks[cut] for cut in _cuts([blocks])])
        if transfers:
            steps.extend((WAIT, 0, 0, 0))
        for operands in local_steps:
            for cut in _cuts(operands):
                emit(COPY if len(operands) == 2 else REDUCE, 0, [operand[cut] for operand in operands])
    return steps, runs


def _cuts(operands: Sequence[tuple[int, ...]]) -> Iterator[slice]:
    """Cut operands of equal length at the same places, so that every piece of each is a run."""
    start, length = 0, len(operands[0])
    while start < length:
        stop = length
        for operand in operands:
            stop = _end_of_run(operand, start, stop)
        yield slice(start, stop)
        start = stop


def _end_of_run(blocks: tuple[int, ...], start: int, limit: int) -> int:
    if start + 1 == limit or blocks[start + 1] == blocks[start]:
        return start + 1
    buffer, stride = blocks[start] // BUFFER_SPAN, blocks[start + 1] - blocks[start]
    stop = start + 1
    while stop < limit and blocks[stop] - blocks[stop - 1] == stride and blocks[stop] // BUFFER_SPAN == buffer:
        stop += 1
    # Adjacent blocks move in one copy, so a strided run leaves its last block to a contiguous run that starts there.
    if stride != 1 and start + 1 < stop < len(blocks) and blocks[stop] == blocks[stop - 1] + 1:
        return stop - 1
    return stop
