"""`acoll run --profile`."""

import re
import textwrap

from dropin.test_ending import ENDINGS, PROLOGUE
from launch import mpiexec

ACOLL = ("-m", "acoll", "run")
PROGRAM = """\
import os, time
import numpy as np
from mpi4py import MPI
import solver
world = MPI.COMM_WORLD
backwards = world.Split(0, -world.rank)
for _ in range(4):
    time.sleep(0.25 * (world.rank == 2))
    solver.step(backwards, np.ones(100))
backwards.Free()
world.Allreduce(None, [np.zeros(2, "i"), MPI.TWOINT], MPI.MAXLOC)
world.Ibarrier().Wait()
world.Create_cart([3]).neighbor_allgather(1)
assert world.bcast("text") == "text"
MPI.COMM_SELF.Barrier()
os.chdir("site-packages")
"""


def test_it_sums_over_ranks_and_names_the_costly_line_and_the_late_rank(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/solver.py").write_text("def step(comm, x): comm.Allreduce(None, x)")
    (tmp_path / "main.py").write_text("import sys; sys.path.append('site-packages'); import program")
    assert mpiexec(3, *ACOLL, "--profile=the table.txt", "main.py", cwd=tmp_path).stdout == ""
    table = (tmp_path / "the table.txt").read_text()
    assert table.startswith("acoll profile of 3 ranks")
    elapsed, waited = map(float, re.search(r"Allreduce +1 KiB +shm +12 +9.375 KiB +(\S+) +(\S+)", table).groups())
    assert elapsed >= waited > 250
    assert re.search(r"Allreduce +8 B +mpi +3 +24 B .* only the library has this op", table)
    assert re.search(r"Ibarrier +- +- +3 .* only the start is timed", table)
    assert re.search(r"neighbor_allgather +- +mpi +3 ", table) and re.search(r"\nbcast .* 3 ", table)
    assert re.search(rf"Allreduce +12 +{elapsed:.3f} +\S+/program.py:9, through solver\n", table)
    assert re.search(r"Barrier +0 B +\S+ +3 ", table) and "waited most for rank 2:" in table
    assert "Not seen: point-to-point" in table and "Such code is loaded" not in table


def test_it_names_compiled_code_that_can_call_mpi(tmp_path):
    source = """
        import shutil, sys, types, ctypes
        from mpi4py import MPI
        module = sys.modules["solver.core"] = types.ModuleType("solver.core")
        module.__file__ = shutil.copy(MPI.__file__, f"{sys.argv[1]}/core{MPI.COMM_WORLD.rank}.so")
        ctypes.CDLL(module.__file__)
    """
    output = mpiexec(1, *ACOLL, "--profile", "-c", textwrap.dedent(source), tmp_path).stdout
    assert "no collective was called" in output and "Such code is loaded (solver)" in output


def test_it_comes_after_the_programs_destructors():
    output = mpiexec(2, *ACOLL, "--profile", "-c", PROLOGUE + ENDINGS["a destructor"]).stdout
    assert output.count("<destructor>") == 2 and re.search(r"Alltoall +8 B +shm +2 ", output)


def test_a_rank_that_leaves_early_is_missed_under_the_profiler_too():
    source = "from mpi4py import MPI\nfor _ in range(1 + MPI.COMM_WORLD.rank): MPI.COMM_WORLD.Barrier()"
    done = mpiexec(2, *ACOLL, "--profile", "-c", source, check=False)
    assert done.returncode and "PeerLostError" in done.stdout
