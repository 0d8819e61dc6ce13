"""Pairwise alltoall: one peer to send to and one to receive from at a time.

Every round is a permutation of the ranks, so no link carries two messages to one rank. That suits large blocks.

Paper: Thakur, Rabenseifner and Gropp, "Optimization of collective communication operations in MPICH", 2005.
Cost: n-1 rounds, in each of which a rank sends one block.
"""

from collections.abc import Sequence

from acollpy.catalog.registry import algorithm
from acollpy.schedule import Blocks, Plan


def exchange(plan: Plan, group: Sequence[int], outgoing: Sequence[Blocks], incoming: Sequence[Blocks]) -> None:
    """Alltoall within a group of ranks: `outgoing[i]` goes to `group[i]`, and `incoming[i]` comes from it."""
    me, n = group.index(plan.rank), len(group)
    plan.copy(outgoing[me], incoming[me])
    for k in range(1, n):
        ahead, behind = (me + k) % n, (me - k) % n
        with plan.round():
            plan.send(outgoing[ahead], to=group[ahead])
            plan.receive(incoming[behind], source=group[behind])


@algorithm("alltoall", "pairwise", cost="n-1 rounds, n-1 messages, n-1 blocks", width=lambda topology: 2)
def pairwise(plan: Plan) -> None:
    """In round k, send to the rank k ahead and receive from the rank k behind."""
    exchange(plan, range(plan.size), list(plan.input), list(plan.output))
