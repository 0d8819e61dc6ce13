"""Reductions in rank order: ((rank 0 op rank 1) op rank 2) and so on, whatever the topology.

Each rank receives its slice from all the others and folds it by itself. The result has the bits of a serial loop over
the ranks, and so of `shm` and `direct`. Allreduce then sends each slice to everybody, and reduce to the root.

Paper: none of its own. It is the linear alltoall, followed by a local sum.
Cost: 1 round of n-1 messages of one slice, and for allreduce and reduce a second round that collects the slices.
"""

from acollpy.catalog.registry import algorithm
from acollpy.model.topology import Topology
from acollpy.schedule import Blocks, Plan


def _peers(plan: Plan) -> list[int]:
    """The other ranks, from the next one on, so that the ranks don't all start with the same peer."""
    return [*range(plan.rank + 1, plan.size), *range(plan.rank)]


def _fold_slice(plan: Plan, into: Blocks) -> None:
    parts = list(plan.scratch(plan.size - 1))
    parts.insert(plan.rank, plan.input[plan.rank])
    with plan.round():
        for peer in reversed(_peers(plan)):
            plan.receive(parts[peer], source=peer)
        for peer in _peers(plan):
            plan.send(plan.input[peer], to=peer)
    total, *rest = parts
    if not rest:
        plan.copy(total, into)
    for part in rest:
        plan.reduce(total, part, into=into)
        total = into


def _width(topology: Topology) -> int:
    return 3 * topology.size - 2


@algorithm("reduce_scatter_block", "ordered", cost="1 round, n-1 messages, n-1 blocks", width=_width, ordered=True)
def reduce_scatter_block(plan: Plan) -> None:
    """Receive this rank's slice from everybody, and fold it in rank order."""
    _fold_slice(plan, plan.output)


@algorithm("allreduce", "ordered", cost="2 rounds, 2(n-1) messages, 2(n-1)/n vectors", width=_width, ordered=True)
def allreduce(plan: Plan) -> None:
    """Fold this rank's slice in rank order, and send it to everybody."""
    plan.split(plan.size)
    mine = plan.output[plan.rank]
    _fold_slice(plan, mine)
    with plan.round():
        for peer in reversed(_peers(plan)):
            plan.receive(plan.output[peer], source=peer)
        for peer in _peers(plan):
            plan.send(mine, to=peer)


@algorithm("reduce", "ordered", cost="2 rounds, n messages, 1 vector", width=_width, ordered=True)
def reduce(plan: Plan) -> None:
    """Fold this rank's slice in rank order, and send it to the root."""
    plan.split(plan.size)
    if plan.rank != plan.root:
        mine = plan.scratch(1)
        _fold_slice(plan, mine)
        plan.send(mine, to=plan.root)
        return
    _fold_slice(plan, plan.output[plan.rank])
    with plan.round():
        for peer in _peers(plan):
            plan.receive(plan.output[peer], source=peer)
