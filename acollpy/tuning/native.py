"""acoll's own table format."""

import json

from acollpy.catalog import parse
from acollpy.model import collectives
from acollpy.tuning.document import Flaw, Node
from acollpy.tuning.table import MAX_BYTES, MAX_RANKS, NODES, Rule, Table

FORMAT = "acoll-tuning"
VERSION = 1
REQUIRED_KEYS = ("format", "version", "rules")
OPTIONAL_KEYS = ("measured", "$schema")
CONDITIONS = ("nodes", "memory", "min_ranks", "max_ranks", "min_bytes", "max_bytes")


def read(root: Node, source: str) -> Table:
    # The version comes first, since a newer one may well have keys that this one doesn't know.
    version = root.members().get("version")
    if version and (number := version.integer(1, MAX_BYTES)) > VERSION:
        raise Flaw(version.line, f"the table has version {number}, and this acoll reads {VERSION}; upgrade acoll")
    top = root.fields(REQUIRED_KEYS, OPTIONAL_KEYS)
    top["format"].choice([FORMAT], "format")
    if "$schema" in top:
        top["$schema"].string()
    measured = top["measured"].entries() if "measured" in top else []
    for run in measured:
        if not isinstance(run.value, dict):
            raise run.mismatch("an object")
    rules = tuple(_rule(node._replace(name=f"rule {n}")) for n, node in enumerate(top["rules"].entries(), 1))
    return Table(rules, source, tuple(run.plain() for run in measured))


def _rule(node: Node) -> Rule:
    given = node.fields(("collective", "algorithm"), CONDITIONS)
    given = {key: value for key, value in given.items() if not (key.startswith("max_") and value.is_infinite())}
    collective = given["collective"].choice(collectives.COLLECTIVES, "collective")
    memory = given["memory"].choice(collectives.MEMORIES, "memory") if "memory" in given else None
    try:
        algorithm = str(parse(collective, given["algorithm"].string(), memory))
    except ValueError as error:
        raise Flaw(given["algorithm"].line, str(error)) from None
    rule = Rule(
        collective,
        algorithm,
        min_bytes=given["min_bytes"].size(MAX_BYTES) if "min_bytes" in given else 0,
        max_bytes=given["max_bytes"].size(MAX_BYTES) if "max_bytes" in given else None,
        min_ranks=given["min_ranks"].integer(1, MAX_RANKS) if "min_ranks" in given else 1,
        max_ranks=given["max_ranks"].integer(1, MAX_RANKS) if "max_ranks" in given else None,
        nodes=given["nodes"].choice(NODES, "value of 'nodes'") if "nodes" in given else None,
        memory=memory,
    )
    if not rule.covers_bytes(rule.min_bytes):
        raise Flaw(node.line, f"{node.name}: min_bytes ({rule.min_bytes}) is above max_bytes ({rule.max_bytes})")
    if not rule.covers_ranks(rule.min_ranks):
        raise Flaw(node.line, f"{node.name}: min_ranks ({rule.min_ranks}) is above max_ranks ({rule.max_ranks})")
    return rule


def to_json(table: Table) -> str:
    """The table's text, with one rule a line and without conditions that are open."""
    defaults = Rule._field_defaults
    keys = ("collective", *CONDITIONS, "algorithm")
    rules = [{key: value for key in keys if (value := getattr(rule, key)) != defaults.get(key)} for rule in table.rules]
    parts = [f'"format": "{FORMAT}", "version": {VERSION}']
    if table.measured:
        parts.append(_listing("measured", list(table.measured)))
    parts.append(_listing("rules", rules))
    return "{" + ",\n ".join(parts) + "}\n"


def _listing(key: str, entries: list[dict[str, object]]) -> str:
    return f'"{key}": [' + ",".join(f"\n  {json.dumps(entry, allow_nan=False)}" for entry in entries) + "\n ]"
