"""The rules of Open MPI's `tuned` component, apart from their two spellings: to and from acoll's rules."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from acollpy.model import collectives
from acollpy.tuning.bands import FINE_EDGES, Span, Step, bands, first_match, ranges
from acollpy.tuning.importing import Importer
from acollpy.tuning.table import MAX_BYTES, MAX_RANKS, Rule, Table

# A collective's id is its place here, and an algorithm's is its place in ALGORITHMS, counting from 1.
COLLECTIVES = (
    *("allgather", "allgatherv", "allreduce", "alltoall", "alltoallv", "alltoallw", "barrier", "bcast", "exscan"),
    *("gather", "gatherv", "reduce", "reduce_scatter", "reduce_scatter_block", "scan", "scatter", "scatterv"),
    *("neighbor_allgather", "neighbor_allgatherv", "neighbor_alltoall", "neighbor_alltoallv", "neighbor_alltoallw"),
)
DEFAULT = "ignore"
ALGORITHMS = {
    "allgather": "linear bruck recursive_doubling ring neighbor two_proc sparbit direct-messaging",
    "allgatherv": "default bruck ring neighbor two_proc sparbit",
    "allreduce": "basic_linear nonoverlapping recursive_doubling ring segmented_ring rabenseifner allgather_reduce",
    "alltoall": "linear pairwise modified_bruck linear_sync two_proc",
    "alltoallv": "basic_linear pairwise",
    "barrier": "linear double_ring recursive_doubling bruck two_proc tree",
    "bcast": "basic_linear chain pipeline split_binary_tree binary_tree binomial knomial"
    " scatter_allgather scatter_allgather_ring",
    "exscan": "linear recursive_doubling",
    "gather": "basic_linear binomial linear_sync",
    "reduce": "linear chain pipeline binary binomial in-order_binary rabenseifner knomial",
    "reduce_scatter_block": "basic_linear recursive_doubling recursive_halving butterfly",
    "reduce_scatter": "non-overlapping recursive_halving ring butterfly",
    "scan": "linear recursive_doubling",
    "scatter": "basic_linear binomial linear_nb",
}
# Open MPI 6 gave allgather's Bruck another name, and takes the fan-out as its radix. With 0 it never ends.
ALIASES = {("allgather", "bruck-k-fanout"): "bruck", ("allgather", "direct_messaging"): "direct-messaging"}
_FAN_OUTS = {("allgather", "bruck"): 2}

# From Open MPI's names to acoll's. Scan and exscan can have no entry, as Open MPI's size for them ignores the count.
_SAME = {
    "allgather": {"bruck": "bruck", "recursive_doubling": "recursive_doubling", "ring": "ring"},
    "allreduce": {"recursive_doubling": "recursive_doubling", "ring": "ring", "rabenseifner": "rabenseifner"},
    "alltoall": {"linear": "linear", "pairwise": "pairwise", "modified_bruck": "bruck"},
    "reduce": {"binomial": "binomial"},
}
_SIMILAR = {
    "allgather": {"neighbor": "ring", "two_proc": "ring", "sparbit": "bruck"},
    "allreduce": {"segmented_ring": "ring"},
    "alltoall": {"linear_sync": "linear", "two_proc": "pairwise"},
}


class Group(NamedTuple):
    """The rules for some communicators, in Open MPI's sizes and names. The first match wins, in groups and spans."""

    min_ranks: int
    max_ranks: int
    spans: list[Span]
    single_node: bool = False


def algorithm_names(collective: str) -> list[str]:
    """Open MPI's names, each at the index that is its id."""
    return [DEFAULT, *ALGORITHMS.get(collective, "").split()]


def algorithm_name(collective: str, number: int) -> str:
    """Later releases add algorithms, so an unknown id is no mistake."""
    names = algorithm_names(collective)
    return names[number] if number < len(names) else f"algorithm {number}"


def algorithm_id(collective: str, name: str | None) -> int:
    """Exports have ids, which unlike the names are the same in every release."""
    return algorithm_names(collective).index(name or DEFAULT)


def has_counterparts(collective: str) -> bool:
    return collective in _SAME or collective in _SIMILAR


