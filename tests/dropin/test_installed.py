"""After `acoll.install()`, every communicator is reached and keeps mpi4py's type. The tests share one job."""

import copy
import copyreg
import pickle
import signal
import sys
import time
import types

import numpy as np
import pytest
from dropin.probes import goes_through_acoll
from launch import on_ranks, python, vendor

import acoll

pytestmark = pytest.mark.portable


@on_ranks(2, timeout=20)
def test_classes_and_hot_call_sites_from_before_are_reached(comm):
    from mpi4py import MPI

    class Counting(MPI.Intracomm):
        calls = 0

        def Allreduce(self, *arguments):
            self.calls += 1
            super().Allreduce(*arguments)

    mine, world = Counting(comm), MPI.COMM_WORLD
    # The interpreter specialises a call site that has run often.
    assert not any(goes_through_acoll(which) for _ in range(100) for which in (comm, mine))
    acoll.install()
    acoll.install()
    assert goes_through_acoll(comm) and goes_through_acoll(mine) and mine.calls == 101
    assert MPI.COMM_WORLD is world and acoll.wrap(comm) is comm


@on_ranks(2, timeout=20)
def test_ranks_may_get_a_communicator_by_different_routes(comm):
    from mpi4py import MPI
    from mpi4py.util import pkl5

    acoll.install()
    routes = (MPI.Intracomm, MPI.Comm, pkl5.Intracomm, copy.copy, lambda c: MPI.Comm.f2py(c.py2f()))
    for route in (*routes, lambda c: MPI.Comm.fromhandle(c.handle)):
        assert goes_through_acoll(route(MPI.COMM_WORLD) if comm.rank else MPI.COMM_WORLD)
    assert goes_through_acoll(MPI.COMM_SELF)
    assert (type(comm), type(comm.Create_cart([2]))) == (MPI.Intracomm, MPI.Cartcomm)
    assert pkl5.Intracomm(comm).bcast(np.arange(10**5) + comm.rank, 1)[-1] == 10**5
    comm.barrier() if comm.rank else MPI.Comm.Barrier(comm)


@on_ranks(2, timeout=20)
def test_communicators_are_copied_and_pickled_as_in_mpi4py(comm):
    from mpi4py import MPI

    acoll.install()
    holder = types.SimpleNamespace(comm=MPI.COMM_WORLD)
    assert copy.deepcopy(holder).comm is comm.bcast(holder).comm is comm.allgather(holder)[0].comm is MPI.COMM_WORLD
    copyreg.pickle(MPI.Cartcomm, lambda grid: (list, (grid.dims,)))
    assert pickle.loads(pickle.dumps(comm.Create_cart([2]))) == [2]


@on_ranks(2, timeout=20)
def test_a_communicator_of_a_session_is_reached(comm):
    from mpi4py import MPI

    acoll.install()
    try:
        session = MPI.Session.Init()
    except NotImplementedError:  # Open MPI 5 has sessions, though it claims only MPI 3.1.
        return
    made = MPI.Intracomm.Create_from_group(session.Create_group("mpi://WORLD"))
    assert goes_through_acoll(made)
    made.Free()
    session.Finalize()


@on_ranks(2, timeout=20)
def test_an_excluded_communicator_stays_with_the_library(comm):
    from mpi4py import MPI

    from acollpy.fallback.methods import original

    acoll.install()
    for used in (False, True):
        shared, total = comm.Dup(), np.ones(1)
        assert not used or goes_through_acoll(shared)
        assert acoll.exclude(shared) is shared
        # Rank 1 calls as compiled code would.
        (original("Allreduce") if comm.rank else MPI.Comm.Allreduce)(MPI.Intracomm(shared), MPI.IN_PLACE, total)
        assert total[0] == 2 and shared.allgather(comm.rank) == [0, 1]
        shared.Free()
    assert goes_through_acoll(comm.Dup())
    with pytest.raises(TypeError, match="must be an mpi4py communicator"):
        acoll.exclude("world")


@on_ranks(2, timeout=20)
def test_arguments_that_only_mpi4py_takes_may_come_from_one_rank(comm):
    from mpi4py import MPI

    acoll.install()
    counts = [comm.rank, 1]
    unused = MPI.DATATYPE_NULL if MPI.get_vendor()[0] == "MPICH" else MPI.DOUBLE
    kinds = [MPI.DOUBLE if count else unused for count in counts]
    sent, got = np.full(2, comm.rank + 1.0), np.zeros(2)
    comm.Alltoallw([sent, counts, [0, 8], kinds], [got, counts, [0, 8], kinds])
    assert got.tolist() == [comm.rank, 2]


