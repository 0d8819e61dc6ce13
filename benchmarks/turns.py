"""Times candidates in short batches that take turns, so that all meet the same noise."""

import statistics
import timeit
from collections.abc import Sequence
from typing import NamedTuple

from mpi4py import MPI


class Result(NamedTuple):
    """Medians over the turns, on the slowest rank. `ratio` is the first candidate's time over this one's."""

    microseconds: float
    ratio: float


def race(timers: Sequence[timeit.Timer], turns: int = 9, batch_seconds: float = 0.015) -> list[Result]:
    """Collective over COMM_WORLD."""

    def seconds(timer: timeit.Timer, calls: int) -> float:
        MPI.COMM_WORLD.Barrier()
        return float(MPI.COMM_WORLD.allreduce(timer.timeit(calls), MPI.MAX)) / calls

    for timer in timers:
        seconds(timer, 3)
    calls = [max(3, int(batch_seconds / seconds(timer, 10))) for timer in timers]
    rounds = [list(map(seconds, timers, calls)) for _ in range(turns)]
    return [
        Result(1e6 * statistics.median(row[k] for row in rounds), statistics.median(row[0] / row[k] for row in rounds))
        for k in range(len(timers))
    ]
