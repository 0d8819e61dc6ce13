"""What the readers of other libraries' tables share: making rules, and saying what was lost."""

from collections.abc import Callable, Collection
from itertools import islice

from acollpy.tuning.bands import Span, bands, first_match, ranges
from acollpy.tuning.document import Flaw
from acollpy.tuning.table import Rule, Table

# A small file can multiply out into a huge table. Real ones stay far below both limits.
MAX_RULES_PER_COLLECTIVE = 20_000
MAX_WORK_PER_COLLECTIVE = 1_000_000

# From a rank count, and "one" or "many" nodes, to spans in order of precedence.
Chooser = Callable[[int, str], list[Span]]


class Importer:
    """Collects the rules and notes of one table."""

    def __init__(self, source: str, everywhere: bool) -> None:
        self.source = source
        self.everywhere = everywhere
        self._rules: list[Rule] = []
        self._notes: dict[str, dict[str, None]] = {}

    def note(self, topic: str, detail: str) -> None:
        self._notes.setdefault(topic, {})[detail] = None

    def skip(self, collective: str) -> None:
        self.note("left out, as acoll has no such collective", collective)

    def counterpart(self, collective: str, name: str, same: str | None, similar: str | None) -> str:
        """The algorithm that stands in for the other library's `name`."""
        if same:
            return same
        if similar:
            self.note(f"{collective}: replaced by a close relative", f"{name} by {similar}")
            return similar
        self.note(f"{collective}: no counterpart, so left to the MPI library", name)
        return "mpi"

    def add(self, collective: str, choose: Chooser, edges: Collection[int], effort: int, line: int) -> None:
        """Add rules that do as `choose`, which changes only at the counts in `edges` and takes `effort` steps."""
        too_large = Flaw(line, f"the rules for {collective} are too many to convert")
        if len(edges) * effort > MAX_WORK_PER_COLLECTIVE:
            raise too_large

        def rules_for(nodes: str) -> list[Rule]:
            rules = (
                Rule(collective, algorithm, min_bytes, max_bytes, min_ranks, max_ranks)
                for min_ranks, max_ranks, steps in ranges(bands(edges, lambda n: first_match(choose(n, nodes))))
                for min_bytes, max_bytes, algorithm in ranges(steps)
                if algorithm
            )
            taken = list(islice(rules, MAX_RULES_PER_COLLECTIVE))
            if next(rules, None):
                raise too_large
            return taken

        many = rules_for("many")
        one = rules_for("one") if self.everywhere else []
        if one == many:
            self._rules += many
        else:
            self._rules += [rule._replace(nodes="one") for rule in one]
            self._rules += [rule._replace(nodes="many") for rule in many]

    def table(self) -> Table:
        notes = tuple(f"{topic}: {', '.join(details)}" for topic, details in self._notes.items())
        return Table(tuple(self._rules), self.source, notes=notes)
