"""Sum up the turns in which a benchmark ran with and without acoll."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from statistics import geometric_mean

from acollpy.bench.results import WITH_ACOLL, Measurement

# These lines come before the runs, so that a saved log tells them apart.
HEADINGS = {False: "Without acoll.", True: "Under acoll run."}


def turns(count: int) -> Iterator[bool]:
    """Whether each run is under acoll. Who goes first alternates, so that a drift of the machine favours neither."""
    for turn in range(count):
        yield from (False, True) if turn % 2 == 0 else (True, False)


def typical(rows: Iterable[Measurement]) -> list[Measurement]:
    """For each program and size, the row of the median run. One wrong result makes it invalid."""
    runs: dict[tuple[str, str, int], list[Measurement]] = defaultdict(list)
    for row in rows:
        runs[row.program, row.datatype, row.bytes].append(row)
    found = []
    for _, same in sorted(runs.items()):
        middle = sorted(same, key=lambda row: row.avg_us)[(len(same) - 1) // 2]
        found.append(replace(middle, valid=False) if any(row.valid is False for row in same) else middle)
    return found


def pairs(rows: list[Measurement]) -> list[tuple[Measurement, Measurement]]:
    """The library's row and acoll's, wherever both are right and have a time."""
    timed = {(row.program, row.datatype, row.bytes): row for row in rows if row.avg_us and row.valid is not False}
    return [
        (theirs, ours)
        for (program, datatype, size), theirs in timed.items()
        # An empty message is no work for either, except in a barrier.
        if (size or theirs.collective == "barrier") and (ours := timed.get((program + WITH_ACOLL, datatype, size)))
    ]


def table(rows: list[Measurement]) -> str:
    lines, gains = [f"{'# Size':10}{'Library(us)':>18}{'acoll(us)':>18}{'Speed-up':>18}  Datatype"], []
    for theirs, ours in pairs(rows):
        gains.append(theirs.avg_us / ours.avg_us)
        lines.append(f"{ours.bytes:<10}{theirs.avg_us:18.2f}{ours.avg_us:18.2f}{gains[-1]:18.2f}  {ours.datatype}")
    if gains:
        lines.append(f"# Speed-up: geometric mean {geometric_mean(gains):.2f}, least {min(gains):.2f}.")
    return "\n".join(line.rstrip() for line in lines)
