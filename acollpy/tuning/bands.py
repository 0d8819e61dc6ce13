"""Turning a choice that depends on ranks and size into bands of rank counts, each with steps by size.

Other libraries compare ranks x block with a threshold, where a rule compares the block. No one range of blocks is
right for every rank count, so such a choice is worked out at the first count of each of many narrow bands.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from acollpy.tuning.table import MAX_BYTES, MAX_RANKS

T = TypeVar("T")

# Every count up to 64, then eight to each doubling: 72, 80, ... 128, 144, ... up to 2**20.
FINE_EDGES = frozenset(range(1, 65)) | {eighths << shift for shift in range(3, 17) for eighths in range(9, 17)}


class Step(NamedTuple):
    """The algorithm from `start` bytes up to the next step. None leaves those sizes undecided."""

    start: int
    algorithm: str | None


class Span(NamedTuple):
    """An algorithm for the sizes from `low` to `high`, both included."""

    low: int
    high: int
    algorithm: str | None

    def divided(self, ranks: int) -> "Span":
        """The blocks for which ranks x block is in this span."""
        high = self.high if self.high == MAX_BYTES else self.high // ranks
        return Span(-(-self.low // ranks), high, self.algorithm)


def first_match(spans: Iterable[Span]) -> list[Step]:
    """Steps from 0 bytes on that choose as the first matching span does."""
    waiting = sorted(((span.low, order, span) for order, span in enumerate(spans)), reverse=True)
    starts = {0} | {edge for _, _, span in waiting for edge in (span.low, span.high + 1) if edge <= MAX_BYTES}
    begun: list[tuple[int, Span]] = []
    steps: list[Step] = []
    for start in sorted(starts):
        while waiting and waiting[-1][0] <= start:
            heapq.heappush(begun, waiting.pop()[1:])
        while begun and begun[0][1].high < start:
            heapq.heappop(begun)
        algorithm = begun[0][1].algorithm if begun else None
        if not steps or steps[-1].algorithm != algorithm:
            steps.append(Step(start, algorithm))
    return steps


def ranges(steps: Iterable[tuple[int, T]]) -> Iterator[tuple[int, int | None, T]]:
    """Give each (start, value) the inclusive end that the next start implies; the last has none."""
    remaining = iter(steps)
    current = next(remaining, None)
    while current:
        following = next(remaining, None)
        yield current[0], following[0] - 1 if following else None, current[1]
        current = following


def bands(edges: Iterable[int], choose: Callable[[int], T]) -> Iterator[tuple[int, T]]:
    """The rank counts, out of 1 and `edges`, at which `choose` changes its answer, each with that answer."""
    previous = None
    for ranks in sorted({1} | {edge for edge in edges if 1 < edge <= MAX_RANKS}):
        answer = choose(ranks)
        if answer != previous:
            yield ranks, answer
        previous = answer
