"""OSU's method: each rank's mean over single calls, then the mean, least and greatest over the ranks."""

from dataclasses import replace

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from acollpy.bench.candidate import AUTOMATIC, Candidate
from acollpy.bench.results import Measurement
from acollpy.bench.timings import LIBRARY

_TURNS = 10


def measure(
    candidates: list[Candidate], common: Measurement, iterations: int, warmups: int, validate: bool
) -> list[Measurement]:
    """Collective. The candidates take turns, so that a disturbance of the machine falls on all of them."""
    right = [candidate.is_right() if validate else None for candidate in candidates]
    for candidate in candidates:
        candidate.seconds(warmups, common.rewrite)
    turns = min(_TURNS, iterations) if len(candidates) > 1 else 1
    # The first call of a turn finds the caches as another candidate left them, so it isn't counted.
    settling = int(turns > 1)
    times: list[list[NDArray[np.float64]]] = [[] for _ in candidates]
    for turn in range(turns):
        calls = len(range(turn, iterations, turns))
        for step in range(len(candidates)):
            place = (turn + step) % len(candidates)
            times[place].append(candidates[place].seconds(settling + calls, common.rewrite)[settling:])
    return [
        _summary(candidate, replace(common, valid=before and candidate.is_right()), np.concatenate(parts) * 1e6)
        for candidate, before, parts in zip(candidates, right, times, strict=True)
    ]


def _summary(candidate: Candidate, common: Measurement, microseconds: NDArray[np.float64]) -> Measurement:
    comm = candidate.workload.comm
    means = comm.allgather(float(microseconds.mean()))
    comm.Allreduce(MPI.IN_PLACE, microseconds)
    p50, p90, p99 = (round(float(time), 4) for time in np.percentile(microseconds / comm.size, (50, 90, 99)))
    return replace(
        common,
        program=LIBRARY if candidate.name == LIBRARY else "acoll",
        algorithm=_algorithm(candidate),
        forced=candidate.name not in (LIBRARY, AUTOMATIC),
        shared=candidate.workload.buffers.shared,
        iterations=len(microseconds),
        avg_us=round(sum(means) / comm.size, 4),
        min_us=round(min(means), 4),
        max_us=round(max(means), 4),
        p50_us=p50,
        p90_us=p90,
        p99_us=p99,
    )


def _algorithm(candidate: Candidate) -> str:
    if candidate.name != AUTOMATIC:
        return "" if candidate.name == LIBRARY else candidate.name
    return candidate.workload.automatic_algorithm()
