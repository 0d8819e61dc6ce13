"""The tuner's races: candidates take short turns, and the slow ones drop out. All ranks get the same times."""

import random
import time
from collections.abc import Sequence

import numpy as np
from mpi4py import MPI

import acoll
from acollpy.bench import workload
from acollpy.bench.buffers import HostBuffers
from acollpy.bench.candidate import Candidate
from acollpy.bench.timings import LIBRARY, Timings
from acollpy.model.collectives import Collective

# The rest of a size's time is for making buffers and for validation.
_RACING_SHARE = 0.75
# These rely on the order of memory between GPUs, where a fault shows only now and then.
_VALIDATIONS = {"packet": 20, "two_shot": 20}
_FEWEST_ROUNDS, _PLANNED_ROUNDS, _MOST_ROUNDS = 3, 7, 15
# With three calls, the median leaves out one that was interrupted.
_FEWEST_CALLS, _MOST_CALLS = 3, 200
# After this many rounds, a candidate that takes this many times as long as the best is out.
_ELIMINATED = {1: 5.0, 3: 1.6, 5: 1.25}


class MpiRacer:
    """Races one collective on one communicator, within a share of the time. Rank 0's clock counts."""

    def __init__(self, comm: MPI.Intracomm, collective: Collective, buffers: HostBuffers) -> None:
        self._comm, self._collective, self._buffers = comm, collective, buffers
        self._datatype = workload.default_datatype(collective)
        self._target = self._deadline = 0.0
        self._validated: set[tuple[str, int]] = set()
        # The first size at which a candidate gave a wrong result. It takes no further part.
        self.wrong: dict[str, int] = {}

    def allow(self, seconds: float, limit: float) -> None:
        """The next races aim to end within `seconds`, and none starts after `limit` seconds."""
        now = time.perf_counter()
        self._target, self._deadline = now + seconds, now + limit

    def race(self, size: int, names: Sequence[str], races_left: int) -> Timings | None:
        now = time.perf_counter()
        late, seconds = self._comm.bcast((now > self._deadline, _RACING_SHARE * (self._target - now) / races_left))
        if late:
            return None
        work = workload.Workload(self._comm, self._collective, size, self._datatype, self._buffers)
        candidates = list(filter(self._qualifies, (Candidate(name, work) for name in names)))
        if all(candidate.name == LIBRARY for candidate in candidates):
            return None
        return _race(candidates, seconds)

    def _qualifies(self, candidate: Candidate) -> bool:
        name, size = candidate.name, candidate.workload.size
        if name not in self.wrong and (name, size) not in self._validated:
            if not candidate.can_run():
                return False
            self._validated.add((name, size))
            if not all(candidate.is_right() for _ in range(_VALIDATIONS.get(name, 1))):
                self.wrong[name] = size
        return name not in self.wrong

    def incumbent(self, size: int) -> str:
        dtype = workload.DATATYPES[self._datatype]
        return acoll.explain(self._comm, self._collective.name, size, dtype, self._buffers.memory).algorithm

    def fit(self, size: int) -> int:
        return workload.fitted_size(self._collective, size, self._datatype, self._comm.size)


def _race(candidates: list[Candidate], seconds: float) -> Timings:
    """Collective. Takes about `seconds`, or less once a single algorithm is left."""
    comm = candidates[0].workload.comm
    start = time.perf_counter()
    turn = seconds / (len(candidates) * _PLANNED_ROUNDS)
    calls = {candidate.name: _calls_within(turn, candidate) for candidate in candidates}
    timings = Timings({candidate.name: [] for candidate in candidates})
    running = list(candidates)
    # A new order in each round, the same on all ranks, gives nobody a fixed predecessor.
    shuffler = random.Random(0)
    for rounds in range(1, _MOST_ROUNDS + 1):
        shuffler.shuffle(running)
        for candidate in running:
            timings.times[candidate.name].append(_typical_seconds(candidate, calls[candidate.name]))
        if rounds in _ELIMINATED:
            best = timings.best()
            running = [
                candidate
                for candidate in running
                if candidate.name == LIBRARY or timings.ratio(candidate.name, best) < _ELIMINATED[rounds]
            ]
        decided = sum(candidate.name != LIBRARY for candidate in running) == 1
        if rounds >= _FEWEST_ROUNDS and (decided or comm.bcast(time.perf_counter() - start > seconds)):
            break
    return timings


def _calls_within(seconds: float, candidate: Candidate) -> int:
    # The first call may have to touch or map the buffers.
    candidate.seconds(1, rewrite=True)
    start = time.perf_counter()
    candidate.seconds(1, rewrite=True)
    each = time.perf_counter() - start
    return int(candidate.workload.comm.bcast(min(max(int(seconds / each), _FEWEST_CALLS), _MOST_CALLS)))


def _typical_seconds(candidate: Candidate, calls: int) -> float:
    """The median call, each call being as slow as its slowest rank."""
    # The first call finds the caches as another candidate left them.
    times = candidate.seconds(1 + calls, rewrite=True)[1:]
    candidate.workload.comm.Allreduce(MPI.IN_PLACE, times, MPI.MAX)
    # A clock too coarse to see the call must not give a time of 0 to divide by.
    return max(float(np.median(times)), 1e-9)
