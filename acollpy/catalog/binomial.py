"""Binomial trees: the number of ranks that are done doubles in each round.

Count the ranks from the root. A rank's parent is its number without its lowest set bit. A reduction climbs the tree,
nearest child first, and a broadcast descends it, furthest child first, since that child has the most left to do.

Paper: Thakur, Rabenseifner and Gropp, "Optimization of collective communication operations in MPICH", 2005.
Cost: lg n rounds at the root, rounded up. The whole vector crosses each of the n-1 edges once.
"""

from collections.abc import Sequence

from acollpy.catalog.registry import algorithm
from acollpy.schedule import Blocks, Plan


def _family(rank: int, group: Sequence[int], root: int) -> tuple[int | None, list[int]]:
    """A rank's parent, and its children from the nearest on."""
    start = group.index(root)
    ranks = [*group[start:], *group[:start]]
    me, n = ranks.index(rank), len(ranks)
    reach = min(me & -me or n, n - me)
    children = [ranks[me + (1 << bit)] for bit in range((reach - 1).bit_length())]
    return (ranks[me & (me - 1)] if me else None), children


def collect(plan: Plan, group: Sequence[int], root: int, into: Blocks) -> Blocks:
    """Reduce a group's inputs to its root, and return where this rank's sum is. Only parents write to `into`."""
    parent, children = _family(plan.rank, group, root)
    arrived = plan.scratch(len(plan.input) if children else 0)
    total = plan.input
    for child in children:
        plan.receive(arrived, source=child)
        plan.reduce(total, arrived, into=into)
        total = into
    if parent is not None:
        plan.send(total, to=parent)
    return total


def spread(plan: Plan, group: Sequence[int], root: int, blocks: Blocks) -> None:
    """Broadcast within a group of ranks."""
    parent, children = _family(plan.rank, group, root)
    if parent is not None:
        plan.receive(blocks, source=parent)
    for child in reversed(children):
        plan.send(blocks, to=child)


@algorithm("reduce", "binomial", cost="lg n rounds, 1 message, 1 vector", width=lambda topology: 3)
def reduce(plan: Plan) -> None:
    """Add up the children's sums, and send the total to the parent."""
    if plan.size == 1:
        plan.copy(plan.input, plan.output)
    else:
        collect(plan, range(plan.size), plan.root, plan.output if plan.rank == plan.root else plan.scratch(1))
