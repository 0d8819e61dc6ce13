"""The built-in table: builtin.json, and default rules for the collectives and kinds of memory that it leaves out."""

import json
import os
from collections.abc import Iterator
from functools import cache

from acollpy import catalog
from acollpy.model.collectives import TABLE, Collective
from acollpy.tuning.table import Rule, Table

# Up to here a second copy costs less than lending a buffer.
_SHORT = 16 << 10
# Where each block goes to one rank, bundling saves messages and no bytes. Beyond this, the bytes are most of the cost.
_BUNDLED = 4 << 10


@cache
def builtin() -> Table:
    """Every job reads it, so the checks that other tables get are left to a test."""
    with open(os.path.join(os.path.dirname(__file__), "builtin.json"), "rb") as file:
        rules = [Rule(**rule) for rule in json.load(file)["rules"]]
    mentioned = {(rule.collective, rule.memory) for rule in rules}
    rules += [rule for row in TABLE for rule in _defaults(row) if (row.name, rule.memory) not in mentioned]
    return Table(tuple(rules), "built-in")


def _defaults(row: Collective) -> Iterator[Rule]:
    if row.name in catalog.DIRECT:
        if row.sized:
            yield Rule(row.name, "shm", max_bytes=_SHORT, nodes="one", memory="host")
        yield Rule(row.name, "direct", nodes="one", memory="host")
    else:
        yield Rule(row.name, "shm", nodes="one", memory="host")
    if row.name in catalog.NODE_AWARE:
        yield Rule(
            row.name, "node_aware", max_bytes=_BUNDLED if row.name in ("gather", "scatter") else None, memory="host"
        )
    yield Rule(row.name, "mpi", memory="host")
    if row.reduces:
        yield Rule(row.name, "ordered", memory="host")
    yield Rule(row.name, "staged", memory="cuda")
