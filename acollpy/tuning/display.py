"""A table laid out for people to read."""

import json
from collections.abc import Iterable, Sequence
from itertools import groupby

from acollpy.base.text import format_size
from acollpy.model.collectives import COLLECTIVES
from acollpy.tuning.table import Rule


def describe_rules(rules: Iterable[Rule]) -> list[str]:
    """A line per rule, by collective and otherwise in order. Conditions that repeat the line above are blank."""
    ordered = sorted(rules, key=lambda rule: COLLECTIVES.index(rule.collective))
    rows = [("collective", "ranks", "nodes", "memory", "size", "algorithm")]
    for conditions, run in groupby(ordered, _conditions):
        for index, rule in enumerate(run):
            rows.append((*(("", "", "", "") if index else conditions), _sizes(rule), rule.algorithm))
    return _aligned(rows) if ordered else ["no rules"]


def describe_run(measured: dict[str, object]) -> str:
    # JSON's escapes keep a file's control characters away from the terminal.
    return ", ".join(f"{json.dumps(key)[1:-1]} {json.dumps(value)}" for key, value in measured.items())


def _conditions(rule: Rule) -> tuple[str, str, str, str]:
    if rule.max_ranks is None:
        ranks = "any" if rule.min_ranks == 1 else f"{rule.min_ranks}+"
    else:
        ranks = str(rule.min_ranks) if rule.min_ranks == rule.max_ranks else f"{rule.min_ranks}-{rule.max_ranks}"
    return rule.collective, ranks, rule.nodes or "any", rule.memory or "any"


def _sizes(rule: Rule) -> str:
    """Each bound as whichever of its two forms is rounder: "over 4 KiB" for "from 4097 B"."""
    low, high = rule.min_bytes, rule.max_bytes
    if low == high:
        return format_size(low)
    parts = []
    if low:
        parts.append(f"over {format_size(low - 1)}" if low % 8 == 1 else f"from {format_size(low)}")
    if high is not None:
        parts.append(f"under {format_size(high + 1)}" if high % 8 == 7 else f"up to {format_size(high)}")
    return ", ".join(parts) or "any"


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
