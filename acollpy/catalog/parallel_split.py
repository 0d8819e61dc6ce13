"""Parallel-split alltoall: two small alltoalls in place of a large one.

Lay the ranks out in rows of f adjacent ones, so that a column holds the ranks of equal `rank % f`. In phase 1 the
columns run alltoalls side by side, and a rank gives each member of its column all its blocks for that member's row.
In phase 2 each row transposes what its members hold. Adjacent ranks tend to share a cache, so phase 2 is cheap.

When f doesn't divide n, some ranks are left over after the last full row. Each of them sends in its column like any
other rank, and receives as a guest of a full row. Guests are dealt out over the rows, so that no row has many.

Source: the alltoall of Open MPI's coll/acoll component, which treats left-over ranks differently.
Cost: with the linear base, 2 rounds and (n/f-1) + (f-1) messages, plus one for each guest of the rank's row.
Most blocks travel twice.
"""

from collections.abc import Iterator, Mapping

from acollpy.catalog import bruck, linear, pairwise
from acollpy.catalog.parameters import integer, one_of
from acollpy.catalog.registry import algorithm
from acollpy.model.topology import Topology
from acollpy.schedule import Blocks, Plan

_BASES = {"linear": linear.exchange, "pairwise": pairwise.exchange, "bruck": bruck.exchange}


def _rows(n: int, f: int) -> list[list[int]]:
    """The ranks of each full row, followed by its guests."""
    count = n // f
    # The last row is the nearest to the guests, so it gets the first.
    return [[*range(row * f, (row + 1) * f), *range(count * f + count - 1 - row, n, count)] for row in range(count)]


def _width(topology: Topology, factor: int, base: str) -> int:
    n = topology.size
    f = min(factor, n)
    column, row = len(range(0, n, f)), len(_rows(n, f)[-1])
    held = column * row
    scratch = held + (bruck.scratch_for(column, row) if base == "bruck" else 0)
    # In either phase a rank has at most its own n blocks and all that it holds in flight.
    return scratch + n + held


def _variants(topology: Topology) -> Iterator[Mapping[str, object]]:
    n = topology.size
    # Messages are fewest near the square root of n, and rows that are nodes keep phase 2 off the network.
    factors = {f for f in (4, 8, 16, 32, 64) if f * f <= 2 * n} | {len(topology.nodes[0])}
    for factor in sorted({2} | {f for f in factors if 2 <= f <= n // 2}):
        yield {"factor": factor}
        if n // factor >= 8:
            yield {"factor": factor, "base": "bruck"}


@algorithm(
    "alltoall",
    "parallel_split",
    cost="2 rounds, (n/f-1) + (f-1) messages, 2n - n/f - f blocks",
    width=_width,
    parameters={"factor": integer(2, minimum=2), "base": one_of(*_BASES)},
    variants=_variants,
)
def parallel_split(plan: Plan, factor: int, base: str) -> None:
    """Alltoall within the groups rank % factor, then an exchange among adjacent ranks."""
    me, n = plan.rank, plan.size
    f = min(factor, n)
    rows, column = _rows(n, f), range(me % f, n, f)
    row = next(row for row in rows if me in row)
    is_guest = me >= len(rows) * f

    # Phase 1 leaves a block from each rank of the column for each rank of the row, and nothing with a guest.
    length = 0 if is_guest else len(row)
    held = plan.scratch(len(column) * length)
    outgoing = [plan.input[rows[i]] if i < len(rows) else Blocks() for i in range(len(column))]
    _BASES[base](plan, column, outgoing, [held[i * length : (i + 1) * length] for i in range(len(column))])

    outgoing = [held[j :: len(row)] for j in range(len(row))]
    linear.exchange(plan, row, outgoing, [plan.output[j::f] if j < f else Blocks() for j in range(len(row))])
