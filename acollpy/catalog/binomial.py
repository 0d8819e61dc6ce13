"""Binomial trees: the number of ranks that are done doubles in each round.

Count the ranks from the root. A rank's parent is its number without its lowest set bit. A reduction climbs the tree,
nearest child first.

Paper: Thakur, Rabenseifner and Gropp, "Optimization of collective communication operations in MPICH", 2005.
Cost: lg n rounds at the root, rounded up. The whole vector crosses each of the n-1 edges once.
"""

from acollpy.catalog.registry import algorithm
from acollpy.schedule import Plan


@algorithm("reduce", "binomial", cost="lg n rounds, 1 message, 1 vector", width=lambda topology: 3)
def reduce(plan: Plan) -> None:
    """Add up the children's sums, and send the total to the parent."""
    n, me = plan.size, (plan.rank - plan.root) % plan.size
    reach = min(me & -me or n, n - me)
    children = [(plan.rank + (1 << bit)) % n for bit in range((reach - 1).bit_length())]
    total, into, arrived = plan.input, plan.scratch(1) if me else plan.output, plan.scratch(1 if children else 0)
    for child in children:
        plan.receive(arrived, source=child)
        plan.reduce(total, arrived, into=into)
        total = into
    if me:
        plan.send(total, to=(plan.rank - (me & -me)) % n)
    elif not children:
        plan.copy(total, into)
