"""MPICH's selection file: a tree of tests, of which the first that passes is followed, with algorithms as leaves."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from acollpy.base.text import nearest
from acollpy.model import collectives
from acollpy.tuning.bands import FINE_EDGES, Span
from acollpy.tuning.document import Flaw, Node, known, quote
from acollpy.tuning.importing import Importer
from acollpy.tuning.table import MAX_BYTES, Table

_BLOCKING = (
    *collectives.COLLECTIVES,
    *("neighbor_allgather", "neighbor_allgatherv", "neighbor_alltoall", "neighbor_alltoallv", "neighbor_alltoallw"),
)
_COLLECTIVES = (*_BLOCKING, *(f"i{name}" for name in _BLOCKING))

# From MPICH's names, less their "MPIR_Collective_intra_", to acoll's.
_SAME = {
    "allgather": {"brucks": "bruck", "recursive_doubling": "recursive_doubling", "ring": "ring"},
    "allreduce": {
        "recursive_doubling": "recursive_doubling",
        "reduce_scatter_allgather": "rabenseifner",
        "ring": "ring",
    },
    "alltoall": {"brucks": "bruck", "pairwise": "pairwise"},
    "reduce": {"binomial": "binomial"},
}
_SIMILAR = {
    "allgather": {"k_brucks": "bruck"},
    "allreduce": {"smp": "node_aware"},
    "alltoall": {"scattered": "linear", "k_brucks": "bruck", "pairwise_sendrecv_replace": "pairwise"},
    "bcast": {"smp": "node_aware"},
    "reduce_scatter_block": {"pairwise": "ring"},
    "reduce_scatter": {"pairwise": "ordered"},
}

# A rule can't test these. The first answer is the one for a usual call from mpi4py.
_ANSWERS = {
    "comm_type": ("intra", "inter"),
    "comm_hierarchy": ("parent", "flat", "node", "node_roots"),
    "is_commutative": ("yes", "no"),
    "is_op_built_in": ("yes", "no"),
    "is_sendbuf_inplace": ("no", "yes"),
    "is_block_regular": ("yes", "no"),
    "is_node_consecutive": ("yes", "no"),
    "is_multi_threaded": ("yes", "no"),
}
_QUANTITIES = ("comm_size", "comm_avg_ppn", "avg_msg_size", "total_msg_size", "count")
# The file of the CH4 device chooses among compositions of a step on the node and one across nodes.
_LEAVES = ("algorithm", "composition")
_SPECIAL_TESTS = ("comm_size=pow2", "comm_size=node_comm_size", "count<pow2")
_ELEMENT_BYTES = 8
_POWERS_OF_TWO = frozenset(2**k + past for k in range(21) for past in (0, 1))


class _Branch(NamedTuple):
    """A test and what follows it. `value` is a word, or the largest number that passes."""

    subject: str
    value: str | int
    children: "list[_Branch]"
    line: int


def read(root: Node, source: str, everywhere: bool) -> Table:
    importer = Importer(source, everywhere)
    for key, node in root.members().items():
        if key.startswith("name=") or key.endswith(("-intra", "-inter")):
            raise Flaw(node.line, f"{quote(key)} is of the format that follows MPICH 5.0's, which acoll doesn't read")
    tree = _branches(root)
    named = {str(b.value): b.line for b in _walk(tree) if b.subject == "collective" and b.value != "any"}
    if not named:
        raise Flaw(root.line, "this MPICH selection names no collective")
    for collective, line in named.items():
        if collective in collectives.COLLECTIVES:
            _Selection(importer, collective, tree).add(line)
        elif collective in _BLOCKING:
            importer.skip(collective)
        else:
            importer.note("left out, as one rule serves both kinds of call", "the nonblocking collectives")
    return importer.table()


def _branches(node: Node) -> list[_Branch]:
    branches = [_branch(re.sub(r"\s", "", key), child) for key, child in node.members().items()]
    # A tool that reorders keys would otherwise change the table's meaning unnoticed.
    for branch in branches[:-1]:
        if branch.value == "any":
            raise Flaw(branch.line, f"'{branch.subject}=any' hides the tests after it; it must come last")
    return branches


def _branch(key: str, node: Node) -> _Branch:
    match = re.fullmatch(r"(\w+)(<=|<|=)(\w+)", key, re.ASCII)
    if not match:
        raise Flaw(node.line, f"{quote(key)} is not a test like 'comm_size<8' or 'algorithm=...'")
    subject, relation, word = match.groups()
    known(subject, (*_LEAVES, "collective", *_QUANTITIES, *_ANSWERS), "test", node.line)
    if subject in _LEAVES and relation == "=":
        parameters = [_Branch("parameter", name, [], node.line) for name in node.members()]
        return _Branch("algorithm", word, parameters, node.line)
    value: str | int = word
    if subject in _QUANTITIES and relation != "=" and re.fullmatch("[0-9]{1,18}", word):
        value = int(word) - (relation == "<")
    elif key != f"{subject}=any":
        words = _COLLECTIVES if subject == "collective" else _ANSWERS.get(subject, ())
        valid = [*_SPECIAL_TESTS, *(f"{subject}={answer}" for answer in (*words, "any"))]
        if key not in valid:
            hint = f"{subject}<=N" if subject in _QUANTITIES and word[0].isdigit() else nearest(key, valid)
            raise Flaw(node.line, f"unknown test {quote(key)}; the nearest valid one is {hint!r}")
    return _Branch(subject, value, _branches(node), node.line)


def _walk(tree: list[_Branch]) -> Iterator[_Branch]:
    for branch in tree:
        yield branch
        yield from _walk(branch.children)


class _Selection:
    """The tree as one collective sees it."""

    def __init__(self, importer: Importer, collective: str, tree: list[_Branch]) -> None:
        self._importer = importer
        self._collective = collective
        self._tree = self._pruned(tree)

    def add(self, line: int) -> None:
        branches = list(_walk(self._tree))
        edges: set[int] = set()
        for subject, value in {(branch.subject, branch.value) for branch in branches}:
            if value == "pow2":
                edges |= _POWERS_OF_TWO
            if subject in ("comm_size", "comm_avg_ppn") and isinstance(value, int):
                edges.add(value + 1)
            elif subject in ("total_msg_size", "count") and isinstance(value, int):
                edges |= FINE_EDGES
        self._importer.add(self._collective, self._choose, edges, len(branches), line)

    def _pruned(self, tree: list[_Branch]) -> list[_Branch]:
        """The tree without the tests whose outcome is the same for every call."""
        kept: list[_Branch] = []
        for branch in tree:
            if branch.subject == "algorithm":
                return [*kept, branch]
            if branch.value != "any" and branch.subject in _QUANTITIES:
                kept.append(branch._replace(children=self._pruned(branch.children)))
            elif branch.value in ("any", self._answer(branch.subject)):
                return kept + self._pruned(branch.children)
        return kept

    def _answer(self, subject: str) -> str:
        if subject not in _ANSWERS:
            return self._collective
        self._importer.note("a rule can't test these, so they are assumed", f"{subject}={_ANSWERS[subject][0]}")
        return _ANSWERS[subject][0]

    def _choose(self, ranks: int, nodes: str) -> list[Span]:
        return list(self._spans(self._tree, MAX_BYTES, ranks, nodes))

    def _spans(self, tree: list[_Branch], high: int, ranks: int, nodes: str) -> Iterator[Span]:
        """Every test on size is an upper bound, so spans all start at 0 and their order does the rest."""
        for branch in tree:
            if branch.subject == "algorithm":
                yield Span(0, high, self._translate(branch))
                return
            largest = self._largest_passing(branch, ranks, nodes)
            if largest >= 0:
                yield from self._spans(branch.children, min(high, largest), ranks, nodes)
            if largest >= high:
                return
        # MPICH doesn't go back to an outer test when none of these passes.
        yield Span(0, high, None)

    def _largest_passing(self, branch: _Branch, ranks: int, nodes: str) -> int:
        """The largest of acoll's sizes that passes the test, or -1."""
        if branch.subject in ("comm_size", "comm_avg_ppn"):
            return MAX_BYTES if self._communicator_passes(branch, ranks, nodes) else -1
        limit = branch.value if isinstance(branch.value, int) else (1 << ranks.bit_length() - 1) - 1
        row = collectives.BY_NAME[self._collective]
        blocks = row.blocks_in_size(ranks)
        if branch.subject == "total_msg_size":
            return limit * blocks // ranks
        if branch.subject == "count":
            self._importer.note("a rule can't test these, so they are assumed", f"{_ELEMENT_BYTES}-byte elements")
            limit = (limit + 1) * _ELEMENT_BYTES - 1
            # Where each rank has a count of its own, MPICH tests their sum.
            if row.input.uneven or row.output.uneven:
                return limit * blocks // ranks
        return limit * blocks

    def _communicator_passes(self, branch: _Branch, ranks: int, nodes: str) -> bool:
        if branch.subject == "comm_avg_ppn" and nodes == "many":
            self._importer.note("a rule can't test these, so they are assumed", "more ranks per node than any limit")
            return False
        if isinstance(branch.value, int):
            return ranks <= branch.value
        return ranks.bit_count() == 1 if branch.value == "pow2" else nodes == "one"

    def _translate(self, leaf: _Branch) -> str:
        name = str(leaf.value).removeprefix(f"mpir_{self._collective}_").removeprefix("intra_")
        same, similar = (names.get(self._collective, {}).get(name) for names in (_SAME, _SIMILAR))
        if leaf.children and (same or similar):
            self._importer.note(f"{self._collective}: parameters left out", name)
        return self._importer.counterpart(self._collective, name, same, similar)
