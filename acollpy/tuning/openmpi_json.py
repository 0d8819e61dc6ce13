"""Open MPI's JSON rules file, version 3."""

import json

from acollpy.tuning import openmpi
from acollpy.tuning.bands import Span
from acollpy.tuning.document import Flaw, Node, known, quote
from acollpy.tuning.importing import Importer
from acollpy.tuning.openmpi import Group
from acollpy.tuning.table import MAX_BYTES, MAX_RANKS, Table

VERSION = 3
_PARAMETERS = ("faninout", "seg_size", "reqs")
# Open MPI's schema spells two names without the underscores that its reader wants.
_COLLECTIVES = {name: name for name in openmpi.COLLECTIVES} | {
    "reducescatter": "reduce_scatter",
    "reducescatterblock": "reduce_scatter_block",
}


def read(root: Node, source: str, everywhere: bool) -> Table:
    version = root.members().get("rule_file_version")
    if version and (number := version.integer(1, MAX_BYTES)) > VERSION:
        raise Flaw(version.line, f"these Open MPI rules have version {number}, and acoll reads {VERSION}")
    top = root.fields(("collectives",), ("rule_file_version", "module", "$schema"))
    if "module" in top:
        top["module"].choice(["tuned"], "module")
    importer = Importer(source, everywhere)
    seen = set()
    for key, node in top["collectives"].members().items():
        collective = _COLLECTIVES[known(key, _COLLECTIVES, "collective", node.line)]
        if collective in seen:
            raise Flaw(node.line, f"{collective} appears twice")
        seen.add(collective)
        groups = [group for entry in node.entries() if (group := _group(importer, collective, entry))]
        openmpi.import_groups(importer, collective, groups, node.line)
    return importer.table()


def _group(importer: Importer, collective: str, node: Node) -> Group | None:
    given = node.fields(("rules",), ("comm_size_min", "comm_size_max", "comm_rank_distribution"))
    low, high = _bounds(given, "comm_size", MAX_RANKS)
    spans = [_span(importer, collective, entry) for entry in given["rules"].entries()]
    placement = "any"
    if "comm_rank_distribution" in given:
        placement = given["comm_rank_distribution"].choice(("any", "one-per-node", "single-node"), "distribution")
    if placement == "one-per-node":
        importer.note("one-per-node rules left out, as a rule can't test for that", collective)
        return None
    # A size that no rule of the group matches gets the default: later groups don't see it.
    return Group(low, high, [*spans, Span(0, MAX_BYTES, openmpi.DEFAULT)], placement == "single-node")


def _span(importer: Importer, collective: str, node: Node) -> Span:
    given = node.fields(("alg",), ("msg_size_min", "msg_size_max", *_PARAMETERS))
    name = _algorithm(collective, given["alg"])
    usual = {"faninout": openmpi.fan_out(collective, name)}
    if [key for key in _PARAMETERS if key in given and given[key].size(MAX_BYTES) not in (0, usual.get(key))]:
        importer.note("fan-out, segment size and request limit left out", collective)
    return Span(*_bounds(given, "msg_size", MAX_BYTES), name)


def _algorithm(collective: str, node: Node) -> str:
    if not isinstance(node.value, str) or node.value.strip().isdigit():
        return openmpi.algorithm_name(collective, node.integer(0, 255))
    name = node.value.strip().lower()
    name = openmpi.ALIASES.get((collective, name), name)
    # Only where a name can select one of acoll's algorithms does a misspelling change the outcome.
    if openmpi.has_counterparts(collective):
        return known(name, openmpi.algorithm_names(collective), f"Open MPI algorithm for {collective}", node.line)
    return name if name in openmpi.algorithm_names(collective) else quote(name)


def _bounds(given: dict[str, Node], prefix: str, most: int) -> tuple[int, int]:
    def bound(key: str, default: int) -> int:
        if key not in given:
            return default
        if given[key].is_infinite():
            return most
        return given[key].size(most) if prefix == "msg_size" else given[key].integer(0, most)

    low, high = bound(f"{prefix}_min", 0), bound(f"{prefix}_max", most)
    if low > high:
        raise Flaw(given[f"{prefix}_min"].line, f"{prefix}_min ({low}) is above {prefix}_max ({high})")
    return low, high


def write(table: Table, nodes: str | None = None) -> tuple[str, list[str]]:
    """The file's text, and notes on what is lost. With `nodes`, the rules for that case serve every communicator."""
    general, notes = openmpi.export_groups(table, nodes or "many")
    single, single_notes = openmpi.export_groups(table, nodes or "one")
    default = [Group(1, MAX_RANKS, [Span(0, MAX_BYTES, openmpi.DEFAULT)])]
    collectives = {}
    for collective in general | single:
        groups = general.get(collective, [])
        if single.get(collective, []) != groups:
            groups = [group._replace(single_node=True) for group in single.get(collective, default)] + groups
        collectives[collective] = [_group_json(collective, group) for group in groups]
    top = {"rule_file_version": VERSION, "module": "tuned", "collectives": collectives}
    return json.dumps(top, indent=2) + "\n", list(dict.fromkeys(notes + single_notes))


def _group_json(collective: str, group: Group) -> dict[str, object]:
    return {
        "comm_size_min": group.min_ranks,
        # Open MPI stores an "inf" here as -1, which no communicator matches.
        **({"comm_size_max": group.max_ranks} if group.max_ranks < MAX_RANKS else {}),
        "comm_rank_distribution": "single-node" if group.single_node else "any",
        "rules": [_span_json(collective, span) for span in group.spans],
    }


def _span_json(collective: str, span: Span) -> dict[str, object]:
    fan_out = openmpi.fan_out(collective, span.algorithm)
    return {
        "msg_size_min": span.low,
        **({"msg_size_max": span.high} if span.high < MAX_BYTES else {}),
        "alg": openmpi.algorithm_id(collective, span.algorithm),
        **({"faninout": fan_out} if fan_out else {}),
    }
