"""acoll beside point-to-point traffic, threads, forks, too few cores and many communicators."""

import os
import threading
import time
import timeit

import numpy as np
import pytest
from faults.scenes import LONG, Call, connected, raises
from faults.usage import usage
from launch import PATIENCE, duplicate, on_ranks
from mpi4py import MPI
from oracle import check

import acoll
from acollpy.runtime.context import context_of

pytestmark = pytest.mark.portable


def send_across(comm, collective, algorithm):
    """Rank 1 can't reach the collective unless rank 0 drives its send from inside it."""
    strided = MPI.DOUBLE.Create_vector(500_000, 1, 2).Commit()
    values = np.arange(1_000_000.0) if comm.rank == 0 else np.zeros(500_000)
    request = comm.Isend([values, 1, strided], 1) if comm.rank == 0 else MPI.Request()
    if comm.rank == 1:
        comm.Recv(values, 0)
        assert np.array_equal(values, np.arange(0, 1_000_000, 2))
    check(comm, collective, 1000, algorithm=algorithm)
    request.Wait()
    strided.Free()


@on_ranks(2)
def test_case_4_a_pending_send_moves_during_a_collective(comm):
    for collective in ("allreduce", "alltoall"):
        for settings in ({}, {"ACOLL_RANKS_PER_NODE": 1}):
            with duplicate(comm, **settings) as new:
                send_across(new, collective, None)
                for algorithm in acoll.algorithms(collective, new):
                    send_across(new, collective, algorithm)


@on_ranks(2)
def test_a_pending_receive_moves_and_wildcards_get_nothing_of_acolls(comm):
    for settings in ({}, {"ACOLL_RANKS_PER_NODE": 1, "ACOLL_CHECK": 1}):
        with duplicate(comm, **settings) as new:
            values = np.full(LONG, comm.rank, "u1")
            request = new.Irecv(values, MPI.ANY_SOURCE, MPI.ANY_TAG) if comm.rank == 0 else MPI.Request()
            check(new, "allreduce", 1000, algorithm="ring")
            if comm.rank == 1:
                new.Ssend(values, 0)
            check(new, "allreduce", 1000)
            request.Wait()
            assert values.all()


@on_ranks(5)
def test_case_16_more_ranks_than_cores_do_not_spin(comm):
    """Spinning would burn milliseconds in every batch of calls, and a busy machine spoils only some batches."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, comm.bcast(sorted(before)[:2]))
    with connected(comm, ACOLL_CHECK=0) as new:  # Another setting, so that the node is set up anew.
        assert context_of(new).crowded
        for collective in ("barrier", "allreduce", "alltoall"):
            call = Call(collective).prepare(new)
            assert min(timeit.repeat(call, timer=time.thread_time, repeat=30, number=5)) / 5 < 1e-3 * PATIENCE
    os.sched_setaffinity(0, before)


@on_ranks(2, timeout=240)
def test_case_17_short_lived_communicators_leave_nothing(comm):
    def cycle(times, count, **settings):
        with duplicate(comm, **settings):
            for _ in range(times):
                new = comm.Dup()
                acoll.allreduce(new, MPI.IN_PLACE, values[:count])
                new.Free()

    def cycles(times):
        cycle(times, 4)
        cycle(times // 20, len(values))
        cycle(times // 20, 4, ACOLL_RANKS_PER_NODE=1)

    values = acoll.zeros(20_000)
    cycles(200)
    before = usage()
    cycles(5000)
    usage().assert_level_with(before)


@on_ranks(2, 3)
def test_case_18_communicators_are_freed_in_opposite_orders(comm):
    for settings in ({}, {"ACOLL_RANKS_PER_NODE": 1}):
        with duplicate(comm, **settings):
            pair = [comm.Dup(), comm.Dup()]
            for new in pair:
                check(new, "allreduce", 100_000)
            for new in pair[:: 1 if comm.rank else -1]:
                new.Free()
    check(comm, "allreduce", 4)


@on_ranks(2)
def test_case_19_a_forked_child_neither_uses_nor_ends_the_context(comm):
    check(comm, "allreduce", 100_000, shared=True)
    if (child := os.fork()) == 0:
        try:
            with raises(acoll.Error, "forked child"):
                acoll.barrier(comm)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    time.sleep(0.1 * comm.rank)  # Long enough for the other rank to look for signs of a loss.
    check(comm, "allreduce", 100_000, shared=True)


@on_ranks(2, 3)
def test_case_20_two_threads_make_first_calls_in_opposite_orders(comm):
    def work(new, weight):
        for count in (1, 100_000) * 10:
            values = np.full(count, weight)
            acoll.allreduce(new, MPI.IN_PLACE, values)
            right.append((values == weight * comm.size).all())

    for settings in ({}, {"ACOLL_RANKS_PER_NODE": 1}):
        right = []
        with duplicate(comm, **settings) as first, duplicate(comm) as second:
            threads = [threading.Thread(target=work, args=pair) for pair in [(first, 1), (second, 100)]]
            for thread in threads[:: 1 if comm.rank else -1]:
                thread.start()
                time.sleep(0.05)
            for thread in threads:
                thread.join()
        assert right == [True] * 40


@on_ranks(2)
def test_a_second_thread_on_one_communicator_is_refused(comm):
    def enter():
        try:
            acoll.barrier(comm)
        except acoll.Error as error:
            errors.append(str(error))
            other.send(None, 1)

    with duplicate(comm) as other:
        for _ in ("in the set-up", "later"):
            errors, threads = [], [threading.Thread(target=enter) for _ in range(2 - comm.rank)]
            if comm.rank:
                other.recv(source=0)
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            assert len(errors) == 1 - comm.rank and all("another thread" in error for error in errors)
