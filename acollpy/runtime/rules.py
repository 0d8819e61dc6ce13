"""A rank's settings and tables as the one flat text that the engine reads, and that rank 0 sends to the others.

Its first line has the timeout and the time until a warning in µs, the ranks per node, a bit for each one-copy
transport, and the switches `check` and `reproducible`. Then each line is a rule, in order of precedence:

    collective  min_bytes max_bytes  min_ranks max_ranks  nodes  flags  method  fingerprint  algorithm  source

If a setting or a table is faulty, the text is `!`, the kind of error, and its words.
"""

import contextlib
import math
import os
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from acollpy import catalog, tuning
from acollpy.base import machine
from acollpy.model.collectives import COLLECTIVES, MEMORIES
from acollpy.model.enums import ERRORS, METHODS, RULE_FLAGS, TRANSPORTS
from acollpy.model.errors import TableError
from acollpy.runtime import failures, settings
from acollpy.tuning import Rule, Table
from acollpy.tuning.table import MAX_BYTES, MAX_RANKS, NODES

FORCED = "ACOLL_ALGORITHM"
_NODES = (None, *NODES)


class Entry(NamedTuple):
    rule: Rule
    source: str
    flags: frozenset[str]


def read(with_tables: bool = True) -> tuple[bytes, ...]:
    """The text for this process's settings, and the paths of the three files on which it depends."""
    given = saved = ""
    folder = tuning.saved_folder() if with_tables else ""
    try:
        chosen = settings.read()
        if with_tables:
            given = chosen.tuning or ""
            with contextlib.suppress(OSError):  # Learning the library's name may take a process of its own.
                saved = tuning.saved_path(machine.cpu_name(), machine.mpi_name()) if os.listdir(folder) else ""
        text = _compose(chosen, given, saved if os.path.exists(saved) else "")
    except ValueError as error:
        text = f"!{ERRORS.index('table' if isinstance(error, TableError) else 'value')} {error}"
    return tuple(map(os.fsencode, (text, given, saved, folder)))


def load(path: str | os.PathLike[str], origin: str = "") -> Table:
    """Like tuning.load, with nothing but TableError for a file that can't be had."""
    try:
        return tuning.load(path)
    except (TableError, OSError) as error:
        raise TableError(f"{origin}{error}") from None


def _compose(chosen: settings.Settings, given: str, saved: str) -> str:
    times = (min(math.ceil(seconds * 1e6), MAX_BYTES) for seconds in (chosen.timeout or 0, failures.WARN_AFTER))
    mechanisms = sum(1 << TRANSPORTS.index(name) for name in chosen.single_copy)
    numbers = (*times, chosen.ranks_per_node or 0, mechanisms, int(chosen.check), int(chosen.reproducible))
    lines = [" ".join(map(str, numbers))]
    lines += _lines(Table(tuple(Rule(*pair) for pair in chosen.algorithms), FORCED), lines[0], "forced")
    if given:
        lines += _lines(load(given, "ACOLL_TUNING: "), lines[0], "given")
    if saved:
        lines += _lines(load(saved, "the table that acoll tune saved: "), lines[0])
    return "\n".join([*lines, *_lines(tuning.builtin(), lines[0])])


def allows_all_mechanisms(text: str) -> bool:
    """Only then may the engine learn to avoid one."""
    return int(text.split(maxsplit=4)[3]).bit_count() == len(settings.MECHANISMS)


def _lines(table: Table, first_line: str, *marks: str) -> Iterator[str]:
    adapts = allows_all_mechanisms(first_line) and "forced" not in marks
    for rule in table.rules:
        text, method, flags = "".join(rule.algorithm.split()), "schedule", {*marks}
        flags |= {rule.memory} if rule.memory else {*MEMORIES}
        if "host" in flags and text.partition(":")[0].lower() in catalog.NATIVE_METHODS:
            with contextlib.suppress(ValueError):  # The call that meets the rule has the error.
                spec = catalog.parse(rule.collective, text)
                text, method = str(spec), catalog.NATIVE_METHODS[spec.name]
                flags |= {"avoids_cma"} if spec.parameters.get("cma") == "no" else set()
                flags |= {"adapts"} if adapts and not spec.given else set()
        sizes = (rule.min_bytes, MAX_BYTES if rule.max_bytes is None else rule.max_bytes)
        ranks = (rule.min_ranks, MAX_RANKS if rule.max_ranks is None else rule.max_ranks, _NODES.index(rule.nodes))
        how = (sum(1 << RULE_FLAGS.index(flag) for flag in flags), METHODS.index(method), zlib.crc32(os.fsencode(text)))
        source = table.source.replace("\n", " ")
        yield " ".join(map(str, (COLLECTIVES.index(rule.collective), *sizes, *ranks, *how, text, source)))


def entries(text: str) -> Iterator[Entry]:
    for line in text.split("\n")[1:]:
        *numbers, algorithm, source = line.split(" ", 10)
        collective, low, high, fewest, most, nodes, bits, *_ = map(int, numbers)
        flags = frozenset(flag for bit, flag in enumerate(RULE_FLAGS) if bits >> bit & 1)
        yield Entry(Rule(COLLECTIVES[collective], algorithm, low, high, fewest, most, _NODES[nodes]), source, flags)


def with_given(text: str, table: Table) -> str:
    """The text with this table in the place of ACOLL_TUNING's."""
    first, *lines = text.split("\n")
    flags = [entry.flags for entry in entries(text)]
    kept = [line for line, own in zip(lines, flags, strict=True) if "given" not in own]
    forced = sum("forced" in own for own in flags)
    return "\n".join([first, *kept[:forced], *_lines(table, first, "given"), *kept[forced:]])
