"""Decide which rank counts to tune, and how far the rules from a measurement reach."""

from collections.abc import Iterable

from acollpy.bench.search import Findings
from acollpy.model.collectives import BY_NAME
from acollpy.model.topology import Topology
from acollpy.tuning import Rule

# A measurement at either end of this range also speaks for the sizes beyond it.
SIZES = (8, 4 << 20)


def rank_counts(topology: Topology) -> list[int]:
    """Powers of two, the first node, and the whole job."""
    powers = {1 << power for power in range(topology.size.bit_length())}
    return sorted((powers | {len(topology.nodes[0]), topology.size}) - {1})


def from_findings(
    findings: Findings,
    collective: str,
    topology: Topology,
    asked: tuple[int, int],
    known: Iterable[Rule],
    memory: str = "host",
) -> list[Rule]:
    """`asked` is the range of sizes that was covered. `known` are the rules from other measurements."""
    ranks, nodes = topology.size, "one" if len(topology.nodes) == 1 else "many"
    # A count stands for those down to the power of two below it, except for counts that have their own rules.
    known = [rule for rule in known if rule.memory in (None, memory)]
    others = [rule.max_ranks for rule in known if (rule.collective, rule.nodes) == (collective, nodes)]
    below = max([1 << (ranks - 1).bit_length() - 1, *(count for count in others if count and count < ranks)])
    ranges, sized = findings.ranges(), BY_NAME[collective].sized
    start = 0 if asked[0] <= SIZES[0] or not sized else min(findings.choices, default=0)
    rules = []
    for largest, name in ranges:
        is_open = largest == ranges[-1][0] and (asked[1] >= SIZES[1] or not sized)
        rules.append(Rule(collective, name, start, None if is_open else largest, below + 1, ranks, nodes, memory))
        start = largest + 1
    return rules
