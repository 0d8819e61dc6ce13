"""Fits any number of ranks to the algorithms that need a power of two.

Each corner of a hypercube is a rank, or a pair of adjacent ranks. The second of a pair hands its data to the first,
sits out the algorithm, and gets the result back. That costs two more rounds.
"""

from acollpy.schedule import Blocks, Plan


def corners_for(ranks: int) -> int:
    """The largest power of two that is at most `ranks`."""
    return 1 << (ranks.bit_length() - 1)


class Hypercube:
    """The ranks on the corners of a hypercube, as one of them sees it."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        pairs = plan.size - corners_for(plan.size)
        self.corners = [[2 * i, 2 * i + 1] for i in range(pairs)] + [[rank] for rank in range(2 * pairs, plan.size)]
        self.me = next(i for i, ranks in enumerate(self.corners) if plan.rank in ranks)
        self.bits = [1 << bit for bit in range(len(self.corners).bit_length() - 1)]
        self.first, *others = self.corners[self.me]
        self.second = others[0] if others else None

    def sit_out(self, contribution: Blocks, result: Blocks) -> bool:
        """On the second rank of a pair, write its whole schedule and return True."""
        if self._plan.rank == self.first:
            return False
        self._plan.send(contribution, to=self.first)
        self._plan.receive(result, source=self.first)
        return True

    def reduce_pair(self, contribution: Blocks, into: Blocks, spare: Blocks) -> Blocks:
        """Take in the second rank's contribution, if there is one, and return where the corner's now is."""
        if self.second is None:
            return contribution
        self._plan.receive(spare, source=self.second)
        self._plan.reduce(contribution, spare, into=into)
        return into

    def swap(self, bit: int, outgoing: Blocks, incoming: Blocks) -> None:
        """Exchange with the corner that differs in one bit."""
        partner = self.corners[self.me ^ bit][0]
        with self._plan.round():
            self._plan.send(outgoing, to=partner)
            self._plan.receive(incoming, source=partner)

    def halves(self, bit: int) -> tuple[slice, slice]:
        """The `bit` corners around this one, and those around its partner across that bit."""
        start = self.me - self.me % bit
        return slice(start, start + bit), slice(start ^ bit, (start ^ bit) + bit)

    def hand_back(self, result: Blocks) -> None:
        if self.second is not None:
            self._plan.send(result, to=self.second)