def fan_out(collective: str, name: str | None) -> int:
    """The fan-out with which Open MPI's algorithm is acoll's. 0 leaves it open."""
    return _FAN_OUTS.get((collective, name or DEFAULT), 0)


def _sized_by_total(collective: str) -> bool:
    """Whether Open MPI's size is ranks x acoll's."""
    return collectives.BY_NAME[collective].size is collectives.Size.BLOCK


def import_groups(importer: Importer, collective: str, groups: Sequence[Group], line: int) -> None:
    if collective not in collectives.COLLECTIVES:
        importer.skip(collective)
        return
    by_total = _sized_by_total(collective)

    def translate(name: str | None) -> str:
        if name is None or name == DEFAULT:
            return "mpi"
        same, similar = (names.get(collective, {}).get(name) for names in (_SAME, _SIMILAR))
        return importer.counterpart(collective, name, same, similar)

    def choose(ranks: int, nodes: str) -> list[Span]:
        for group in groups:
            if group.min_ranks <= ranks <= group.max_ranks and (nodes == "one" or not group.single_node):
                spans = [Span(low, high, translate(name)) for low, high, name in group.spans]
                return [span.divided(ranks) for span in spans] if by_total else spans
        return []

    if not importer.everywhere and any(group.single_node for group in groups):
        importer.note("single-node rules left out, as imported rules hold only across nodes by default", collective)
    edges = {edge for group in groups for edge in (group.min_ranks, group.max_ranks + 1)}
    effort = len(groups) + max((len(group.spans) for group in groups), default=0)
    importer.add(collective, choose, edges | FINE_EDGES if by_total else edges, effort, line)


def export_groups(table: Table, nodes: str) -> tuple[dict[str, list[Group]], list[str]]:
    """Each collective's groups for host memory on "one" or "many" nodes, and notes on what is lost.

    Groups and spans are ascending and leave no gaps. A collective that is left wholly to Open MPI has no entry.
    """
    groups: dict[str, list[Group]] = {}
    notes = ["left out: the rules for cuda memory"] if any(rule.memory == "cuda" for rule in table.rules) else []
    for collective in COLLECTIVES:
        rules = [r for r in table.rules if r.collective == collective and r.memory != "cuda"]
        rules = [rule for rule in rules if rule.nodes in (None, nodes)]
        if lost := dict.fromkeys(rule.algorithm for rule in rules if not _exported_name(rule)):
            notes.append(f"{collective}: no counterpart, so left to later rules or to Open MPI: {', '.join(lost)}")
        rules = [rule for rule in rules if _exported_name(rule)]
        if stripped := dict.fromkeys(rule.algorithm for rule in rules if ":" in rule.algorithm):
            notes.append(f"{collective}: written without parameters: {', '.join(stripped)}")
        if any(_exported_name(rule) != DEFAULT for rule in rules):
            groups[collective] = _groups(rules, _sized_by_total(collective))
    return groups, notes


def _exported_name(rule: Rule) -> str | None:
    names = {ours: theirs for theirs, ours in _SAME.get(rule.collective, {}).items()} | {"mpi": DEFAULT}
    return names.get(rule.algorithm.partition(":")[0])


def _groups(rules: list[Rule], by_total: bool) -> list[Group]:
    edges = {edge for rule in rules for edge in (rule.min_ranks, (rule.max_ranks or MAX_RANKS) + 1)}
    banded = bands(edges | FINE_EDGES if by_total else edges, partial(_steps, rules, by_total))
    return [
        Group(first, last or MAX_RANKS, [Span(low, _or_largest(high), name) for low, high, name in ranges(steps)])
        for first, last, steps in ranges(banded)
    ]


def _steps(rules: list[Rule], by_total: bool, ranks: int) -> list[Step]:
    spans = [Span(r.min_bytes, _or_largest(r.max_bytes), _exported_name(r)) for r in rules if r.covers_ranks(ranks)]
    scale = ranks if by_total else 1
    steps = first_match([*spans, Span(0, MAX_BYTES, DEFAULT)])
    return [Step(start * scale, name) for start, name in steps if start * scale <= MAX_BYTES]


def _or_largest(size: int | None) -> int:
    return MAX_BYTES if size is None else size
