"""Rings: every rank sends only to the next one and receives only from the one before.

In reduce-scatter, each slice goes once around, taking in every rank's contribution, and stops at its owner. In
allgather, each block goes once around from its owner. Allreduce is the one and then the other. No algorithm sends
fewer bytes, and none has more rounds, so rings are for long vectors.

Paper: Patarasuk and Yuan, "Bandwidth optimal all-reduce algorithms for clusters of workstations", 2009.
Cost: n-1 rounds of one block; allreduce takes twice as many, with blocks of 1/n of the vector.
"""

from acollpy.catalog.registry import algorithm
from acollpy.schedule import Blocks, Plan


def _shift(plan: Plan, outgoing: Blocks, incoming: Blocks) -> None:
    with plan.round():
        plan.send(outgoing, to=(plan.rank + 1) % plan.size)
        plan.receive(incoming, source=(plan.rank - 1) % plan.size)


def _reduce_around(plan: Plan, into: Blocks) -> None:
    me, n = plan.rank, plan.size
    if n == 1:
        plan.copy(plan.input, into)
        return
    # The partial sums alternate between two blocks, in step so that the last one lands in `into`.
    places = (into, plan.scratch(min(1, n - 2)))
    partial = plan.input[me - 1]
    for k in range(1, n):
        arrived = places[(n - 1 - k) % 2]
        _shift(plan, partial, arrived)
        plan.reduce(arrived, plan.input[me - 1 - k], into=arrived)
        partial = arrived


def _pass_around(plan: Plan) -> None:
    for k in range(plan.size - 1):
        _shift(plan, plan.output[plan.rank - k], plan.output[plan.rank - k - 1])


@algorithm("allgather", "ring", cost="n-1 rounds, n-1 messages, n-1 blocks", width=lambda topology: 2)
def allgather(plan: Plan) -> None:
    """Pass on the block that arrived in the round before."""
    plan.copy(plan.input, plan.output[plan.rank])
    _pass_around(plan)


@algorithm("reduce_scatter_block", "ring", cost="n-1 rounds, n-1 messages, n-1 blocks", width=lambda topology: 3)
def reduce_scatter_block(plan: Plan) -> None:
    """Add this rank's part to the partial sum that arrives, and pass it on."""
    _reduce_around(plan, plan.output)


@algorithm("allreduce", "ring", cost="2(n-1) rounds, 2(n-1) messages, 2(n-1)/n vectors", width=lambda topology: 3)
def allreduce(plan: Plan) -> None:
    """Reduce-scatter around the ring, then allgather around it."""
    plan.split(plan.size)
    _reduce_around(plan, plan.output[plan.rank])
    _pass_around(plan)
