"""The tuner's races: candidates take short turns, and the slow ones drop out. All ranks get the same times."""

import random
import time
from collections.abc import Sequence

import numpy as np
from mpi4py import MPI

from acollpy import tuning
from acollpy.bench import workload
from acollpy.bench.buffers import HostBuffers
from acollpy.bench.candidate import Candidate
from acollpy.bench.noise import Noise, seconds_waited
from acollpy.bench.timings import CONTROL, FEWEST_ROUNDS, LIBRARY, Timings
from acollpy.model.collectives import Collective
from acollpy.model.elements import element_of
from acollpy.runtime.context import context_of
from acollpy.runtime.selection import Question

# The rest of a size's time is for making buffers and for validation.
_RACING_SHARE = 0.75
# These rely on the order of memory between GPUs, where a fault shows only now and then.
_VALIDATIONS = {"packet": 20, "two_shot": 20}
_PLANNED_ROUNDS, _MOST_ROUNDS = 7, 15
# With three calls, the median leaves out one that was interrupted.
_FEWEST_CALLS, _MOST_CALLS = 3, 200
# After this many rounds, a candidate that takes this many times as long as the best is out.
_ELIMINATED = {1: 5.0, 3: 1.6, 5: 1.25}


class MpiRacer:
    """Races one collective on one communicator, within a share of the time. Rank 0's clock counts."""

    def __init__(
        self, comm: MPI.Intracomm, collective: Collective, buffers: HostBuffers, noise: Noise, insist: bool
    ) -> None:
        """Unless it is to `insist`, it holds no more races once `noise` shows that the machine is busy."""
        self._comm, self._collective, self._buffers = comm, collective, buffers
        self._context, self._noise, self._insist = context_of(comm), noise, insist
        self._datatype = workload.default_datatype(collective)
        self._target = self._deadline = 0.0
        self._validated: set[tuple[str, int]] = set()
        self._learned: dict[int, str] = {}
        # The first size at which a candidate gave a wrong result. It takes no further part.
        self.wrong: dict[str, int] = {}

    def allow(self, seconds: float, limit: float) -> None:
        """The next races aim to end within `seconds`, and none starts after `limit` seconds."""
        now = time.perf_counter()
        self._target, self._deadline = now + seconds, now + limit

    def race(self, size: int, names: Sequence[str], races_left: int) -> Timings | None:
        now = time.perf_counter()
        late, seconds = self._comm.bcast((now > self._deadline, _RACING_SHARE * (self._target - now) / races_left))
        if late or (self._noise.is_hopeless and not self._insist):
            return None
        work = workload.Workload(self._comm, self._collective, size, self._datatype, self._buffers)
        built_in = self._as_learned(self.built_in(size), work)
        entries = {name: name for name in (*names, built_in, LIBRARY)} | {CONTROL: built_in}
        entered = {entry: Candidate(name, work) for entry, name in entries.items()}
        candidates = {entry: candidate for entry, candidate in entered.items() if self._qualifies(candidate)}
        timings = Timings({entry: [] for entry in candidates}, built_in)
        if not timings.algorithms:
            return None
        before = time.perf_counter(), seconds_waited()
        _race(self._comm, candidates, timings, seconds)
        # Ranks that outnumber the cores wait for each other, as they will in the jobs that use the table.
        spent = np.array(
            [time.perf_counter() - before[0], (seconds_waited() - before[1]) * (not self._context.crowded)]
        )
        self._comm.Allreduce(MPI.IN_PLACE, spent, MPI.MAX)
        self._noise.note(timings, *spent.tolist())
        return timings

    def _as_learned(self, name: str, work: workload.Workload) -> str:
        """A table's `direct` learns whether to avoid CMA. One that is asked for by name doesn't."""
        if name == "direct" and self._buffers.memory == "host" and work.size not in self._learned:
            ways = (name, f"{name}:cma=no")
            self._learned[work.size] = min(
                ways, key=lambda way: _typical_seconds(Candidate(way, work), _PLANNED_ROUNDS)
            )
        return self._learned.get(work.size, name)

    def _qualifies(self, candidate: Candidate) -> bool:
        name, size = candidate.name, candidate.workload.size
        if name not in self.wrong and (name, size) not in self._validated:
            if not candidate.can_run():
                return False
            self._validated.add((name, size))
            if not all(candidate.is_right() for _ in range(_VALIDATIONS.get(name, 1))):
                self.wrong[name] = size
        return name not in self.wrong

    def built_in(self, size: int) -> str:
        """What the built-in table chooses, whichever tables are in force."""
        name, memory, selection = self._collective.name, self._buffers.memory, self._context.selection
        element = element_of(workload.DATATYPES[self._datatype])
        question = Question(name, size * self._collective.sized, element, memory=memory)
        return next(
            str(spec)
            for rule in tuning.builtin().applicable(name, self._comm.size, len(selection.topology.nodes), memory)
            if rule.covers_bytes(question.nbytes) and (rule.algorithm, memory) not in selection.slow
            if (spec := selection.usable(rule.algorithm, question))
        )

    def fit(self, size: int) -> int:
        return workload.fitted_size(self._collective, size, self._datatype, self._comm.size)


def _race(comm: MPI.Intracomm, candidates: dict[str, Candidate], timings: Timings, seconds: float) -> None:
    """Collective. Fills in `timings` in about `seconds`, or less once only the built-in choice is left."""
    start = time.perf_counter()
    turn = seconds / (len(candidates) * _PLANNED_ROUNDS)
    calls = {name: _calls_within(turn, candidate) for name, candidate in candidates.items()}
    running, yardsticks = list(candidates), {timings.built_in, CONTROL, LIBRARY}
    # A new order in each round, the same on all ranks, gives nobody a fixed predecessor.
    shuffler = random.Random(0)
    for rounds in range(1, _MOST_ROUNDS + 1):
        shuffler.shuffle(running)
        for name in running:
            timings.times[name].append(_typical_seconds(candidates[name], calls[name]))
        if limit := _ELIMINATED.get(rounds):
            best = timings.best()
            running = [name for name in running if name in yardsticks or timings.ratio(name, best) < limit]
        if rounds >= FEWEST_ROUNDS and (
            yardsticks >= set(running) or comm.bcast(time.perf_counter() - start > seconds)
        ):
            break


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
