"""Rules, and tables of them."""

from typing import Any, NamedTuple

NODES = ("one", "many")
# The look-up in C holds sizes in 64 bits, and MPI counts ranks in an int.
MAX_BYTES = 2**63 - 1
MAX_RANKS = 2**31 - 1


class Rule(NamedTuple):
    """An algorithm for some calls. Bounds are inclusive, and None leaves a condition open."""

    collective: str
    algorithm: str
    min_bytes: int = 0
    max_bytes: int | None = None
    min_ranks: int = 1
    max_ranks: int | None = None
    nodes: str | None = None
    memory: str | None = None

    def applies(self, collective: str, ranks: int, nodes: int) -> bool:
        return self.collective == collective and self.covers_ranks(ranks) and self.nodes in (None, NODES[nodes > 1])

    def covers_ranks(self, ranks: int) -> bool:
        return self.min_ranks <= ranks and (self.max_ranks is None or ranks <= self.max_ranks)

    def covers_bytes(self, nbytes: int) -> bool:
        return self.min_bytes <= nbytes and (self.max_bytes is None or nbytes <= self.max_bytes)


class Table(NamedTuple):
    """Rules in order of precedence.

    `measured` describes the runs that the rules come from. `notes` says what had no counterpart, if the table
    comes from another library's format.
    """

    rules: tuple[Rule, ...]
    source: str
    measured: tuple[dict[str, Any], ...] = ()
    notes: tuple[str, ...] = ()

    def __hash__(self) -> int:
        return hash((self.rules, self.source))

    def applicable(self, collective: str, ranks: int, nodes: int, memory: str) -> list[Rule]:
        """The rules, in order, that hold at some size for `ranks` ranks on `nodes` nodes."""
        return [rule for rule in self.rules if rule.applies(collective, ranks, nodes) and rule.memory in (None, memory)]
