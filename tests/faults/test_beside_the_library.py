"""What a program has going on in the MPI library, or in Python, goes on beside acoll's calls."""

import contextlib
import ctypes
import shutil
import subprocess
import sys
import threading
import time

import launch
import numpy as np
import pytest
from launch import OVER_TCP, PATIENCE, duplicate, on_ranks, python
from mpi4py import MPI
from oracle import ran

import acoll

pytestmark = pytest.mark.portable
on_two = on_ranks(2, under_acoll=True, timeout=40)


def python_sum(before=lambda: None):
    def add(left, right, _datatype):
        before()
        np.frombuffer(right)[:] += np.frombuffer(left)

    return MPI.Op.Create(add, commute=True)


@on_two
def test_a_pending_send_moves_while_its_rank_never_waits_in_its_collectives(comm):
    """The library sends a strided message in pieces, each of which needs the sender."""
    comm.Barrier()
    thirds, arrived = MPI.INT.Create_vector(150_000, 1, 3).Commit(), np.zeros(1, bool)
    request = (
        comm.Irecv(np.empty(150_000, "i"), 1) if comm.rank == 0 else comm.Isend([np.ones(450_000, "i"), 1, thirds], 0)
    )
    deadline = time.monotonic() + 20 * PATIENCE
    while not arrived:
        assert time.monotonic() < deadline
        time.sleep(0.002 * comm.rank)
        arrived[0] = comm.rank == 0 and request.Test()
        comm.Bcast(arrived)
    request.Wait()
    thirds.Free()


@on_two
def test_a_probe_after_a_collective_finds_what_was_sent_before_it(comm):
    comm.sendrecv(None, 1 - comm.rank)
    one = np.zeros(1)
    calls = (comm.Barrier, lambda: comm.Allreduce(MPI.IN_PLACE, one), lambda: comm.allgather(1))
    for turn in range(600):
        comm.Send(one, 1 - comm.rank, turn)
        calls[turn % 3]()
        if turn % 2:
            assert comm.Iprobe(tag=turn)
            comm.Recv(one, tag=turn)
        else:
            comm.Improbe(tag=turn).Recv(one)


@on_two
def test_other_threads_run_while_a_brief_call_waits(comm):
    for call in (comm.Barrier, lambda: comm.allreduce(1), lambda: comm.allreduce(np.ones(3))):
        comm.Barrier()
        helper = threading.Timer(0.01, comm.send, (None, 1))
        helper.start() if comm.rank == 0 else comm.recv(source=0)
        call()


@on_ranks(2, under_acoll=True, env=OVER_TCP | {"OMPI_MCA_osc": "^ucx"})
def test_a_rank_that_waits_in_a_collective_serves_long_messages(comm):
    comm.Barrier()
    rows = np.full((20, 1 << 17), float(comm.rank))
    requests = [comm.Irecv(row, 1) for row in rows if comm.rank == 0]
    for row in rows if comm.rank else ():
        comm.Ssend(row, 0)
    comm.Barrier()
    MPI.Request.Waitall(requests)
    assert (rows == 1).all()


@on_two
def test_requests_advance_while_compiled_code_holds_the_gil(comm):
    with_gil, pairs = ctypes.PyDLL(MPI.__file__), MPI.INT.Create_resized(0, 8).Commit()
    for _ in ("before the set-up", "after it"):
        spread, total = np.zeros(4, "i"), np.ones(1)
        time.sleep(0.05 * comm.rank)
        requests = [comm.Iallgather(np.ones(1, "i"), [spread, 1, pairs]), comm.Iallreduce(MPI.IN_PLACE, total)]
        if comm.rank == 0:
            handles, status = map(ctypes.c_void_p, (MPI.BYTE.handle, comm.handle)), ctypes.create_string_buffer(64)
            assert with_gil.PMPI_Recv(None, 0, next(handles), 1, 0, next(handles), status) == 0
        MPI.Request.Waitall(requests)
        if comm.rank == 1:
            comm.Send(b"", 0)
        assert (spread.tolist(), total[0]) == ([1, 0, 1, 0], 2)
        comm.Barrier()
    pairs.Free()


@on_two
def test_a_python_op_has_a_whole_stack_while_other_requests_are_in_flight(comm):
    def recurse(levels=250):
        return levels and max([levels - 1], key=recurse)

    op = python_sum(recurse)
    with duplicate(comm, ACOLL_RANKS_PER_NODE=1) as apart:
        apart.Barrier()
        for turn in range(20):
            fresh, results = comm.Dup(), np.ones((3, 4))
            time.sleep(0.005 * (comm.rank == turn % 2))
            calls = zip((comm, apart, fresh), results, (op, MPI.MAX, MPI.SUM), strict=True)
            MPI.Request.Waitall([each.Iallreduce(MPI.IN_PLACE, result, how) for each, result, how in calls])
            assert results[:, 0].tolist() == [2, 1, 2]
            fresh.Free()
    op.Free()


