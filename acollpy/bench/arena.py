"""Real races for the tuner: one collective on one communicator, within a share of the time."""

import time
from collections.abc import Sequence

from mpi4py import MPI

import acoll
from acollpy.bench import contest, workload
from acollpy.bench.buffers import HostBuffers
from acollpy.bench.judge import LIBRARY, Outcome
from acollpy.bench.timing import Contender

# The rest of a size's time is for making buffers and for validation.
_RACING_SHARE = 0.75
# These rely on the order of memory between GPUs, where a fault shows only now and then.
_VALIDATIONS = {"packet": 20, "two_shot": 20}


class MpiArena:
    """Rank 0's clock counts."""

    def __init__(self, comm: MPI.Intracomm, collective: str, buffers: HostBuffers) -> None:
        self._comm, self._collective, self._buffers = comm, collective, buffers
        self._datatype = workload.default_datatype(collective)
        self._target = self._deadline = 0.0
        self._validated: set[tuple[str, int]] = set()
        # The first size at which a contender gave a wrong result. It takes no further part.
        self.wrong: dict[str, int] = {}

    def allow(self, seconds: float, limit: float) -> None:
        """The next races aim to end within `seconds`, and none starts after `limit` seconds."""
        now = time.perf_counter()
        self._target, self._deadline = now + seconds, now + limit

    def race(self, size: int, names: Sequence[str], races_left: int) -> Outcome | None:
        now = time.perf_counter()
        late, seconds = self._comm.bcast((now > self._deadline, _RACING_SHARE * (self._target - now) / races_left))
        if late:
            return None
        work = workload.Workload(self._comm, self._collective, size, self._datatype, self._buffers)
        contenders = list(filter(self._qualifies, (Contender(name, work) for name in names)))
        if all(contender.name == LIBRARY for contender in contenders):
            return None
        return contest.hold(contenders, seconds)

    def _qualifies(self, contender: Contender) -> bool:
        name, size = contender.name, contender.workload.size
        if name not in self.wrong and (name, size) not in self._validated:
            if not contender.can_run():
                return False
            self._validated.add((name, size))
            if not all(contender.is_right() for _ in range(_VALIDATIONS.get(name, 1))):
                self.wrong[name] = size
        return name not in self.wrong

    def incumbent(self, size: int) -> str:
        dtype = workload.DATATYPES[self._datatype]
        return acoll.explain(self._comm, self._collective, size, dtype, self._buffers.memory).algorithm

    def fit(self, size: int) -> int:
        return workload.fitted_size(self._collective, size, self._datatype, self._comm.size)
