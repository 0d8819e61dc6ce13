"""Show a tuning table, or convert it between acoll's and other libraries' formats."""

import argparse
import sys

from acollpy import tuning
from acollpy.base.text import write_atomically
from acollpy.model import collectives
from acollpy.tuning import display, openmpi_classic, openmpi_json
from acollpy.tuning.table import NODES

_LONG_LISTING = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="table_action", required=True, metavar="{show,convert}")
    show = actions.add_parser("show", help="print a table's rules")
    show.add_argument("file", nargs="?", metavar="FILE", help="a table in any format (default: the built-in one)")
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
    table = tuning.builtin() if options.file is None else tuning.load(options.file, options.everywhere)
    rules = [
        rule
        for rule in table.rules
        if options.collective in (None, rule.collective) and (options.ranks is None or rule.covers_ranks(options.ranks))
    ]
    lines = [f"table: {table.source}", *(f"measured: {display.describe_run(run)}" for run in table.measured), ""]
    notes = list(table.notes)
    if len(rules) > _LONG_LISTING and options.ranks is None:
        notes.append("--ranks N and --collective NAME shorten this listing")
    return "\n".join(lines + display.describe_rules(rules)) + "\n", notes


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
