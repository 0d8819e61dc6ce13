"""Persistent collectives."""

import contextlib
import functools
import time

import numpy as np
import pytest
from faults.usage import segment_bytes
from launch import on_ranks
from mpi4py import MPI
from oracle import ragged, ran, values

import acoll
from acollpy.model.collectives import TABLE
from acollpy.model.reference import Layout

pytestmark = pytest.mark.portable


def every_collective(comm, make_request):
    """All are in flight at once, and each rank starts them in an order of its own."""
    for count, in_place in [(3, False), (ragged(9000, comm.size), True)]:
        made = []
        for row in TABLE:
            layout = Layout(row, comm.rank, comm.size, count, comm.size - 1, in_place)
            arrays = [np.zeros(length) for length in layout.lengths]
            arguments = layout.arguments(arrays, MPI.IN_PLACE, MPI.DOUBLE)
            made.append(
                (make_request(row)(*arguments, **{"root": comm.size - 1} if row.rooted else {}), layout, arrays)
            )
        for turn in range(3):
            data = functools.partial(values, turn, dtype="f8")
            for _, layout, arrays in made:
                given = layout.views(arrays)[0]
                given[:] = data(comm.rank, 0, len(given))
            requests = [made[k][0] for k in np.random.default_rng([comm.rank, turn]).permutation(len(made))]
            MPI.Prequest.Startall(requests)
            MPI.Request.Waitall(requests)
            for _, layout, arrays in made:
                np.testing.assert_array_equal(layout.views(arrays)[1], np.concatenate([[], *layout.expected(data)]))
        for request, *_ in made:
            request.Free()


@on_ranks(2, 3)
def test_acolls_functions(comm):
    every_collective(comm, lambda row: functools.partial(getattr(acoll, f"{row.name}_init"), comm))
    assert {record.algorithm for record in acoll.stats()} == {"shm", "direct"}


@on_ranks(3, hosts=(2, 1), under_acoll=True)
def test_methods_across_hosts(comm):
    every_collective(comm, lambda row: getattr(comm, f"{row.method}_init"))
    assert ("allreduce", "node_aware") in {(record.collective, record.algorithm) for record in acoll.stats()}


def some(requests, name):
    done = []
    while len(done) < len(requests):
        done += getattr(MPI.Request, name)(requests) or []
    assert sorted(done) == list(range(len(requests))) and getattr(MPI.Request, name)(requests) is None


def any_one(requests):
    assert sorted(MPI.Request.Waitany(requests) for _ in requests) == list(range(len(requests)))
    assert MPI.Request.Testany(requests) == (MPI.UNDEFINED, True)


def until(is_done):
    while not is_done():
        pass


WAYS = [
    MPI.Request.Waitall,
    lambda requests: [request.Wait() for request in requests],
    lambda requests: [until(request.Test) for request in requests],
    lambda requests: until(lambda: MPI.Request.Testall(requests)),
    functools.partial(some, name="Waitsome"),
    functools.partial(some, name="Testsome"),
    any_one,
]


@on_ranks(2, under_acoll=True)
def test_they_mix_with_the_librarys_in_every_wait_and_test(comm):
    total, note, other = np.zeros(1), np.zeros(1), 1 - comm.rank
    ours, theirs = comm.Allreduce_init(MPI.IN_PLACE, total), comm.Recv_init(note, other)
    handle = ours.handle
    for turn, complete in enumerate(WAYS):
        total[0] = turn
        time.sleep(0.01 * comm.rank)
        MPI.Prequest.Startall([theirs, ours])
        complete([theirs, ours, comm.Isend(np.full(1, turn + 0.5), other)])
        assert (total[0], note[0], ours.handle) == (2 * turn, turn + 0.5, handle)
    assert ours.Test() and ran(lambda: (ours.Start(), ours.Wait()))[1] == "shm"
    ours.Free()
    theirs.Free()
    assert ours == MPI.REQUEST_NULL


@on_ranks(2, under_acoll=True)
def test_a_request_that_has_completed_is_waited_for_no_more(comm):
    request = comm.Barrier_init()
    request.Start()
    request.Wait()
    assert MPI.Request.Testall([request]) and request.Get_status()
    assert MPI.Request.Waitsome([request]) is None and MPI.Request.Waitany([request]) == MPI.UNDEFINED
    MPI.Request.Waitall([request])
    request.Free()


@on_ranks(2, under_acoll=True)
def test_a_request_is_incomplete_until_all_have_started_it(comm):
    request = comm.Barrier_init()
    if comm.rank:
        comm.recv(source=0)
    request.Start()
    if not comm.rank:
        assert not (request.Test() or request.Get_status())
        with contextlib.suppress(NotImplementedError):
            assert not MPI.Request.Get_status_all([request])
        with pytest.raises(MPI.Exception):
            request.Start()
        comm.send(None, 1)
    until(request.Get_status)
    request.Wait()
    request.Free()


@on_ranks(2, under_acoll=True)
def test_a_request_outlives_its_datatype_and_communicator(comm):
    new, every_other, data = comm.Dup(), MPI.DOUBLE.Create_vector(2, 1, 2).Commit(), np.zeros(3)
    request = new.Bcast_init([data, 1, every_other], 1)
    every_other.Free()
    new.Free()
    for turn in range(3):
        data[:] = turn + comm.rank
        request.Start()
        request.Wait()
        assert data.tolist() == [turn + 1, turn + comm.rank, turn + 1]
    request.Free()


@on_ranks(2, under_acoll=True)
def test_freed_requests_leave_nothing_behind(comm):
    before, total = segment_bytes(), np.ones(4000)
    for _ in range(300):
        request = comm.Allreduce_init(MPI.IN_PLACE, total, MPI.MAX)
        request.Start()
        request.Wait()
        request.Free()
    assert segment_bytes() - before < 1 << 20
