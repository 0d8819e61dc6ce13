"""The package as users get it."""

import sys

import pytest
from launch import mpiexec, python, run

import acoll
import acollpy

USE = """
import numpy as np, acoll
from mpi4py import MPI

x = np.arange(2.0) + 2 * MPI.COMM_WORLD.rank
acoll.alltoall(MPI.COMM_WORLD, x, x)
assert list(x - MPI.COMM_WORLD.rank) == [0, 2]
"""


def test_importing_starts_nothing():
    heavy = {"mpi4py.MPI", "torch", "cupy", "matplotlib"}
    program = f"import sys; from acoll import *; print(sorted({heavy} & sys.modules.keys()))"
    assert run([sys.executable, "-c", program]).stdout == "[]\n"


def test_the_alias_has_the_public_names_and_no_others():
    assert {name for name in dir(acoll) if not name.startswith("_")} == set(acollpy.__all__)
    for name in set(acollpy.__all__) - {"AVG"}:
        assert getattr(acoll, name) is getattr(acollpy, name)
        assert callable(getattr(acoll, name)) and getattr(acoll, name).__doc__, name


def test_a_python_without_memfd_create_like_condas_gets_a_segment():
    check = "assert [record.transport for record in acoll.stats()] == ['segment']"
    python(2, f"import os\nvars(os).pop('memfd_create', None){USE}{check}")


def test_elsewhere_than_on_linux_calls_go_to_the_library():
    program = """
        import sys, numpy as np, pytest
        from mpi4py import MPI
        sys.platform = "darwin"
        import acoll
        sys.platform = "linux"

        comm, x = MPI.COMM_WORLD, acoll.zeros(2)
        x[:] = comm.rank
        acoll.alltoall(comm, x, x)
        assert list(x) == [0, 1]
        acoll.allreduce(comm, x + comm.rank, x, acoll.AVG)
        acoll.reduce(comm, None if comm.rank else x, x, root=1)
        acoll.bcast(comm, x, 1)
        acoll.barrier(comm, algorithm="mpi")
        assert list(x) == [1, 3]
        assert acoll.explain(comm, "alltoall", 8).algorithm == "mpi" and acoll.algorithms("bcast", comm) == ["mpi"]
        with pytest.raises(ValueError, match="need 64-bit Linux"):
            acoll.barrier(comm, algorithm="shm")
        assert "acollpy._engine" not in sys.modules
    """
    python(2, program)


@pytest.mark.portable
def test_info_reports_each_mechanism():
    report = mpiexec(2, "-m", "acoll", "info", env={"ACOLL_SINGLE_COPY": "xpmem,mapped"}).stdout
    rows = dict(line.split(None, 1) for line in report.splitlines() if line[:1].strip())
    assert rows["job"].startswith("2 ranks on 1 node")
    assert (rows["mapped"], rows["cma"]) == ("works", "turned off by ACOLL_SINGLE_COPY")
    assert rows["xpmem"] == "works" or "kernel module" in " ".join(report.split())


@pytest.mark.slow
def test_ninety_six_ranks():
    program = """
        from mpi4py import MPI
        from oracle import check

        assert check(MPI.COMM_WORLD, "alltoall", 64)[0].startswith("parallel_split")
        for algorithm in ("shm", "direct", "bruck", "parallel_split:factor=8,base=bruck"):
            check(MPI.COMM_WORLD, "alltoall", 1001, algorithm=algorithm)
        for collective in ("allreduce", "allgather", "bcast"):
            check(MPI.COMM_WORLD, collective, 5)
            check(MPI.COMM_WORLD, collective, 20_001)
    """
    python(96, program, timeout=600)
