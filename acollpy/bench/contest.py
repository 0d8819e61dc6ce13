"""Race contenders in short interleaved rounds. Every rank gets the same times, so all decide alike."""

import random
import time

import numpy as np
from mpi4py import MPI

from acollpy.bench.judge import LIBRARY, Outcome
from acollpy.bench.timing import Contender

_FEWEST_ROUNDS, _PLANNED_ROUNDS, _MOST_ROUNDS = 3, 7, 15
# With three calls, the median leaves out one that was interrupted.
_FEWEST_CALLS, _MOST_CALLS = 3, 200
# After this many rounds, a contender that takes this many times as long as the best is out.
_HOPELESS = {1: 5.0, 3: 1.6, 5: 1.25}


def hold(contenders: list[Contender], seconds: float) -> Outcome:
    """Collective. Takes about `seconds`, or less once a single algorithm is left."""
    comm = contenders[0].workload.comm
    start = time.perf_counter()
    turn = seconds / (len(contenders) * _PLANNED_ROUNDS)
    calls = {contender.name: _calls_within(turn, contender) for contender in contenders}
    outcome = Outcome({contender.name: [] for contender in contenders})
    running = list(contenders)
    # A new order in each round, the same on all ranks, gives nobody a fixed predecessor.
    shuffler = random.Random(0)
    for rounds in range(1, _MOST_ROUNDS + 1):
        shuffler.shuffle(running)
        for contender in running:
            outcome.times[contender.name].append(_typical_seconds(contender, calls[contender.name]))
        if rounds in _HOPELESS:
            best = outcome.best()
            running = [
                contender
                for contender in running
                if contender.name == LIBRARY or outcome.ratio(contender.name, best) < _HOPELESS[rounds]
            ]
        decided = sum(contender.name != LIBRARY for contender in running) == 1
        if rounds >= _FEWEST_ROUNDS and (decided or comm.bcast(time.perf_counter() - start > seconds)):
            break
    return outcome


def _calls_within(seconds: float, contender: Contender) -> int:
    # The first call may have to touch or map the buffers.
    contender.seconds(1, rewrite=True)
    start = time.perf_counter()
    contender.seconds(1, rewrite=True)
    each = time.perf_counter() - start
    return int(contender.workload.comm.bcast(min(max(int(seconds / each), _FEWEST_CALLS), _MOST_CALLS)))


def _typical_seconds(contender: Contender, calls: int) -> float:
    """The median call, each call being as slow as its slowest rank."""
    # The first call finds the caches as another contender left them.
    times = contender.seconds(1 + calls, rewrite=True)[1:]
    contender.workload.comm.Allreduce(MPI.IN_PLACE, times, MPI.MAX)
    # A clock too coarse to see the call must not give a time of 0 to divide by.
    return max(float(np.median(times)), 1e-9)
