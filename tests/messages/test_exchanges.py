"""Messages behave alike with and without acoll, on either side. The job without it shows that the checks are right."""

import sys
from pathlib import Path

import pytest
from launch import launcher, mpiexec, run
from messages import exchanges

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
