"""Point-to-point messages for ps and swamp, where a collective would wait for the slowest worker."""

import time
from typing import Any

from mpi4py import MPI

MASTER = 0
NAP = 20e-6  # MPI's own waits spin, which starves the ranks that have work when cores are few.


class Mailbox:
    """Never blocks, not even on a worker that stops in the middle of a message."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = comm
        self._sending: list[MPI.Request] = []
        self._arriving: list[MPI.Request] = []

    def send(self, message: object, rank: int) -> None:
        self._sending = [request for request in self._sending if not request.Test()]
        self._sending.append(self._comm.isend(message, rank))

    def receive(self) -> Any:
        """None if nothing has come."""
        while message := self._comm.improbe():
            self._arriving.append(message.irecv())
        for index, request in enumerate(self._arriving):
            if (outcome := request.test())[0]:
                del self._arriving[index]
                return outcome[1]
        time.sleep(NAP)
        return None

    def wait_for(self, rank: int) -> Any:
        """Does block, so it is for workers: servers don't stall."""
        while not self._comm.iprobe(rank):
            time.sleep(NAP)
        return self._comm.recv(source=rank)

    def flush(self) -> None:
        MPI.Request.Waitall(self._sending)
