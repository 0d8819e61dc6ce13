"""The drop-in's nonblocking calls give MPI.Requests, which mix with the library's. Its waits act as mpi4py's."""

import ctypes
import os
import signal
import time
import warnings

import numpy as np
import pytest
from launch import duplicate, on_ranks
from mpi4py import MPI
from oracle import ran

import acoll
from acollpy.fallback.methods import original
from acollpy.runtime import failures

pytestmark = pytest.mark.portable


def one_by_one(finish):
    def complete(requests):
        while any(requests):
            finish(requests)

    return complete


WAYS = [
    MPI.Request.Waitall,  # Taken before acoll patches the class, so only the progress thread helps.
    lambda requests: MPI.Request.Waitall(requests, [MPI.Status() for _ in requests]),
    lambda requests: MPI.Request.waitall(requests=tuple(requests)),
    lambda requests: [request.Wait() for request in requests],
    *(one_by_one(lambda requests, name=name: getattr(MPI.Request, name)(requests)) for name in ("Waitany", "Waitsome")),
    *(one_by_one(lambda requests, name=name: getattr(MPI.Request, name)(requests)) for name in ("Testall", "Testany")),
    one_by_one(lambda requests: [request.Get_status() and request.Test() for request in requests]),
]


@on_ranks(2, 3)
def test_requests_mix_with_messages_in_every_way_of_waiting(comm):
    comm, ahead, behind = acoll.wrap(comm), (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    every_other = MPI.DOUBLE.Create_vector(2, 1, 2).Commit()
    comm.Barrier()
    for complete in WAYS:
        short, long, note, sparse = np.ones(1), np.ones(200_000), np.zeros(1), np.full(3, float(comm.rank))
        requests = [comm.Irecv(note, behind), comm.Iallreduce(MPI.IN_PLACE, long), comm.Isend(np.ones(1), ahead)]
        requests += [comm.Iscan(MPI.IN_PLACE, short), comm.Ibcast([sparse, 1, every_other], 1), comm.Ibarrier()]
        assert all(type(request) is MPI.Request and request != MPI.REQUEST_NULL for request in requests)
        complete(requests)
        assert not any(requests) and (long == comm.size).all()
        assert (short[0], note[0], sparse.tolist()) == (comm.rank + 1, 1, [1, comm.rank, 1])
    every_other.Free()
    assert ran(lambda: comm.Iallreduce(MPI.IN_PLACE, short).Wait()) == ("allreduce", "shm", "segment")


@on_ranks(2)
def test_a_later_communicators_first_call_goes_on_while_compiled_code_holds_the_gil(comm):
    acoll.barrier(comm)
    new, total = acoll.wrap(comm).Dup(), np.full(3, 5, "i2")
    time.sleep(0.1 * comm.rank)
    request = new.Iallreduce(MPI.IN_PLACE, total, MPI.PROD)
    if comm.rank == 1:
        request.Wait()
    assert ctypes.PyDLL(MPI.__file__).MPI_Barrier(ctypes.c_void_p(comm.handle)) == 0
    request.Wait()
    new.Free()
    assert (total == 25).all()


@on_ranks(2)
def test_a_call_goes_on_while_its_poster_is_blocked_in_the_library(comm):
    comm = acoll.wrap(comm)
    comm.Barrier()
    for count in (1, 1, 1 << 18):
        totals = [np.ones(count) for _ in range(12)]
        if comm.rank == 1:
            time.sleep(0.03)
        requests = [comm.Iallreduce(MPI.IN_PLACE, total) for total in totals]
        if comm.rank == 0:
            comm.recv(source=1)
        MPI.Request.Waitall(requests)
        if comm.rank == 1:
            comm.send(None, 0)
        assert np.all(np.equal(totals, 2))


@on_ranks(2)
def test_compiled_code_can_wait_for_a_request(comm):
    total = np.ones(100_000)
    acoll.barrier(comm)
    request = acoll.wrap(comm).Iallreduce(MPI.IN_PLACE, total)
    status = ctypes.create_string_buffer(64)
    assert ctypes.CDLL(MPI.__file__).MPI_Wait(ctypes.c_void_p(MPI._addressof(request)), status) == 0
    assert (total == 2).all() and request == MPI.REQUEST_NULL


@on_ranks(2)
def test_wait_raises_what_went_wrong(comm):
    with duplicate(acoll.wrap(comm)) as new:
        new.Barrier()
        with pytest.raises(acoll.MismatchError, match=r"allreduce\(16 bytes"):
            new.Iallreduce(MPI.IN_PLACE, np.ones(1 + comm.rank)).Wait()
        comm.Barrier()


@on_ranks(2)
def test_a_signal_handler_raises_only_when_the_call_is_over(comm):
    def alarm(*_):
        raise TimeoutError

    previous = signal.signal(signal.SIGALRM, alarm)
    with duplicate(acoll.wrap(comm)) as new:
        for _ in ("in the set-up", "later"):
            total = np.ones(1)
            comm.Barrier()
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.15) if comm.rank == 0 else time.sleep(0.5)
                new.Allreduce(MPI.IN_PLACE, total)
                time.sleep(10 * (comm.rank == 0))
            except TimeoutError:
                total += 10
            assert total[0] == (2 if comm.rank else 12)
    signal.signal(signal.SIGALRM, previous)


