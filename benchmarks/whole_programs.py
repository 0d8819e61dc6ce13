"""Time unchanged programs under `python` and under `acoll run`: python benchmarks/whole_programs.py programs

Separate jobs differ by up to twice on a busy host, so three jobs stay alive and take short turns: one under acoll,
and two plain ones, of which the second is a control. A speed-up is the median over the turns of the first plain job's
time over the other's, each on its slowest rank. The results of the first steps are compared.
"""

import argparse
import importlib
import itertools
import json
import shlex
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

TURN_SECONDS = 0.03
SHORTEST_JOB = "import numpy as np; from mpi4py import MPI; MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, np.ones(1))"


def follow_orders(module: str, address: str) -> None:
    """On a rank. It sleeps on the socket while another job has the cores."""
    import numpy as np
    from mpi4py import MPI

    workloads = importlib.import_module(f"workloads.{module}").WORKLOADS
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(address)
        channel = line.makefile("rw")
        print(json.dumps([MPI.COMM_WORLD.size, list(workloads)]), file=channel, flush=True)
        for order in map(json.loads, channel):
            if isinstance(order, str):
                step = workloads[order]()
                answer = float(np.abs(step()).sum())
            else:
                MPI.COMM_WORLD.Barrier()
                answer = timeit.timeit(step, "import gc; gc.enable()", number=order) / order
            print(json.dumps(answer), file=channel, flush=True)


class Job:
    def __init__(self, command: list[str], module: str, address: str) -> None:
        with socket.create_server(address, family=socket.AF_UNIX) as server:
            server.settimeout(120)
            self._process = subprocess.Popen(
                [*command, __file__, module, "--rank-of", address], stdin=subprocess.DEVNULL
            )
            self._ranks: list[Any] = []
            size = 1
            while len(self._ranks) < size:
                with server.accept()[0] as line:
                    line.settimeout(600)
                    self._ranks.append(line.makefile("rw"))
                size, self.names = json.loads(self._ranks[-1].readline())

    def order(self, what: str | int) -> list[float]:
        for rank in self._ranks:
            print(json.dumps(what), file=rank, flush=True)
        return sorted(json.loads(rank.readline()) for rank in self._ranks)

    def end(self) -> None:
        for rank in self._ranks:
            rank.close()
        self._process.wait(60)


def in_turns(timers: list[Any], turns: int) -> list[list[float]]:
    """Each timer's seconds in each turn. The order changes from turn to turn."""
    seconds: list[list[float]] = [[] for _ in timers]
    for order in itertools.islice(itertools.cycle(itertools.permutations(range(len(timers)))), turns):
        for k in order:
            seconds[k].append(timers[k]())
    return seconds


def show(name: str, seconds: list[list[float]]) -> float:
    plain, control, ours = seconds
    gain, noise = (statistics.median(a / b for a, b in zip(plain, other, strict=True)) for other in (ours, control))
    times = " | ".join(f"{1e6 * statistics.median(side):,.1f}" for side in (plain, ours))
    print(f"| {name} | {times} | **{gain:.2f}** | {noise:.2f} |", flush=True)
    return gain


def race(jobs: list[Job], name: str, turns: int) -> float:
    plain, _, ours = (job.order(name) for job in jobs)
    if any(abs(a - b) > 1e-4 * abs(a) for a, b in zip(plain, ours, strict=True)):
        sys.exit(f"{name}: the results differ: {plain} under python, {ours} under acoll run")
    steps = max(1, int(TURN_SECONDS / max(job.order(5)[-1] for job in jobs)))
    return show(name, in_turns([lambda job=job: job.order(steps)[-1] for job in jobs], turns))


def start_to_end(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run([*command, "-c", SHORTEST_JOB], check=True, cwd=Path(__file__).parent, timeout=120)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "module", choices=sorted(path.stem for path in Path(__file__).parent.glob("workloads/[a-z]*.py"))
    )
    parser.add_argument("--only", default="", help="the workloads with this in their name")
    parser.add_argument("--launcher", default="mpiexec --bind-to core -n 2")
    parser.add_argument("--flags", default="", help="for acoll run, as in --flags=--shared-arrays")
    parser.add_argument("--turns", type=int, default=24)
    parser.add_argument("--start-up", action="store_true", help="also time a job of one Allreduce from start to end")
    parser.add_argument("--rank-of", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank_of:
        return follow_orders(options.module, options.rank_of)
    plain = [*shlex.split(options.launcher), sys.executable]
    commands = [plain, plain, [*plain, "-m", "acoll", "run", *shlex.split(options.flags)]]
    print("| one step of | python, µs | acoll run, µs | speed-up | control |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        jobs = [Job(command, options.module, f"{folder}/{k}") for k, command in enumerate(commands)]
        gains = [race(jobs, name, options.turns) for name in jobs[0].names if options.only in name]
        for job in jobs:
            job.end()
    if gains:
        print(f"| geometric mean | | | **{statistics.geometric_mean(gains):.2f}** | |")
    if options.start_up:
        timers = [lambda command=command: start_to_end(command) for command in commands]
        show("a job of one `Allreduce`, start to end", in_turns(timers, options.turns // 2))


if __name__ == "__main__":
    main()
