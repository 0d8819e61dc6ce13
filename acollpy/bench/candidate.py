"""Time single calls, adding as little as Python allows and the same to every candidate."""

import gc
import time
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

import acoll
from acollpy.bench.timings import LIBRARY
from acollpy.bench.workload import Workload
from acollpy.fallback.methods import original

AUTOMATIC = "auto"

# As in timeit, the call is written out: a lambda or f(*a, **k) would add a tenth or more to the fastest collectives.
# Compiling it for each candidate also keeps them from undoing each other's specialised bytecode.
_LOOP = """
def loop(calls, before, clock, function, algorithm, {parameters}):
    times = [0.0] * calls
    for index in range(calls):
        before()
        start = clock()
        function({arguments})
        times[index] = clock() - start
    return times
"""


class Candidate:
    """A way to make a workload's call: mpi4py's method, acoll's own choice, or an algorithm by name."""

    def __init__(self, name: str, workload: Workload) -> None:
        self.name, self.workload = name, workload
        if name == LIBRARY:
            values = workload.arguments
            function = workload.buffers.library(workload)
        else:
            values = (workload.comm, *workload.arguments)
            function = workload.buffers.to_the_end(getattr(acoll, workload.collective.name))
        parameters = "".join(f"value{place}, " for place in range(len(values)))
        keyword = "" if name in (LIBRARY, AUTOMATIC) else "algorithm=algorithm"
        scope: dict[str, Any] = {}
        exec(_LOOP.format(parameters=parameters, arguments=parameters + keyword), scope)
        self._loop: Callable[..., list[float]] = scope["loop"]
        self._bound = (time.perf_counter, function, name, *values)

    def seconds(self, calls: int, rewrite: bool = False) -> NDArray[np.float64]:
        """This rank's time for each call. An untimed barrier comes before every one."""
        barrier = MethodType(original("Barrier"), self.workload.comm)

        def rewrite_and_wait() -> None:
            self.workload.rewrite()
            barrier()

        collecting = gc.isenabled()
        gc.disable()
        try:
            return np.array(self._loop(calls, rewrite_and_wait if rewrite else barrier, *self._bound))
        finally:
            if collecting:
                gc.enable()

    def is_right(self) -> bool:
        """Whether a call on new data gives every rank the right result. Raises ValueError if it can't run."""
        self.workload.refill()
        self.seconds(1)
        return bool(self.workload.comm.allreduce(self.workload.is_right(), MPI.LAND))

    def can_run(self) -> bool:
        try:
            self.seconds(1)
        except ValueError:
            return False
        return True