@on_ranks(2)
def test_a_slow_rank_is_noticed_but_ends_nothing_when_warnings_are_errors(comm):
    usual, failures.WARN_AFTER = failures.WARN_AFTER, 0.05
    stderr, (heard, spoken) = os.dup(2), os.pipe()
    os.dup2(spoken, 2)
    with warnings.catch_warnings(), duplicate(acoll.wrap(comm), ACOLL_CHECK="false") as new:
        warnings.simplefilter("error")
        for call in (new.Barrier, new.Barrier, lambda: new.Ibarrier().Wait()):
            comm.Barrier()
            if comm.rank == 1:
                time.sleep(0.7)
            call()
    os.dup2(stderr, 2)
    failures.WARN_AFTER = usual
    assert comm.rank == 1 or os.read(heard, 10_000).count(b"still waiting for rank 1") >= 3


@on_ranks(2)
def test_a_root_goes_on_after_a_short_or_empty_call(comm):
    comm = acoll.wrap(comm)
    comm.Barrier()
    for count in (0, 1, 200):
        if comm.rank == 1:
            comm.recv(source=0)
        comm.Bcast(np.zeros(count))
        if comm.rank == 0:
            comm.send(None, 1)


@on_ranks(2)
def test_the_library_may_call_python_on_a_requests_fiber(comm):
    """It makes progress for all calls at once, and from 3.14 on Python checks whose stack it runs on."""

    def add(given, total, _datatype):
        np.frombuffer(total)[:] += np.frombuffer(given)

    op, theirs, ours = MPI.Op.Create(add, commute=True), np.zeros(4), np.zeros(4)
    with duplicate(comm, ACOLL_RANKS_PER_NODE=1) as spread:
        acoll.barrier(spread)
        for late in range(2):
            time.sleep(0.1 * (comm.rank == late))
            given = np.full(4, late + 1.0)
            request = original("Iallreduce")(comm, given, theirs, op)
            acoll.iallreduce(spread, np.ones(4), ours, algorithm="ring").wait()
            request.Wait()
            assert (theirs[0], ours[0]) == (2 * late + 2, 2)
    op.Free()


@on_ranks(2)
def test_a_buffer_is_the_programs_again_after_the_wait(comm):
    wrapped = acoll.wrap(comm)
    wrapped.Barrier()
    for turn in range(300):
        data = bytearray(40_000)
        wrapped.Ibcast(data, turn % 2).Wait()
        data.append(1)  # A BufferError while it is exported.
        assert len(data) == 40_001
