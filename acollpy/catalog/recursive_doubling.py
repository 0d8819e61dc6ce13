"""Recursive doubling: in round k, exchange all that is known with the rank whose number differs in bit k.

It has the fewest rounds, which suits short vectors. In allreduce both partners put the lower one's sum on the left,
so all ranks compute the same bits. A scan has no partners: each rank sends its sum 2^k ranks up.

Paper: Thakur, Rabenseifner and Gropp, "Optimization of collective communication operations in MPICH", 2005. The scan
is from Hillis and Steele, "Data parallel algorithms", 1986.
Cost: lg n rounds of one message, rounded down, and two more unless n is a power of two. In allreduce each message is
the whole vector; in allgather they double, to n-1 blocks in all. A scan takes lg n rounds, rounded up.
"""

from collections.abc import Sequence

from acollpy.catalog.hypercube import Hypercube
from acollpy.catalog.registry import algorithm
from acollpy.schedule import Blocks, Plan, join


def share(cube: Hypercube, pieces: Sequence[Blocks]) -> None:
    """Allgather among the corners, of which corner i starts with `pieces[i]` filled."""
    for bit in cube.bits:
        mine, theirs = cube.halves(bit)
        cube.swap(bit, join(pieces[mine]), join(pieces[theirs]))


@algorithm("allreduce", "recursive_doubling", cost="lg n rounds, lg n messages, lg n vectors", width=lambda topology: 3)
def allreduce(plan: Plan) -> None:
    """Swap partial sums with the partner 1, 2, 4, ... away."""
    cube = Hypercube(plan)
    if cube.sit_out(plan.input, plan.output):
        return
    theirs = plan.scratch(1 if cube.bits else 0)
    mine = cube.reduce_pair(plan.input, plan.output, theirs)
    for bit in cube.bits:
        cube.swap(bit, mine, theirs)
        left, right = (theirs, mine) if cube.me & bit else (mine, theirs)
        plan.reduce(left, right, into=plan.output)
        mine = plan.output
    if mine is not plan.output:
        plan.copy(mine, plan.output)
    cube.hand_back(plan.output)


@algorithm(
    "allgather",
    "recursive_doubling",
    cost="lg n rounds, lg n messages, n-1 blocks",
    width=lambda topology: topology.size,
)
def allgather(plan: Plan) -> None:
    """Swap all blocks gathered so far with the partner 1, 2, 4, ... away."""
    cube = Hypercube(plan)
    if cube.sit_out(plan.input, plan.output):
        return
    plan.copy(plan.input, plan.output[plan.rank])
    if cube.second is not None:
        plan.receive(plan.output[cube.second], source=cube.second)
    share(cube, [plan.output[ranks] for ranks in cube.corners])
    cube.hand_back(plan.output)


def _accumulate(plan: Plan, first: int, mine: Blocks) -> None:
    """Scan among the ranks from `first` on. That rank's own output is left to the caller."""
    theirs = plan.scratch(1)
    for k in range((plan.size - first - 1).bit_length()):
        above, below = plan.rank + (1 << k), plan.rank - (1 << k)
        with plan.round():
            if above < plan.size:
                plan.send(mine, to=above)
            if below >= first:
                plan.receive(theirs, source=below)
                plan.reduce(theirs, mine, into=plan.output)
                mine = plan.output


@algorithm("scan", "recursive_doubling", cost="lg n rounds, lg n messages, lg n vectors", width=lambda topology: 3)
def scan(plan: Plan) -> None:
    """Add the partial sum of the rank 1, 2, 4, ... below."""
    if plan.rank == 0:
        plan.copy(plan.input, plan.output)
    _accumulate(plan, 0, plan.input)


@algorithm("exscan", "recursive_doubling", cost="1 + lg n rounds, each of 1 vector", width=lambda topology: 3)
def exscan(plan: Plan) -> None:
    """Pass the input one rank up, and scan among the ranks from 1 on."""
    with plan.round():
        if plan.rank + 1 < plan.size:
            plan.send(plan.input, to=plan.rank + 1)
        if plan.rank:
            plan.receive(plan.output, source=plan.rank - 1)
    if plan.rank:
        _accumulate(plan, 1, plan.output)
