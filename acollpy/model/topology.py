"""Which ranks share a node."""

from collections.abc import Hashable, Iterable
from functools import cached_property


def number(labels: Iterable[Hashable]) -> tuple[int, ...]:
    """Replace each label by a number, counting from 0 in order of first appearance."""
    seen: dict[Hashable, int] = {}
    return tuple(seen.setdefault(label, len(seen)) for label in labels)


class Topology:
    """The node of each rank. Nodes are numbered in the order of their lowest ranks, and may be uneven."""

    def __init__(self, node_of: tuple[int, ...]) -> None:
        self.node_of = node_of

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Topology) and self.node_of == other.node_of

    def __hash__(self) -> int:
        return hash(self.node_of)

    def __repr__(self) -> str:
        return f"Topology({self.node_of})"

    @classmethod
    def regular(cls, ranks: int, ranks_per_node: int | None = None) -> "Topology":
        """Runs of `ranks_per_node` adjacent ranks; one node by default."""
        return cls(tuple(rank // (ranks_per_node or ranks) for rank in range(ranks)))

    @property
    def size(self) -> int:
        return len(self.node_of)

    @cached_property
    def nodes(self) -> tuple[tuple[int, ...], ...]:
        """The ranks of each node, ascending."""
        members: list[list[int]] = [[] for _ in range(max(self.node_of) + 1)]
        for rank, node in enumerate(self.node_of):
            members[node].append(rank)
        return tuple(map(tuple, members))
