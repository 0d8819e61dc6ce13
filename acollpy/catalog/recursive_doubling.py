"""Recursive doubling: in round k, exchange all that is known with the rank whose number differs in bit k.

It has the fewest rounds, which suits short vectors. In allreduce both partners put the lower one's sum on the left,
so all ranks compute the same bits.

Paper: Thakur, Rabenseifner and Gropp, "Optimization of collective communication operations in MPICH", 2005.
Cost: lg n rounds of one message, rounded down, and two more unless n is a power of two. In allreduce each message is
the whole vector; in allgather they double, to n-1 blocks in all.
"""

from collections.abc import Sequence

from acollpy.catalog.hypercube import Hypercube
from acollpy.catalog.registry import algorithm
from acollpy.schedule import Blocks, Plan, join


def combine(plan: Plan, group: Sequence[int], contribution: Blocks, result: Blocks) -> None:
    """Allreduce within a group of ranks. `contribution` may be `result`."""
    cube = Hypercube(plan, group)
    if cube.sit_out(contribution, result):
        return
    theirs = plan.scratch(len(result) if cube.bits else 0)
    mine = cube.reduce_pair(contribution, result, theirs)
    for bit in cube.bits:
        cube.swap(bit, mine, theirs)
        left, right = (theirs, mine) if cube.me & bit else (mine, theirs)
        plan.reduce(left, right, into=result)
        mine = result
    if mine is not result:
        plan.copy(mine, result)
    cube.hand_back(result)


def share(cube: Hypercube, pieces: Sequence[Blocks]) -> None:
    """Allgather among the corners, of which corner i starts with `pieces[i]` filled."""
    for bit in cube.bits:
        mine, theirs = cube.halves(bit)
        cube.swap(bit, join(pieces[mine]), join(pieces[theirs]))


@algorithm("allreduce", "recursive_doubling", cost="lg n rounds, lg n messages, lg n vectors", width=lambda topology: 3)
def allreduce(plan: Plan) -> None:
    """Swap partial sums with the partner 1, 2, 4, ... away."""
    combine(plan, range(plan.size), plan.input, plan.output)


@algorithm(
    "allgather",
    "recursive_doubling",
    cost="lg n rounds, lg n messages, n-1 blocks",
    width=lambda topology: topology.size,
)
def allgather(plan: Plan) -> None:
    """Swap all blocks gathered so far with the partner 1, 2, 4, ... away."""
    cube = Hypercube(plan, range(plan.size))
    if cube.sit_out(plan.input, plan.output):
        return
    plan.copy(plan.input, plan.output[plan.rank])
    if cube.second is not None:
        plan.receive(plan.output[cube.second], source=cube.second)
    share(cube, [plan.output[ranks] for ranks in cube.corners])
    cube.hand_back(plan.output)
