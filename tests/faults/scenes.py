"""What the ranks of the fault tests share: every kind of call, and ways to expect an error."""

import contextlib
import time
from typing import NamedTuple

import numpy as np
import pytest
from launch import PATIENCE, duplicate
from mpi4py import MPI

import acoll
from acollpy.model.collectives import BY_NAME, TABLE
from acollpy.model.reference import Layout

LONG = 1_500_000  # Bytes; more than a rank may run ahead.
PROMISED = 2 * PATIENCE  # Seconds in which a lost rank is noticed.


class Call(NamedTuple):
    collective: str
    nbytes: int = 8
    algorithm: str | None = None
    root: int = 0

    def prepare(self, comm, make=np.ones):
        """Returns a function that makes the call."""
        row = BY_NAME[self.collective]
        layout = Layout(row, comm.rank, comm.size, self.nbytes // 4, self.root)
        arguments = layout.arguments([make(length, "f4") for length in layout.lengths], MPI.IN_PLACE, MPI.FLOAT)
        keywords = {"algorithm": self.algorithm} | ({"root": self.root} if row.rooted else {})
        return lambda: getattr(acoll, row.name)(comm, *arguments, **keywords)

    def __call__(self, comm):
        self.prepare(comm)()


def waiting_calls(comm, absent):
    """Each collective by each algorithm, such that no other rank can finish without the rank `absent`."""
    calls = [
        Call(row.name, (8, LONG // 16)[turn % 2], algorithm, absent)
        for row in TABLE
        for turn, algorithm in enumerate(acoll.algorithms(row.name, comm))
        if all(absent in row.sources(rank, comm.size, absent) for rank in range(comm.size) if rank != absent)
    ]
    return [*calls, Call("allreduce", 0), Call("bcast", 0, root=absent)]


@contextlib.contextmanager
def connected(comm, **variables):
    """A new communicator whose set-up is behind it. The ranks meet before it is freed, so that none seems to leave."""
    with duplicate(comm, **variables) as new:
        comm.Barrier()
        acoll.algorithms("barrier", new)
        comm.Barrier()
        yield new
        comm.Barrier()


@contextlib.contextmanager
def impatient(comm, seconds, **variables):
    """The same with a timeout that starts after the set-up, which a busy machine may hold up for longer."""
    from acollpy.runtime.context import context_of

    with connected(comm, **variables) as new:
        context_of(new).status.settings.timeout = seconds
        yield new


@contextlib.contextmanager
def raises(kind, *parts, within=None):
    started = time.monotonic()
    with pytest.raises(kind) as caught:
        yield
    assert all(part in str(caught.value) for part in parts), f"{parts} not in {caught.value!r}"
    assert within is None or time.monotonic() - started < within


def assert_broken(comm, kind):
    """Only this rank need call it, which shows that the calls wait for nobody."""
    for call in (Call("barrier"), Call("bcast", root=comm.rank), Call("alltoall", algorithm="mpi")):
        with raises(kind):
            call(comm)


def idle_until_all_arrive(comm):
    """A barrier that leaves the cores to those who work."""
    request = comm.Ibarrier()
    while not request.Test():
        time.sleep(0.002)