@on_ranks(2, timeout=20)
def test_the_root_of_a_short_or_empty_bcast_goes_on(comm):
    acoll.install()
    comm.Barrier()
    for count in (0, 1):
        assert comm.rank == 0 or comm.recv() == count
        comm.Bcast(np.zeros(count))
        if comm.rank == 0:
            comm.send(count, 1)


@on_ranks(2, timeout=20)
def test_a_call_ends_before_a_signal_handler_raises(comm):
    acoll.install()
    comm.Barrier()
    signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
    total = np.ones(1)
    if comm.rank:
        time.sleep(0.3)
        comm.Allreduce(None, total)
    else:
        with pytest.raises(ZeroDivisionError):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            comm.Allreduce(None, total)
            time.sleep(5)
    assert total[0] == 2 and goes_through_acoll(comm)


@on_ranks(2, timeout=20)
def test_a_nonblocking_collective_completes_among_messages(comm):
    from mpi4py import MPI

    acoll.install()
    total, note = np.ones(5), np.zeros(1)
    requests = [comm.Irecv(note), comm.Iallreduce(None, total), comm.Isend(np.ones(1), 1 - comm.rank), comm.Ibarrier()]
    assert {type(request) for request in requests} == {MPI.Request}
    MPI.Request.Waitall(requests)
    assert total.tolist() == [2] * 5 and note[0] == 1 and not any(requests)


@on_ranks(2, timeout=20)
def test_a_revoked_communicator_has_the_librarys_error(comm):
    from mpi4py import MPI

    acoll.install()
    if MPI.get_vendor()[0] != "Open MPI":  # The others revoke only in some builds.
        return
    for revoked, used in ((comm.Dup(), False), (comm.Dup(), True), (MPI.COMM_SELF.Dup(), True)):
        assert not used or goes_through_acoll(revoked)
        comm.Barrier()
        revoked.Revoke()
        with pytest.raises(MPI.Exception) as raised:
            revoked.Barrier()
        assert raised.value.Get_error_class() == MPI.ERR_REVOKED


@on_ranks(2, timeout=20)
def test_the_benchmark_still_times_mpi4pys_methods(comm):
    from commands import command

    def calls_of(algorithm):
        return sum(r.calls for r in acoll.stats() if (r.collective, r.algorithm) == ("alltoall", algorithm))

    acoll.install()
    before = calls_of("shm")
    status, text = command(comm, "bench", "alltoall", "--compare", "--algorithm", "bruck", "-m", "8:8", "-i", "5")
    assert status == 0 and calls_of("bruck") and calls_of("shm") == before, text


def test_where_the_engine_cannot_run_the_methods_are_mpi4pys():
    if vendor() == "Intel MPI":
        pytest.skip("Intel MPI refuses MPI_Init after a session")
    source = """
        import os
        import mpi4py
        mpi4py.rc.initialize = False
        import acoll
        from mpi4py import MPI
        acoll.install()
        if MPI.Get_version() >= (4, 0):
            session = MPI.Session.Init()
            made = MPI.Intracomm.Create_from_group(session.Create_group("mpi://WORLD"))
            made.Barrier()
            made.Ibarrier().Wait()
            assert not acoll.stats()
        MPI.Init()
        MPI.COMM_WORLD.Barrier()
        if (child := os.fork()) == 0:
            MPI.COMM_SELF.Barrier()
            os._exit(MPI.COMM_SELF.allreduce(0))
        assert os.waitpid(child, 0)[1] == 0
        MPI.Finalize()
        if MPI.Get_version() >= (4, 0):
            made.Barrier()
            made.Free()
            session.Finalize()
    """
    python(2, source)


@pytest.mark.parametrize(
    "difference", ["calls.update_type = lambda *_: None", "MPI.__pyx_capi__.pop('PyMPIDatatype_Get')"]
)
def test_where_private_parts_differ_it_says_so_once_and_leaves_the_methods_alone(difference):
    source = f"""
        import acoll
        from acollpy.runtime.engine import calls
        from dropin.probes import goes_through_acoll
        from mpi4py import MPI
        before = dict(vars(MPI.Comm))
        {difference}
        acoll.install()
        acoll.install()
        assert vars(MPI.Comm) == before and acoll.wrap(MPI.COMM_WORLD) is MPI.COMM_WORLD
        assert goes_through_acoll(MPI.COMM_WORLD) == {"update_type" in difference}  # By MPI's own names.
    """
    output = python(2, source).stdout
    assert output.count("acoll: can't speed up mpi4py") == 1 and f"Python {sys.version.split()[0]}" in output
