"""Remeasure a tuning table: at each size, race its choice against every algorithm that can run.

    mpiexec -n 2 python benchmarks/check_table.py [--table table.json] [alltoall ...]

Exits with 1 if a choice is slower than the best by more than the tolerance. alltoallv and alltoallw have one choice
for all sizes, so they are judged by the geometric mean over the sizes.
"""

import argparse
import sys
from pathlib import Path
from statistics import geometric_mean, median
from typing import TYPE_CHECKING

import acoll
from acollpy import catalog
from acollpy.bench import flags, job, rules
from acollpy.bench.judge import Outcome
from acollpy.kinds import COLLECTIVES
from acollpy.text import format_size

if TYPE_CHECKING:
    from mpi4py import MPI

# Where buffers happen to lie favours one algorithm or another, so each size is raced on several allocations.
ALLOCATIONS = 3


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("collectives", nargs="*", type=flags.collective, metavar="collective", help="default: all")
    add("--table", type=Path, help="default: the tables that any program would use")
    add("-m", "--message-size", type=flags.size_range, default=rules.SIZES, metavar="[MIN:]MAX", help="default: 8:4M")
    add("--seconds", type=flags.seconds, default=0.6, help="time for each size (default: 0.6)")
    add("--tolerance", type=float, default=10, help="in percent (default: 10)")
    add("--shared", action="store_true", help="use arrays from acoll.empty")
    flags.add_thread_level(parser)
    return parser.parse_args()


def remeasure(comm: "MPI.Intracomm", collective: str, options: argparse.Namespace) -> dict[int, tuple[str, Outcome]]:
    """The table's choice and a race, by size. The choice is forced too, so that all are called alike."""
    from acollpy.bench import contest, tuner, workload
    from acollpy.bench.buffers import HostBuffers
    from acollpy.bench.timing import Contender
    from acollpy.context import context_of

    datatype = workload.default_datatype(collective)
    names = [str(spec) for spec in catalog.candidates(collective, context_of(comm).topology)]
    races = {}
    for size in workload.sizes(collective, options.message_size, datatype, comm.size, tuner.BUFFER_LIMIT):
        choice = acoll.explain(comm, collective, size, workload.DATATYPES[datatype]).algorithm
        buffers = HostBuffers(options.shared)
        pooled: dict[str, list[float]] = {}
        for work in [workload.Workload(comm, collective, size, datatype, buffers) for _ in range(ALLOCATIONS)]:
            contenders = [Contender(name, work) for name in dict.fromkeys([choice, *names])]
            outcome = contest.hold(list(filter(Contender.can_run, contenders)), options.seconds / ALLOCATIONS, False)
            for name, times in outcome.times.items():
                pooled.setdefault(name, []).extend(times)
        races[size] = (choice, Outcome(pooled))
    return races


def excesses(comm: "MPI.Intracomm", collective: str, races: dict[int, tuple[str, Outcome]]) -> dict[str, float]:
    """By how many percent each choice is behind the best."""
    found = {}
    for size, (choice, outcome) in races.items():
        best = outcome.best()
        label = f"{collective} at {format_size(size)}"
        found[label] = 100 * (outcome.ratio(choice, best) - 1)
        ours, theirs = (f"{name:<24}{median(outcome.times[name]) * 1e6:10.2f} us" for name in (choice, best))
        job.say(comm, f"{label:<34}{ours}   best: {theirs} {found[label]:+7.1f}%")
    if collective not in rules.SIZELESS or len(races) < 2:
        return found
    choice, first = next(iter(races.values()))
    lead = max(geometric_mean(race.ratio(choice, name) for _, race in races.values()) for name in first.times)
    job.say(comm, f"{collective} over all sizes: {100 * (lead - 1):+.1f}% against the best single algorithm")
    return {collective: 100 * (lead - 1)}


def main() -> int:
    options = parse()
    comm = job.world(options.thread_level)
    if options.table:
        acoll.load_table(comm, options.table)
    found: dict[str, float] = {}
    for collective in options.collectives or COLLECTIVES:
        found |= excesses(comm, collective, remeasure(comm, collective, options))
    beyond = [f"{label} ({excess:+.0f}%)" for label, excess in found.items() if excess > options.tolerance]
    job.say(
        comm, f"\n{len(found) - len(beyond)} of {len(found)} choices are within {options.tolerance:g}% of the best."
    )
    if beyond:
        job.say(comm, f"Beyond that: {', '.join(beyond)}")
    # A launcher may end the job as soon as one rank exits with an error, before rank 0 has printed.
    comm.Barrier()
    return int(bool(beyond))


if __name__ == "__main__":
    sys.exit(main())
