"""Measure every algorithm on this machine, and save rules for those that beat the built-in choice."""

import argparse
import os
import sys
from pathlib import Path
from statistics import geometric_mean

from acollpy import catalog
from acollpy.base.machine import cpu_name, mpi_name
from acollpy.bench import flags, job, rules
from acollpy.bench.description import describe_job
from acollpy.bench.timings import BUILT_IN, LIBRARY
from acollpy.model.collectives import COLLECTIVES
from acollpy.tuning import Table, saved_path, store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("collectives", nargs="*", type=flags.collective, metavar="collective", help="default: all")
    add("-o", "--output", type=Path, metavar="FILE", help="add to this table, not to the one saved for this machine")
    add("--budget", type=flags.seconds, default=60, metavar="SECONDS", help="time to spend at most (default: 60)")
    add("--ranks", type=flags.positive, nargs="+", metavar="N", help="default: powers of two, one node, and the job")
    add("-m", "--message-size", type=flags.size_range, default=rules.SIZES, metavar="[MIN:]MAX", help="default: 8:4M")
    add("--shared", action="store_true", help="tune for programs whose arrays come from acoll.empty")
    add("--force", action="store_true", help="go on and save even if the machine is busy")
    flags.add_memory(parser)
    flags.add_thread_level(parser)


def run(options: argparse.Namespace) -> int:
    comm = job.world(options.thread_level)
    from acollpy.bench import tuner
    from acollpy.bench.cuda import buffers_for
    from acollpy.runtime.context import context_of

    if comm.size == 1:
        raise ValueError("tuning needs several ranks, placed as in your jobs: mpiexec -n 4 acoll tune")
    context = context_of(comm)
    counts = sorted(set(options.ranks or rules.rank_counts(context.topology)))
    if not 2 <= counts[0] <= counts[-1] <= comm.size:
        raise ValueError(f"--ranks must be from 2 to this job's {comm.size}")
    buffers = buffers_for(comm, options.accelerator, options.shared)
    everything = [name for name in COLLECTIVES if len(catalog.names(name, buffers.memory)) > 1]
    tasks = tuner.plan(list(dict.fromkeys(options.collectives or everything)), counts, options.message_size)
    if not tasks:
        raise ValueError("no size in -m holds whole elements for every rank and fits the tuner's 64 MiB buffers")
    known = job.on_rank_0(comm, lambda: _destination(options.output))

    job.say(comm, f"Tuning on {', '.join(map(str, counts))} ranks, for up to {options.budget:g} s.")
    if context.crowded:
        job.say(comm, f"Note: {job.CROWDED}.")
    tuning = tuner.Tuner(comm, options.message_size, buffers, known.rules, options.force)
    complaint = tuning.run(tasks, options.budget)
    for line in tuning.wrong:
        job.say(comm, f"Wrong result, so left out: {line}")
    if complaint:
        advice = "Tune on an idle machine, with each rank bound to a core; --force overrides this."
        job.say(comm, f"The machine is too busy, so nothing is saved: {complaint}. {advice}", sys.stderr)
        return job.status(comm, 1)
    if tuning.unfinished:
        job.say(comm, f"Not tuned, for lack of time (see --budget): {'; '.join(tuning.unfinished)}")
    if not comm.bcast(bool(tuning.rules)):
        raise ValueError("nothing was measured often enough, so no table is written: raise --budget")

    measured: dict[str, object] = describe_job(comm) | {
        "ranks": comm.size,
        "nodes": len(context.topology.nodes),
        "arrays": "shared" if options.shared else "private" if buffers.memory == "host" else "cuda",
        "noise": round(tuning.noise, 3),
    }
    for key, baseline in (("speedup_over_built_in", BUILT_IN), ("speedup_over_mpi4py", LIBRARY)):
        measured[key] = {task: round(geometric_mean(gains), 2) for task, gains in tuning.gains[baseline].items()}
    better = [rule for rule in tuning.rules if rule.algorithm != BUILT_IN]
    needless = [rule for rule in tuning.rules if rule.algorithm == BUILT_IN]
    job.on_rank_0(comm, lambda: store.add(known.source, better, measured, needless))
    job.say(comm, f"\n{tuning.gain_table()}\n\nAn algorithm typically differed from itself by {tuning.noise:.1%}.")
    if better:
        job.say(comm, f"Saved {len(better)} rule{'s' * (len(better) > 1)} in {known.source}")
        job.say(comm, _how_to_use(options.output))
    else:
        job.say(comm, f"Nothing clearly beat the built-in table, so {known.source} has no rule for these calls.")
    return job.status(comm, int(bool(tuning.wrong)))


def _destination(output: Path | None) -> Table:
    """The table to add to, checked now so that no measurement is lost to a bad path."""
    path = output or Path(saved_path(cpu_name(), mpi_name()))
    path.parent.mkdir(parents=True, exist_ok=True)
    flags.require_writable(path)
    return store.existing(path)


def _how_to_use(output: Path | None) -> str:
    if output:
        return f"To use it, set ACOLL_TUNING={output.absolute()}"
    if os.environ.get("ACOLL_TUNING"):
        return "Later runs find it by themselves, but the table in ACOLL_TUNING comes first."
    return "Later runs with this CPU and MPI library find it by themselves."
