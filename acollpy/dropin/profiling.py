"""Records while MPI runs, and has the first rank write all ranks' records before it ends."""

import os
import sys
import time

from mpi4py import MPI

from acollpy.dropin import patching, programs, summary
from acollpy.dropin.recorder import Recorder
from acollpy.fallback.methods import original
from acollpy.runtime import ending
from acollpy.runtime.engine import lib


class Profile:
    """Every rank of the program must make one. With no `path` the table goes to stderr."""

    def __init__(self, path: str) -> None:
        self._recorder, self._path, self._pid, self._reported = Recorder(), path, os.getpid(), False
        # A rank that ends early must not meet a collective of the program's.
        self._comm: MPI.Intracomm | None = None
        self._recorder.start()
        self._watch_for_abort()
        patching.after_init(self._connect)
        ending.last_calls.append(self.report)

    def _connect(self) -> None:
        world, labels = MPI.COMM_WORLD, programs.labels() or []
        everybody = world.Get_group()
        alike = everybody.Excl([rank for rank, label in enumerate(labels) if label != labels[world.Get_rank()]])
        self._comm = world.Create_group(alike)
        alike.Free()
        everybody.Free()
        MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: self.report()), None)

    def _watch_for_abort(self) -> None:
        """A rank that is to abort the job at its exit must not wait for the others' records first."""
        set_status = vars(MPI)["_set_abort_status"]

        def noted(status: int) -> None:
            set_status(status)
            if status and MPI.Is_initialized() and not MPI.Is_finalized() and MPI.COMM_WORLD.Get_size() > 1:
                self._reported = True

        vars(MPI)["_set_abort_status"] = noted

    def report(self) -> None:
        if self._reported or os.getpid() != self._pid or not MPI.Is_initialized():
            return
        self._reported = True
        if MPI.Is_finalized():
            print("acoll run: no profile, since compiled code has started and finalised MPI", file=sys.stderr)
            return
        if self._comm is None:
            self._connect()
        mine = self._recorder.result()
        lib.mpi_leave()  # A rank that still waits for this one gets its error, as it would without a profile.
        arrived = original("Ibarrier")(self._comm)
        while not arrived.Test():  # The others may work on for hours, and a blocking call would spin meanwhile.
            time.sleep(0.001)
        if everybody := original("gather")(self._comm, mine):
            self._write(summary.render(everybody))

    def _write(self, table: str) -> None:
        if self._path:
            try:
                with open(self._path, "w", encoding="utf-8", errors="backslashreplace") as file:
                    file.write(table)
                return
            except OSError as error:
                table = f"acoll run: can't write {self._path!r}: {error.strerror}\n{table}"
        print(table, end="", file=sys.stderr, flush=True)
