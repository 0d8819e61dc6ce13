"""Messages behave alike with and without acoll, on either side. The job without it shows that the checks are right."""

import sys
from pathlib import Path

import numpy as np
import pytest
from launch import launcher, mpiexec, on_ranks, run
from messages import exchanges
from mpi4py import MPI

pytestmark = pytest.mark.portable
PLAIN, ACOLL = ("-m", "mpi4py"), ("-m", "acoll", "run")
JOBS = {"acoll": (ACOLL, ACOLL), "mixed": (ACOLL, PLAIN), "plain": (PLAIN, PLAIN)}


@pytest.fixture(scope="module", params=JOBS)
def job(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    first, second = ([sys.executable, *how, exchanges.__file__, folder] for how in JOBS[request.param])
    return folder, run([*launcher(1), *first, ":", "-n", 1, *second], timeout=120).stdout


@pytest.mark.parametrize("check", exchanges.CHECKS)
def test_two_ranks_find_that(job, check):
    folder, output = job
    assert all(Path(folder, f"{check}-{rank}").exists() for rank in range(2)), output


def test_a_program_may_start_mpi_itself_and_do_without_numpy_and_matched_probes():
    source = """if True:
        import sys, mpi4py
        mpi4py.rc(initialize=False, recv_mprobe=MATCHES)
        from mpi4py import MPI
        MPI.Init()
        comm, thing = MPI.COMM_WORLD, [1j, "text", bytes(900_000), {"a": None}]
        assert comm.sendrecv(thing, 1 - comm.rank) == thing and "numpy" not in sys.modules
        if comm.rank:
            comm.send(__import__("numpy").arange(3), 0)
        else:
            print("got", comm.recv().sum())
        MPI.Finalize()
    """
    for matches in ("True", "False"):
        assert "got 3" in mpiexec(2, *ACOLL, "-c", source.replace("MATCHES", matches)).stdout


@on_ranks(2, under_acoll=True)
def test_nonblocking_collectives_advance_while_a_rank_waits_for_a_message(comm):
    def add(left, right, _):
        np.frombuffer(right)[:] += np.frombuffer(left)

    own, got = MPI.Op.Create(add, commute=True), np.zeros(1)
    comm.Barrier()
    for op in (MPI.SUM, own):
        for wait in (comm.recv, lambda: comm.Recv(got), lambda: comm.sendrecv(None, MPI.PROC_NULL)):
            ones, total = np.ones(300_000), np.zeros(300_000)
            request = comm.Iallreduce(ones, total, op)
            if comm.rank:
                request.Wait()
                comm.Send(got[:0], 0)
            else:
                wait()
                request.Wait()
            assert (total == 2).all()
    own.Free()
