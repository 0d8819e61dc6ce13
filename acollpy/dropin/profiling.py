"""Records while MPI runs, and has rank 0 print all ranks' records before it ends."""

import atexit
import functools
import math
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from mpi4py import MPI

from acollpy.dropin import summary
from acollpy.dropin.recorder import Recorder
from acollpy.fallback.methods import original
from acollpy.runtime import presence


class Profile:
    """Every rank of the job must make one."""

    def __init__(self, path: str) -> None:
        self._recorder, self._pid, self._reported = Recorder(), os.getpid(), False
        # A rank that ends early must not meet a collective of the program's.
        self._comm: MPI.Intracomm | None = None
        self._recorder.start()
        if MPI.Is_initialized():
            self._connect()
        _surround("Init", after=self._connect)
        _surround("Init_thread", after=self._connect)
        _surround("Finalize", before=self.report)
        atexit.register(self.report)

    def _connect(self) -> None:
        self._comm = MPI.Intracomm(MPI.COMM_WORLD).Dup()

    def report(self, patience: float = math.inf) -> None:
        """Does nothing unless all ranks get here within `patience` seconds."""
        if self._reported or os.getpid() != self._pid or not MPI.Is_initialized():
            return
        self._reported = True
        if MPI.Is_finalized():
            print("acoll run: no profile, since compiled code has already finalised MPI", file=sys.stderr)
            return
        mine, comm = self._recorder.result(), self._comm or MPI.Intracomm(MPI.COMM_WORLD)
        if patience == math.inf:
            self._leave()
        arrived, deadline = original("Ibarrier")(comm), time.monotonic() + patience
        while not arrived.Test():
            if time.monotonic() >= deadline:
                return
            time.sleep(0.001)
        if everybody := original("gather")(comm, mine):
            print(summary.render(everybody), end="", file=sys.stderr, flush=True)

    def _leave(self) -> None:
        """A rank that still waits for this one gets its error, as it would without a profile."""
        presence.say_goodbye(self._pid)
        for context in self._recorder.contexts():
            context.leave()


def _surround(name: str, before: Callable[[], None] = lambda: None, after: Callable[[], None] = lambda: None) -> None:
    function = getattr(MPI, name)

    @functools.wraps(function)
    def surrounded(*arguments: Any, **keywords: Any) -> Any:
        before()
        result = function(*arguments, **keywords)
        after()
        return result

    setattr(MPI, name, surrounded)
