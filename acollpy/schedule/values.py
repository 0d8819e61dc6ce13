"""The symbolic contents of blocks, on which the verifier runs schedules."""

from typing import NamedTuple


class Value(NamedTuple):
    """A reduction over some ranks of the same block of their inputs."""

    block: int
    ranks: int  # A bit for each rank.
    ordered: bool  # Whether it is ((rank 0 op rank 1) op rank 2) and so on, with no gaps.


class Values:
    """Numbers every expression once, so that two trees are equal exactly when their numbers are.

    Operands are never sorted: `a op b` and `b op a` may differ in a NaN's payload or a zero's sign.
    """

    def __init__(self, ranks: int, inputs: int) -> None:
        self._inputs = inputs
        self._values = [Value(block, 1 << rank, rank == 0) for rank in range(ranks) for block in range(inputs)]
        self._numbers: dict[tuple[int, int], int] = {}

    def __getitem__(self, number: int) -> Value:
        return self._values[number]

    def input(self, rank: int, block: int) -> int:
        return rank * self._inputs + block

    def reduce(self, left: int, right: int) -> int | None:
        """The number of `left op right`, or None if that mixes two blocks or counts a rank twice."""
        number = self._numbers.get((left, right))
        if number is None:
            a, b = self._values[left], self._values[right]
            if a.block != b.block or a.ranks & b.ranks:
                return None
            number = self._numbers[left, right] = len(self._values)
            self._values.append(Value(a.block, a.ranks | b.ranks, a.ordered and b.ranks == a.ranks + 1))
        return number

    def describe(self, number: int) -> str:
        block, ranks, _ = self._values[number]
        if ranks.bit_count() == 1:
            return f"block {block} of {describe_ranks(ranks)}"
        return f"block {block} reduced over {describe_ranks(ranks)}"


def describe_ranks(mask: int) -> str:
    ranks = [rank for rank in range(mask.bit_length()) if mask >> rank & 1]
    if len(ranks) == 1:
        return f"rank {ranks[0]}"
    more = f" and {len(ranks) - 8} more" if len(ranks) > 8 else ""
    return f"ranks {', '.join(map(str, ranks[:8]))}{more}"
