"""Prove an algorithm's schedule for any number of ranks, and print what it costs."""

import argparse
from collections.abc import Iterable

from acollpy import catalog
from acollpy.base.text import format_size, parse_size
from acollpy.model.collectives import BY_NAME, ROOTED
from acollpy.model.topology import Topology
from acollpy.schedule.verifier import Report

# A proof takes time and memory in proportion to the square of the ranks.
_MOST_RANKS = 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("collective", type=str.lower, metavar="COLLECTIVE", help="such as alltoall")
    parser.add_argument(
        "algorithm", nargs="?", metavar="ALGORITHM", help="such as parallel_split:factor=8 (default: every schedule)"
    )
    parser.add_argument("-n", "--ranks", type=int, required=True, metavar="N", help=f"1 to {_MOST_RANKS}")
    parser.add_argument("--ranks-per-node", type=int, metavar="K", help="default: all on one node")
    parser.add_argument("--root", type=int, metavar="R", help="if the collective has one (default: 0)")
    parser.add_argument(
        "--bytes",
        default="1K",
        metavar="B",
        help="the size that `acoll bench` prints: a block, or the vector of a reduction or bcast (default: 1K)",
    )


def run(options: argparse.Namespace) -> int:
    collective = options.collective
    texts = catalog.names(collective) if options.algorithm is None else [options.algorithm]
    chosen = [catalog.parse(collective, text, None) for text in texts]
    topology, root, nbytes = _topology(options), _root(options), parse_size(str(options.bytes))
    specs = [spec for spec in chosen if spec.algorithm.build is not None]
    if not specs:
        verb = "is native code and has" if len(chosen) == 1 else "are native code and have"
        print(f"{collective}: {', '.join(map(str, chosen))} {verb} no schedule to verify.")
        return 0
    rows = [_row(spec, spec.verify(topology, root), topology, nbytes) for spec in specs]
    nodes = len(topology.nodes)
    print(
        f"{collective} of {format_size(nbytes)} on {topology.size} rank{'s' * (topology.size > 1)} in "
        f"{nodes} node{'s' * (nodes > 1)}{f', root {root}' if collective in ROOTED else ''}: verified."
    )
    print("The result is right, with no deadlock and no race. Per rank, counting what it sends:\n")
    _print_table(rows)
    return 0


def _topology(options: argparse.Namespace) -> Topology:
    if not 1 <= options.ranks <= _MOST_RANKS:
        raise ValueError(f"--ranks must be from 1 to {_MOST_RANKS}, not {options.ranks}")
    if options.ranks_per_node is not None and options.ranks_per_node < 1:
        raise ValueError(f"--ranks-per-node must be at least 1, not {options.ranks_per_node}")
    return Topology.regular(options.ranks, options.ranks_per_node)


def _root(options: argparse.Namespace) -> int:
    if options.root is None:
        return 0
    if options.collective not in ROOTED:
        raise ValueError(f"--root is for {', '.join(ROOTED)}; {options.collective} has none")
    if not 0 <= options.root < options.ranks:
        raise ValueError(f"--root must be from 0 to {options.ranks - 1}, not {options.root}")
    return int(options.root)


def _row(spec: catalog.Spec, report: Report, topology: Topology, nbytes: int) -> dict[str, str]:
    collective, ranks = BY_NAME[spec.algorithm.collective], report.ranks
    block = -(-nbytes // (collective.blocks_in_size(topology.size) * report.slices))
    row = {
        "algorithm": str(spec),
        "rounds": _span(rank.rounds for rank in ranks),
        "messages": _span(rank.messages for rank in ranks),
        "bytes": _span(rank.blocks * block for rank in ranks),
    }
    if len(topology.nodes) > 1:
        row["off-node messages"] = _span(rank.remote_messages for rank in ranks)
        row["off-node bytes"] = _span(rank.remote_blocks * block for rank in ranks)
    if collective.reduces:
        row["rank order"] = "yes" if report.ordered else "no"
    return row


def _span(counts: Iterable[int]) -> str:
    ordered = sorted(counts)
    return str(ordered[0]) if ordered[0] == ordered[-1] else f"{ordered[0]}-{ordered[-1]}"


def _print_table(rows: list[dict[str, str]]) -> None:
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for name, *cells in lines:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")
