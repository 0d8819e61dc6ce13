"""Bruck's alltoall and allgather: the distance to the peer doubles in each round.

In alltoall, a block whose destination is d ranks ahead makes one hop for each bit set in d, together with all the
other blocks that have that bit. In allgather, each round doubles the stretch of ranks whose blocks a rank holds.
Messages name their blocks wherever those lie, so neither needs the paper's rotations before and after.

Paper: Bruck, Ho, Kipnis, Upfal and Weathersby, "Efficient algorithms for all-to-all communications in multiport
message-passing systems", 1997.
Cost: lg n rounds of one message, rounded up. A rank sends about (n/2) lg n blocks in alltoall, and n-1 in allgather.
"""

from collections.abc import Sequence

from acollpy.catalog.registry import algorithm
from acollpy.schedule import Blocks, Plan, join


def _doublings(n: int) -> list[int]:
    return [1 << bit for bit in range((n - 1).bit_length())]


def scratch_for(members: int, longest: int) -> int:
    """The scratch blocks of `exchange`. Below four ranks every piece gets there in one hop."""
    return 2 * members * longest if members >= 4 else 0


def exchange(plan: Plan, group: Sequence[int], outgoing: Sequence[Blocks], incoming: Sequence[Blocks]) -> None:
    """Alltoall within a group of ranks: `outgoing[i]` goes to `group[i]`, and `incoming[i]` comes from it.

    Ranks forward each other's pieces, so `outgoing[i]` must have the same length on all of them.
    """
    me, n = group.index(plan.rank), len(group)
    longest = max(map(len, outgoing))
    # A piece leaves a slot in the round in which the next one arrives, so slots alternate between two buffers.
    slots = [plan.scratch(scratch_for(n, longest) // 2) for _ in range(2)]
    held = [outgoing[(me + distance) % n] for distance in range(n)]
    plan.copy(outgoing[me], incoming[me])

    def landing(distance: int, hop: int) -> Blocks:
        travelled = distance % (2 * hop)
        if travelled == distance:
            return incoming[me - distance]
        length = len(outgoing[(me + distance - travelled) % n])
        return slots[travelled.bit_count() % 2][distance * longest : distance * longest + length]

    for hop in _doublings(n):
        arriving = {distance: landing(distance, hop) for distance in range(n) if distance & hop}
        with plan.round():
            plan.send(join(held[distance] for distance in arriving), to=group[(me + hop) % n])
            plan.receive(join(arriving.values()), source=group[me - hop])
        for distance, piece in arriving.items():
            held[distance] = piece


@algorithm(
    "alltoall",
    "bruck",
    cost="lg n rounds, lg n messages, (n/2) lg n blocks",
    width=lambda topology: scratch_for(topology.size, 1) + topology.size,
)
def alltoall(plan: Plan) -> None:
    """Forward each block by the powers of two that make up its distance."""
    exchange(plan, range(plan.size), list(plan.input), list(plan.output))


@algorithm("allgather", "bruck", cost="lg n rounds, lg n messages, n-1 blocks", width=lambda topology: topology.size)
def allgather(plan: Plan) -> None:
    """Fetch all that the rank 1, 2, 4, ... ahead has gathered so far."""
    plan.copy(plan.input, plan.output[plan.rank])
    me, n, blocks = plan.rank, plan.size, list(plan.output)
    from_me = [*blocks[me:], *blocks[:me]]
    for hop in _doublings(n):
        missing = from_me[hop : 2 * hop]
        with plan.round():
            plan.send(join(from_me[: len(missing)]), to=(me - hop) % n)
            plan.receive(join(missing), source=(me + hop) % n)
