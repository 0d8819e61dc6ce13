"""OSU's method: each rank's mean over single calls, then the mean, least and greatest over the ranks."""

from dataclasses import replace

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

import acoll
from acollpy.bench.judge import LIBRARY
from acollpy.bench.results import Measurement
from acollpy.bench.timing import AUTOMATIC, Contender

_TURNS = 10


def measure(
    contenders: list[Contender], common: Measurement, iterations: int, warmups: int, validate: bool
) -> list[Measurement]:
    """Collective. The contenders take turns, so that a disturbance of the machine falls on all of them."""
    right = [contender.is_right() if validate else None for contender in contenders]
    for contender in contenders:
        contender.seconds(warmups, common.rewrite)
    turns = min(_TURNS, iterations) if len(contenders) > 1 else 1
    # The first call of a turn finds the caches as another contender left them, so it isn't counted.
    settling = int(turns > 1)
    times: list[list[NDArray[np.float64]]] = [[] for _ in contenders]
    for turn in range(turns):
        calls = len(range(turn, iterations, turns))
        for step in range(len(contenders)):
            place = (turn + step) % len(contenders)
            times[place].append(contenders[place].seconds(settling + calls, common.rewrite)[settling:])
    return [
        _summary(contender, replace(common, valid=before and contender.is_right()), np.concatenate(parts) * 1e6)
        for contender, before, parts in zip(contenders, right, times, strict=True)
    ]


def _summary(contender: Contender, common: Measurement, microseconds: NDArray[np.float64]) -> Measurement:
    comm = contender.workload.comm
    means = comm.allgather(float(microseconds.mean()))
    comm.Allreduce(MPI.IN_PLACE, microseconds)
    p50, p90, p99 = (round(float(time), 4) for time in np.percentile(microseconds / comm.size, (50, 90, 99)))
    return replace(
        common,
        program=LIBRARY if contender.name == LIBRARY else "acoll",
        algorithm=_algorithm(contender),
        forced=contender.name not in (LIBRARY, AUTOMATIC),
        shared=contender.workload.buffers.shared,
        iterations=len(microseconds),
        avg_us=round(sum(means) / comm.size, 4),
        min_us=round(min(means), 4),
        max_us=round(max(means), 4),
        p50_us=p50,
        p90_us=p90,
        p99_us=p99,
    )


def _algorithm(contender: Contender) -> str:
    if contender.name != AUTOMATIC:
        return "" if contender.name == LIBRARY else contender.name
    work = contender.workload
    return acoll.explain(work.comm, work.collective, work.size, work.dtype, work.buffers.memory).algorithm
