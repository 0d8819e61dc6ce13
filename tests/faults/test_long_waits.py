"""A rank that doesn't come is named by a warning or a timeout, and Ctrl-C ends the wait for it."""

import contextlib
import gc
import os
import signal
import threading
import time
import warnings
import weakref

import numpy as np
import pytest
from faults.scenes import (
    LONG,
    PROMISED,
    Call,
    assert_broken,
    connected,
    idle_until_all_arrive,
    impatient,
    raises,
    waiting_calls,
)
from launch import PATIENCE, duplicate, on_ranks, python
from mpi4py import MPI

import acoll
from acollpy.runtime import failures
from acollpy.runtime.context import context_of
from acollpy.runtime.engine import calls

pytestmark = pytest.mark.portable
THREE = pytest.param(3, marks=pytest.mark.crowded)
KINDS = [Call("allreduce", size, name) for size, name in [(8, "shm"), (LONG, "direct"), (LONG, "ring"), (8, "mpi")]]


@contextlib.contextmanager
def ctrl_c(after):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(after, os.kill, [os.getpid(), signal.SIGINT])
    timer.start()
    yield
    timer.join()
    signal.signal(signal.SIGINT, previous)


def expect_one_warning(comm, new, call):
    """The last rank makes the call once the others have warned twice over, if they were to."""
    last, seen = comm.size - 1, []
    if comm.rank == last:
        for rank in range(last):
            comm.recv(source=rank)
        time.sleep(0.3)
        return call(new)

    def note(message, *_):
        seen.append(str(message))
        comm.send(None, last)

    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = note
        call(new)
    assert len(seen) == 1 and "still waiting for" in seen[0] and f"rank {last} after" in seen[0], seen


@on_ranks(3)
def test_case_8_a_long_wait_warns_once_and_goes_on(comm):
    usual, failures.WARN_AFTER = failures.WARN_AFTER, 0.1
    assert usual == 60
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Another setting, so that the node is set up anew, with this patience.
        with duplicate(comm, ACOLL_CHECK="no") as new:
            expect_one_warning(comm, new, Call("allreduce"))
        with connected(comm, ACOLL_CHECK="no") as new:
            for call in [*KINDS, lambda new: acoll.ibarrier(new).wait()]:
                expect_one_warning(comm, new, call)
    failures.WARN_AFTER = usual


@on_ranks(3)
def test_case_8_every_call_times_out_and_names_the_absent_rank(comm):
    last = comm.size - 1
    for call in waiting_calls(comm, last):
        with impatient(comm, 0.05) as new:
            if comm.rank != last:
                # A rank that the machine holds up is late itself, and hears that the other gave up.
                with pytest.raises((acoll.CollectiveTimeout, acoll.PeerLostError)[:last]) as caught:
                    call(new)
                words = f"rank {last} after 0.05 s" if caught.type is acoll.CollectiveTimeout else "ACOLL_TIMEOUT"
                assert words in str(caught.value) and call.collective in str(caught.value)
                assert_broken(new, caught.type)
            idle_until_all_arrive(comm)


@on_ranks(3)
def test_ranks_that_wait_together_time_out_together(comm):
    with impatient(comm, 1.0 * PATIENCE) as new:
        time.sleep(0.2 * comm.rank)
        if comm.rank != 2:
            with raises(acoll.CollectiveTimeout, "gave up on rank 2 after"):
                acoll.barrier(new)
        idle_until_all_arrive(comm)


@on_ranks(2, 3)
def test_a_root_that_runs_ahead_times_out(comm):
    for size in (8, LONG):
        with impatient(comm, 0.05) as new:
            if comm.rank == 0:
                with raises(acoll.CollectiveTimeout, "rank 1"):
                    for _ in range(10):
                        Call("bcast", size, "shm")(new)
            idle_until_all_arrive(comm)


@on_ranks(2, 3)
def test_a_rank_that_comes_after_the_timeout_does_not_hang(comm):
    for call in [*KINDS, Call("alltoallv", 8, "mpi"), Call("alltoallv", LONG, "direct"), Call("bcast", LONG, "mpi")]:
        with impatient(comm, 0.05 if comm.rank else 0) as new:
            if comm.rank:
                with raises(acoll.Error):
                    call(new)
            idle_until_all_arrive(comm)
            if comm.rank == 0:
                with raises(acoll.PeerLostError, "gave up", "ACOLL_TIMEOUT", within=PROMISED):
                    call(new)
                    acoll.barrier(new)


@on_ranks(2)
def test_the_buffers_of_a_failed_call_outlive_it(comm):
    for make in (np.ones, acoll.zeros):
        with impatient(comm, 0.05 * comm.rank) as new:
            values = make(LONG)
            alive = weakref.ref(values)
            if comm.rank:
                with raises(acoll.CollectiveTimeout):
                    acoll.allreduce(new, MPI.IN_PLACE, values, algorithm="direct")
                del values
                gc.collect()
                assert alive() is not None
            comm.Barrier()
            if comm.rank == 0:
                with raises(acoll.PeerLostError, "rank 1"):
                    acoll.allreduce(new, MPI.IN_PLACE, values, algorithm="direct")


@on_ranks(2)
def test_a_late_reader_never_returns_what_was_written_after_the_failure(comm):
    """Only rank 1 lends a block, so rank 0 has no reason to wait for it a second time."""
    counts = [LONG, 0] if comm.rank else [0, 0]
    sent, received = acoll.zeros(LONG, "u1"), np.ones(LONG, "u1")
    buffers = [sent, counts], [received, [0, 0] if comm.rank else [0, LONG]]
    with impatient(comm, 0.05 * comm.rank) as new:
        if comm.rank:
            with raises(acoll.CollectiveTimeout):
                acoll.alltoallv(new, *buffers, algorithm="direct")
            sent[:] = 7
        comm.Barrier()
        if comm.rank == 0:
            with raises(acoll.PeerLostError, "rank 1 gave up"):
                acoll.alltoallv(new, *buffers, algorithm="direct")


