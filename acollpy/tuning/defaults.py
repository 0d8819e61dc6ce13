"""The built-in rules for the collectives and kinds of memory that builtin.json doesn't mention."""

from collections.abc import Iterable, Iterator

from acollpy import catalog
from acollpy.model.collectives import TABLE, Collective
from acollpy.tuning.table import Rule

# Up to here a second copy costs less than lending a buffer.
_SHORT = 16 << 10


def rules_beside(written: Iterable[Rule]) -> tuple[Rule, ...]:
    mentioned = {(rule.collective, rule.memory) for rule in written}
    return tuple(
        rule
        for row in TABLE
        for rule in _rules(row)
        if (row.name, rule.memory) not in mentioned and rule.algorithm in catalog.names(row.name, rule.memory)
    )


def _rules(row: Collective) -> Iterator[Rule]:
    if "direct" in catalog.names(row.name, "host"):
        if row.sized:
            yield Rule(row.name, "shm", max_bytes=_SHORT, nodes="one", memory="host")
        yield Rule(row.name, "direct", nodes="one", memory="host")
    else:
        yield Rule(row.name, "shm", nodes="one", memory="host")
    yield Rule(row.name, "mpi", memory="host")
    yield Rule(row.name, "ordered", memory="host")
    yield Rule(row.name, "staged", memory="cuda")
