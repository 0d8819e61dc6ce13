"""Plots and tabulates the time to 90% for each way: mpiexec -n 9 python examples/elastic/experiments.py"""

import argparse
import itertools
import math
import os
import pickle
import statistics
import sys
import time
from pathlib import Path
from typing import NamedTuple

os.environ.setdefault("OMP_NUM_THREADS", "1")
sys.path.append(str(Path(__file__).resolve().parents[2]))

from mpi4py import MPI

from examples.elastic.job import Record
from examples.elastic.options import parse
from examples.elastic.train import ending_job_on_error, train

TARGET = 0.9
WAYS = {"sync": "sync", "ps": "ps", "ps, no staleness rule": "ps --no-staleness-rule", "swamp": "swamp"}
PACES = {"full speed": "", "2 ms sleep a step": "--step-ms 2"}
TEAMS = {"equal workers": "", "one slow worker": "--slow-ms 10"}


class Run(NamedTuple):
    seed: int
    pace: str
    team: str
    way: str
    workers: int


def measure(run: Run, extra: list[str]) -> Record | None:
    """Trains on the first ranks, while the rest sleep."""
    world = MPI.COMM_WORLD
    flags = f"{WAYS[run.way]} {PACES[run.pace]} {TEAMS[run.team]} --seed {run.seed} --target {TARGET}"
    epochs = 2 * run.workers + 1  # About as many steps for each worker, however many there are.
    options = parse([*flags.split(), "--epochs", str(epochs), "--task-timeout", "60", *extra])
    needed = world.rank < run.workers + (options.way != "sync")
    comm = MPI.Intracomm(world.Split(needed))
    record = train(comm, options) if needed else None
    comm.Free()
    everybody = world.Ibarrier()
    while not everybody.Test():
        time.sleep(0.02)
    return record


def present(records: dict[Run, Record], counts: list[int], folder: Path) -> None:
    from examples.elastic import plots

    times: dict[tuple[str, str], plots.Times] = {}
    for run, record in records.items():
        ways = times.setdefault((run.pace, run.team), {})
        ways.setdefault(run.way, {}).setdefault(run.workers, []).append(record.seconds_to_target or math.inf)
    panels = [{f"{pace}, {team}": times[pace, team] for team in TEAMS} for pace in PACES]
    plots.times_to_target(panels, TARGET, folder / "time-to-target.png")

    _, paced = PACES
    shown = min(4, counts[-1])
    curves = [{f"{way}\n{team}": records[Run(0, paced, team, way, shown)] for way in WAYS} for team in TEAMS]
    plots.losses(curves, folder / "loss.png")

    print(f"Median seconds to {TARGET:.0%}, and test accuracy at the end, by workers")
    for (pace, team), ways in times.items():
        for way, by_workers in ways.items():
            cells = []
            for workers, seconds in by_workers.items():
                ends = [r.test_accuracy for run, r in records.items() if run[1:] == (pace, team, way, workers)]
                cells.append(f"{workers}: {statistics.median(seconds):4.2f} {statistics.median(ends):.1%}")
            print(f"{pace:19}{team:17}{way:23}" + "   ".join(cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to every run, as in train.py.")
    parser.add_argument("--seeds", type=int, default=2, help="runs for each point")
    parser.add_argument("--output", type=Path, default=Path("results/elastic"), help="folder for the plots")
    parser.add_argument("--resume", action="store_true", help="keep the runs that the folder already has")
    options, extra = parser.parse_known_args()
    world = MPI.COMM_WORLD
    if world.size < 3 or options.seeds < 1:
        parser.error("this needs 3 ranks or more, and a seed")
    counts = [2**power for power in range((world.size - 1).bit_length())]
    runs = itertools.starmap(Run, itertools.product(range(options.seeds), PACES, TEAMS, WAYS, counts))

    with ending_job_on_error():
        saved, records = options.output / "runs.pickle", {}
        if world.rank == 0:
            options.output.mkdir(parents=True, exist_ok=True)
            if options.resume and saved.exists():
                records = pickle.loads(saved.read_bytes())
        kept = world.bcast(set(records))
        for run in runs:
            alone_and_slow = run.workers == 1 and TEAMS[run.team]
            if run not in kept and not alone_and_slow and (record := measure(run, extra)):
                records[run] = record
                saved.with_suffix(".part").write_bytes(pickle.dumps(records))
                saved.with_suffix(".part").replace(saved)
        if world.rank == 0:
            present(records, counts, options.output)


if __name__ == "__main__":
    main()
