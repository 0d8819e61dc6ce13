"""Remeasure a tuning table: at each size, race its choice against every algorithm that can run.

    mpiexec -n 2 python benchmarks/check_table.py [--table table.json] [alltoall ...]

Exits with 1 if a choice is slower than the best by more than the tolerance. Where one choice serves all sizes, as in
alltoallv, the geometric mean over the sizes counts.
"""

import argparse
import math
import sys
from itertools import product
from pathlib import Path
from statistics import geometric_mean, median
from typing import TYPE_CHECKING

import acoll
from acollpy import catalog
from acollpy.base.text import format_size
from acollpy.bench import flags, job, rules
from acollpy.bench.noise import Noise
from acollpy.bench.timings import Timings, pool, surviving
from acollpy.model.collectives import BY_NAME, COLLECTIVES

if TYPE_CHECKING:
    from mpi4py import MPI

# The machine's state and the place of the buffers favour one algorithm or another, so each size is raced in several
# passes, each on new buffers.
PASSES = 5
# By size, the table's choice and the races.
Races = dict[int, tuple[str, list[Timings]]]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("collectives", nargs="*", type=flags.collective, metavar="collective", help="default: all")
    add("--table", type=Path, help="default: the tables that any program would use")
    add("-m", "--message-size", type=flags.size_range, default=rules.SIZES, metavar="[MIN:]MAX", help="default: 8:4M")
    add("--seconds", type=flags.seconds, default=40, help="the time to aim for (default: 40)")
    add("--tolerance", type=float, default=10, help="in percent (default: 10)")
    add("--shared", action="store_true", help="use arrays from acoll.empty")
    flags.add_thread_level(parser)
    return parser.parse_args()


def remeasure(comm: "MPI.Intracomm", options: argparse.Namespace, noise: Noise) -> dict[str, Races]:
    """By collective. The table's choice is forced too, so all are called alike."""
    from acollpy.bench import tuner, workload
    from acollpy.bench.buffers import HostBuffers
    from acollpy.bench.race import MpiRacer
    from acollpy.runtime.context import context_of

    tasks = tuner.plan(options.collectives or COLLECTIVES, [comm.size], options.message_size)
    racers = {task: MpiRacer(comm, task.collective, HostBuffers(options.shared), noise, True) for task in tasks}
    found: dict[str, Races] = {}
    for task in tasks:
        name, dtype = task.collective.name, workload.DATATYPES[workload.default_datatype(task.collective)]
        found[name] = {size: (acoll.explain(comm, name, size, dtype).algorithm, []) for size in task.sizes}
    seconds = options.seconds / PASSES / sum(len(task.sizes) for task in tasks)
    for _, (task, racer) in product(range(PASSES), racers.items()):
        names = [str(spec) for spec in catalog.candidates(task.collective.name, context_of(comm).topology)]
        for size, (choice, races) in found[task.collective.name].items():
            others = surviving(races) if races else names
            racer.allow(seconds, math.inf)
            timings = racer.race(size, [choice, *others], 1)
            if timings is None or racer.wrong:
                raise SystemExit(f"{task}: a wrong result from {', '.join(racer.wrong)}")
            races.append(timings)
    return found


def excesses(comm: "MPI.Intracomm", collective: str, found: Races) -> dict[str, float]:
    """By how many percent each choice is behind the best."""
    excess, by_size = {}, []
    for size, (choice, races) in found.items():
        by_size.append(timings := pool(races))
        best = timings.best()
        label = f"{collective} at {format_size(size)}"
        excess[label] = 100 * (timings.ratio(choice, best) - 1)
        ours, theirs = (
            f"{name:<24}{median(median(race.times[name]) for race in races) * 1e6:10.2f} us" for name in (choice, best)
        )
        job.say(comm, f"{label:<34}{ours}   best: {theirs} {excess[label]:+7.1f}%")
    if BY_NAME[collective].sized or len(by_size) < 2:
        return excess
    lead = max(geometric_mean(timings.ratio(choice, name) for timings in by_size) for name in by_size[0].algorithms)
    job.say(comm, f"{collective} over all sizes: {100 * (lead - 1):+.1f}% against the best single algorithm")
    return {collective: 100 * (lead - 1)}


def main() -> int:
    options = parse()
    comm = job.world(options.thread_level)
    if options.table:
        acoll.load_table(comm, options.table)
    found: dict[str, float] = {}
    noise = Noise()
    for collective, races in remeasure(comm, options, noise).items():
        found |= excesses(comm, collective, races)
    beyond = [f"{label} ({excess:+.0f}%)" for label, excess in found.items() if excess > options.tolerance]
    job.say(
        comm, f"\n{len(found) - len(beyond)} of {len(found)} choices are within {options.tolerance:g}% of the best."
    )
    if beyond:
        job.say(comm, f"Beyond that: {', '.join(beyond)}")
    if complaint := noise.complaint():
        job.say(comm, f"The machine is too busy for that to mean much: {complaint}.")
    return job.status(comm, int(bool(beyond)))


if __name__ == "__main__":
    sys.exit(main())