@on_two
def test_a_first_collective_may_come_while_a_duplicate_is_pending(comm):
    for turn in range(20):
        with duplicate(comm) as parent:
            child, request = parent.Idup(None if turn < 10 else MPI.INFO_ENV)
            for _ in range(2000 * (comm.rank == turn % 2)):
                parent.Iprobe()
            assert parent.allreduce(turn) == 2 * turn
            request.Wait()
            assert child.bcast(turn) == turn
            child.Free()


def test_a_first_collective_across_hosts_may_come_while_one_rank_duplicates_another_communicator():
    source = """
        import acoll, numpy as np
        from mpi4py import MPI

        parent, other = MPI.COMM_WORLD.Dup(), MPI.COMM_WORLD.Dup()
        if parent.rank == 0:
            child, request = parent.Idup()
            for _ in range(2000):
                parent.Iprobe()
        other.Barrier()
        if parent.rank == 1:
            child, request = parent.Idup()
        request.Wait()
        acoll.allgather(child, np.ones(1), both := np.zeros(2), algorithm="bruck")  # which the library would refuse
        assert both.all()
    """
    python(2, source, hosts=2, under_acoll=True, timeout=30)


@on_two
def test_a_request_raises_its_own_error(comm):
    with duplicate(comm) as failing:
        failing.Barrier()
        mismatched = failing.Iallreduce(MPI.IN_PLACE, np.zeros(1 + comm.rank))
        short = comm.Irecv(np.zeros(3))
        comm.Barrier()
        comm.Send(np.zeros(9), 1 - comm.rank)
        with pytest.raises(MPI.Exception) as caught:
            short.Wait()
        assert caught.value.Get_error_class() == MPI.ERR_TRUNCATE
        with pytest.raises(acoll.MismatchError):
            mismatched.Wait()
        comm.Barrier()


@on_two
def test_the_switch_interval_is_the_programs(comm):
    usual = sys.getswitchinterval()
    time.sleep(0.1 * comm.rank)
    request = comm.Ibarrier()
    assert sys.getswitchinterval() == usual
    sys.setswitchinterval(0.125)
    request.Wait()
    assert sys.getswitchinterval() == 0.125
    sys.setswitchinterval(usual)


@on_two
def test_what_a_failed_call_has_sent_never_reaches_the_next_communicator(comm):
    from faults.scenes import impatient

    with impatient(comm, 0.05, ACOLL_RANKS_PER_NODE=1) as first, contextlib.suppress(acoll.CollectiveTimeout):
        if comm.rank == 0:
            try:
                acoll.allgather(first, np.full(1, 666.0), np.zeros(2), algorithm="bruck")
            finally:
                comm.Barrier()
        else:
            comm.Barrier()
    with duplicate(comm, ACOLL_RANKS_PER_NODE=1) as second:
        acoll.allgather(second, np.ones(1), both := np.zeros(2), algorithm="bruck")
        assert both.tolist() == [1, 1]


def with_this_thread_level():
    comm, total = MPI.COMM_WORLD, np.ones(1)
    assert len(set(comm.allgather(MPI.Query_thread()))) == 2
    assert ran(lambda: comm.Iallreduce(MPI.IN_PLACE, total).Wait())[1] == "mpi" and total == 2


def test_ranks_may_have_different_thread_levels():
    source = """
        import os, mpi4py
        if int(os.environ.get("PMIX_RANK") or os.environ["PMI_RANK"]):
            mpi4py.rc.thread_level = "single"
        from faults.test_beside_the_library import with_this_thread_level
        with_this_thread_level()
    """
    python(2, source, under_acoll=True)


def test_the_end_of_a_job_in_another_container_means_nothing_to_this_one(tmp_path):
    """The two share their network, and their ranks have the same numbers and pids."""
    own = ["unshare", "--pid", "--kill-child", "--mount-proc", "--ipc", "sh", "-c"]
    own += ['mount -t tmpfs shm /dev/shm && export TMPDIR=/dev/shm && "$@"', "sh"]
    if not shutil.which("unshare") or launch.run([*own, "true"]).returncode:
        pytest.skip("no rights for namespaces")
    start = [*own, *launch.launcher(2), sys.executable, "-m", "acoll", "run", "-c"]
    imports = "import time; from mpi4py import MPI; world = MPI.COMM_WORLD; "
    first = imports + "world.Barrier(); MPI.Finalize(); print(flush=True); time.sleep(90)"
    late = imports + "time.sleep(world.rank); world.Barrier()"
    with subprocess.Popen([*start, first], env=launch.environment(), stdout=subprocess.PIPE, cwd=tmp_path) as ended:
        try:
            assert ended.stdout.readline() == ended.stdout.readline() == b"\n"
            done = launch.run([*start, late])
        finally:
            ended.kill()
    assert done.returncode == 0, done.stdout


@on_ranks(2)
def test_a_communicator_may_be_freed_while_the_library_has_its_calls(comm):
    for turn in range(30):
        new, totals = comm.Dup(), np.ones((2, 50_000))
        time.sleep(0.002 * (comm.rank == turn % 2))
        requests = [acoll.iallreduce(new, None, total) for total in totals]
        new.Free()
        for request in requests:
            request.wait()
        assert (totals == 2).all()
