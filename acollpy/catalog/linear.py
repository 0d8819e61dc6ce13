"""Linear alltoall: post every receive and every send, then wait for them all.

Nothing makes one pair of ranks wait for another, so it is quick until the number of messages in flight chokes the
network. Each rank starts with its neighbour, so that they don't all turn to the same peer first.

Paper: Thakur, Rabenseifner and Gropp, "Optimization of collective communication operations in MPICH", 2005.
Cost: 1 round, in which a rank sends n-1 messages of one block.
"""

from collections.abc import Sequence

from acollpy.catalog.registry import algorithm
from acollpy.schedule import Blocks, Plan


def exchange(plan: Plan, group: Sequence[int], outgoing: Sequence[Blocks], incoming: Sequence[Blocks]) -> None:
    """Alltoall within a group of ranks: `outgoing[i]` goes to `group[i]`, and `incoming[i]` comes from it."""
    me, n = group.index(plan.rank), len(group)
    plan.copy(outgoing[me], incoming[me])
    with plan.round():
        for k in range(1, n):
            plan.receive(incoming[me - k], source=group[me - k])
        for k in range(1, n):
            plan.send(outgoing[(me + k) % n], to=group[(me + k) % n])


@algorithm("alltoall", "linear", cost="1 round, n-1 messages, n-1 blocks", width=lambda topology: 2 * topology.size - 2)
def linear(plan: Plan) -> None:
    """Exchange with all peers at once."""
    exchange(plan, range(plan.size), list(plan.input), list(plan.output))