@on_ranks(2, 3)
def test_ctrl_c_ends_a_wait_and_the_others_hear_of_it(comm):
    for call in KINDS:
        with connected(comm) as new:
            if comm.rank == 0:
                prepared = call.prepare(new)
                with ctrl_c(0.15 * PATIENCE), raises(KeyboardInterrupt, within=PROMISED):
                    prepared()
                assert_broken(new, acoll.Error)
            idle_until_all_arrive(comm)
            if comm.rank:
                with raises(acoll.PeerLostError, "rank 0 gave up; it was interrupted", within=PROMISED):
                    call(new)
                    acoll.barrier(new)


@on_ranks(2)
def test_a_communicator_freed_during_a_wait_stays_usable_for_that_call(comm):
    new = comm.Dup()
    acoll.barrier(new)
    values = np.ones(4)

    def free(*_):
        new.Free()
        comm.send(None, 1)

    if comm.rank == 0:
        signal.signal(signal.SIGALRM, free)
        signal.setitimer(signal.ITIMER_REAL, 0.2 * PATIENCE)
    else:
        comm.recv(source=0)
    acoll.allreduce(new, MPI.IN_PLACE, values)
    assert (values == 2).all()
    if comm.rank:
        new.Free()


def job(ranks, source, **env):
    """What the library still owes after these failures must not keep a job from ending, so each has its own."""
    start = "from faults.test_long_waits import *\ncomm = MPI.COMM_WORLD; other = comm.Dup()\n"
    assert python(ranks, f"{start}{source.__name__}(comm, other)\nprint('done')", env=env).stdout.count("done") == ranks


def first_call_times_out(comm, other):
    last = comm.size - 1
    if comm.rank != last:
        with raises(acoll.CollectiveTimeout, "first call on COMM_WORLD", f"rank {last} after 0.5 s"):
            acoll.barrier(comm)
        assert_broken(comm, acoll.CollectiveTimeout)
    idle_until_all_arrive(other)
    if comm.rank == last:
        with raises((acoll.PeerLostError, acoll.CollectiveTimeout)):
            acoll.barrier(comm)
    idle_until_all_arrive(other)


def first_call_on_a_known_node_is_interrupted(comm, other):
    with connected(comm):
        pass
    first_call_is_interrupted(comm, other, "rank 0")


def first_call_is_interrupted(comm, other, words="gave up"):
    if comm.rank == 0:
        with ctrl_c(0.7 * PATIENCE), raises(KeyboardInterrupt):
            acoll.barrier(comm)
        assert_broken(comm, acoll.Error)
    idle_until_all_arrive(other)
    if comm.rank:
        with raises(acoll.PeerLostError, words, within=PROMISED):
            acoll.barrier(comm)
    idle_until_all_arrive(other)
    acoll.barrier(other)


def other_nodes_time_out(comm, other):
    last = comm.size - 1
    for settings in [{"ACOLL_RANKS_PER_NODE": 1}, {"ACOLL_RANKS_PER_NODE": last, "ACOLL_CHECK": 1}]:
        for call in [Call("allreduce", 8, "mpi"), Call("alltoall", LONG, "linear"), Call("alltoallv", 8)]:
            with impatient(comm, 0.2 * PATIENCE, **settings) as new:
                if comm.rank != last:
                    with raises((acoll.CollectiveTimeout, acoll.PeerLostError), *[f"rank {last}"] * (last == 1)):
                        call(new)
                idle_until_all_arrive(other)
                if comm.rank == last:
                    with raises(acoll.CollectiveTimeout):
                        call(new)
                        acoll.barrier(new)
                idle_until_all_arrive(other)


@pytest.mark.parametrize("ranks", [2, THREE])
def test_a_timeout_in_the_first_call(ranks):
    job(ranks, first_call_times_out, ACOLL_TIMEOUT=0.5)


@pytest.mark.parametrize("ranks", [2, THREE])
def test_ctrl_c_in_the_first_call(ranks):
    job(ranks, first_call_is_interrupted)


def test_ctrl_c_in_a_first_call_on_a_node_that_is_set_up():
    job(2, first_call_on_a_known_node_is_interrupted)


@pytest.mark.parametrize("ranks", [pytest.param(2, marks=pytest.mark.slow), THREE])
def test_timeouts_across_nodes(ranks):
    job(ranks, other_nodes_time_out)


@pytest.mark.slow
def test_timeouts_across_many_nodes():
    job(17, other_nodes_time_out)


@on_ranks(2, env={"ACOLL_TIMEOUT": 20})
def test_a_rank_that_is_paused_before_the_library_call_does_not_wait_for_one_that_went_on(comm):
    pids, values = comm.allgather(os.getpid()), np.zeros(1)
    acoll.bcast(comm, values, algorithm="mpi")
    comm.Barrier()
    if comm.rank == 0:  # By now rank 1 has posted the next call.
        time.sleep(0.005)
        os.kill(pids[1], signal.SIGSTOP)
        threading.Timer(0.15, os.kill, (pids[1], signal.SIGCONT)).start()
        time.sleep(0.005)
    acoll.bcast(comm, values, algorithm="mpi")
    assert calls.all_on_device(context_of(comm))  # A wait that starts no step.
