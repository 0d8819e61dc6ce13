"""Show a tuning table, or convert it between acoll's and other libraries' formats."""

import argparse
import os
import sys
from collections.abc import Iterator

from acollpy import tuning
from acollpy.base import machine
from acollpy.base.text import write_atomically
from acollpy.model import collectives
from acollpy.runtime import settings
from acollpy.tuning import Rule, Table, display, openmpi_classic, openmpi_json
from acollpy.tuning.table import NODES

_LONG_LISTING = 150


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="table_action", required=True, metavar="{show,convert}")
    show = actions.add_parser("show", help="print a table's rules")
    show.add_argument("file", nargs="?", metavar="FILE", help="a table in any format (default: all that are in force)")
    show.add_argument(
        "--collective", type=str.lower, choices=collectives.COLLECTIVES, metavar="NAME", help="only this one"
    )
    show.add_argument("--ranks", type=int, metavar="N", help="only the rules for this many ranks")
    convert = actions.add_parser("convert", help="write a table in another format")
    convert.add_argument("file", metavar="FILE", help="acoll's, Open MPI's or MPICH's table")
    convert.add_argument("--to", choices=("acoll", "openmpi", "openmpi-json"), default="acoll", help="default: acoll")
    convert.add_argument("--nodes", choices=NODES, help="for Open MPI, write only the rules for this case")
    for action in (show, convert):
        action.add_argument("--everywhere", action="store_true", help="apply imported rules on a single node too")
        action.add_argument("-o", "--output", metavar="F", help="the file to write (default: standard output)")


def run(options: argparse.Namespace) -> int:
    text, notes = _show(options) if options.table_action == "show" else _convert(options)
    if options.output in (None, "-"):
        print(text, end="", flush=True)
    else:
        write_atomically(options.output, text)
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
    return 0


def _show(options: argparse.Namespace) -> tuple[str, list[str]]:
    if options.ranks is not None and options.ranks < 1:
        raise ValueError(f"--ranks must be at least 1, not {options.ranks}")
    tables = _in_force() if options.file is None else [("", tuning.load(options.file, options.everywhere))]
    parts, notes = [], list[str]()
    for origin, table in tables:
        rules = [
            rule
            for rule in table.rules
            if options.collective in (None, rule.collective)
            if options.ranks is None or rule.covers_ranks(options.ranks)
        ]
        head = [f"table: {table.source}{origin}", *(f"measured: {display.describe_run(run)}" for run in table.measured)]
        parts.append("\n".join([*head, "", *display.describe_rules(rules), ""]))
        notes += table.notes
    if sum(part.count("\n") for part in parts) > _LONG_LISTING and options.ranks is None:
        notes.append("--ranks N and --collective NAME shorten this listing")
    return "\n".join(parts), notes


def _in_force() -> Iterator[tuple[str, Table]]:
    """In order of precedence, each with words for where it comes from."""
    chosen = settings.read()
    if chosen.algorithms:
        yield "", Table(tuple(Rule(*pair) for pair in chosen.algorithms), "ACOLL_ALGORITHM")
    if chosen.tuning:
        yield ", named by ACOLL_TUNING", tuning.load(chosen.tuning)
    if os.path.isdir(tuning.saved_folder()):
        cpu, mpi = machine.cpu_name(), machine.mpi_name()
        if saved := tuning.saved(cpu, mpi):
            yield f", saved by acoll tune for {cpu} and {mpi}", saved
    yield "", tuning.builtin()


def _convert(options: argparse.Namespace) -> tuple[str, list[str]]:
    if options.to == "acoll":
        if options.nodes:
            raise ValueError("--nodes is for --to openmpi and --to openmpi-json; acoll's format holds both cases")
        table = tuning.load(options.file, options.everywhere)
        return tuning.to_json(table), list(table.notes)
    # Only acoll has reason to keep another library's rules off single nodes.
    table = tuning.load(options.file, everywhere=True)
    write = openmpi_classic.write if options.to == "openmpi" else openmpi_json.write
    text, notes = write(table, options.nodes)
    return text, [*table.notes, *notes]
