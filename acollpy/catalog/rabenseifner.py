"""Rabenseifner's allreduce: reduce-scatter by recursive halving, then allgather by recursive doubling.

In each round of the first half a rank gives away half of the slices that it still has, and takes in its partner's
sums for the other half. It sends as few bytes as a ring, in far fewer rounds.

Paper: Rabenseifner, "Optimization of collective reduction operations", 2004.
Cost: 2 lg n rounds of one message, and 2(n-1)/n vectors. Unless n is a power of two, some ranks spend two more
rounds and send one more vector.
"""

from acollpy.catalog import recursive_doubling
from acollpy.catalog.hypercube import Hypercube, corners_for
from acollpy.catalog.registry import algorithm
from acollpy.schedule import Plan


@algorithm(
    "allreduce",
    "rabenseifner",
    cost="2 lg n rounds, 2 lg n messages, 2(n-1)/n vectors",
    width=lambda topology: 3 * corners_for(topology.size) // 2,
)
def rabenseifner(plan: Plan) -> None:
    """Reduce-scatter by halving, then allgather by doubling."""
    cube = Hypercube(plan)
    plan.split(len(cube.corners))
    if cube.sit_out(plan.input, plan.output):
        return
    if not cube.bits:
        plan.copy(plan.input, plan.output)
    arrived = plan.scratch(len(cube.corners) // 2)
    sums = cube.reduce_pair(plan.input, plan.output, spare=plan.output)
    for bit in reversed(cube.bits):
        kept, given = cube.halves(bit)
        cube.swap(bit, sums[given], arrived[:bit])
        plan.reduce(sums[kept], arrived[:bit], into=plan.output[kept])
        sums = plan.output
    recursive_doubling.share(cube, list(plan.output))
    cube.hand_back(plan.output)
