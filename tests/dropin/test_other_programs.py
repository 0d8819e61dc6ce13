"""Ranks that may not run under acoll: those of other programs in the job, and those of other jobs."""

import sys

import pytest
from launch import launcher, mpiexec, run, vendor

pytestmark = pytest.mark.portable
ACOLL = ("-m", "acoll", "run")

# Each program tells the others its number, and then works alone.
COUPLED = """
import sys
import numpy as np
from mpi4py import MPI
{start}
world, number = MPI.COMM_WORLD, MPI.COMM_WORLD.Get_attr(MPI.APPNUM)
for shared in (MPI.Intracomm(world), world, world.Dup()):
    numbers = np.full(3, number)
    shared.Allgather(MPI.IN_PLACE, numbers)
    assert numbers.tolist() == shared.allgather(number) == {numbers}
    shared.Ibarrier().Wait()
own = world.Split(number)
if "acollpy" in sys.modules:
    from dropin.probes import goes_through_acoll
    assert goes_through_acoll(own) and (not {together} or goes_through_acoll(world))
"""


def job(*programs):
    words = [word for ranks, *arguments in programs for word in (":", "-n", ranks, sys.executable, *arguments)]
    done = run([*launcher(1)[:-2], *words[1:]])
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_a_communicator_shared_with_a_plain_program_stays_with_the_library():
    source = COUPLED.format(start="", numbers=[0, 0, 1], together=False)
    assert "acoll profile of 2 ranks" in job((2, *ACOLL, "--profile", "-c", source), (1, "-c", source))


def test_so_it_does_after_install():
    starts = ("", "import acoll; acoll.install()")
    plain, installed = (COUPLED.format(start=start, numbers=[0, 1, 1], together=False) for start in starts)
    job((1, "-c", plain), (2, "-c", installed))


def test_programs_that_are_all_under_acoll_run_share_it():
    source = COUPLED.format(start="", numbers=[0, 1, 1], together=True)
    job((1, *ACOLL, "-c", source), (2, *ACOLL, "-c", source))


SPAWNING = """
import sys
import numpy as np
from mpi4py import MPI
parent = MPI.Comm.Get_parent()
between = parent or MPI.COMM_WORLD.Spawn(sys.executable, [__file__], 1)
merged = between.Merge(high=bool(parent))
for comm in (merged, merged.Dup(), merged.Split(0, -merged.rank)):
    total = np.ones(1)
    comm.Allreduce(MPI.IN_PLACE, total)
    assert total[0] == comm.allreduce(1) == 3
    comm.Ibarrier().Wait()
own = merged.Split(bool(parent))
if not parent:
    from dropin.probes import goes_through_acoll
    assert goes_through_acoll(own)
merged.Barrier()
"""


def test_a_communicator_merged_with_a_spawned_job_stays_with_the_library(tmp_path):
    if vendor() == "Intel MPI":
        pytest.skip("Intel MPI spawns only over a fabric")
    (tmp_path / "spawning.py").write_text(SPAWNING)
    mpiexec(2, *ACOLL, tmp_path / "spawning.py")


POOL = """
from dropin.probes import goes_through_acoll
from mpi4py.futures import MPIPoolExecutor, get_comm_workers

def task(_):
    return get_comm_workers().size, goes_through_acoll(get_comm_workers())

if __name__ == "__main__":
    with MPIPoolExecutor(2, python_args=["-m", "acoll", "run"]) as pool:
        assert list(pool.map(task, range(2))) == [(2, True)] * 2
"""


@pytest.mark.crowded
@pytest.mark.parametrize(("ranks", "how"), [(1, ()), (3, (*ACOLL, "-m", "mpi4py.futures"))], ids=["spawned", "started"])
def test_the_workers_of_a_pool_of_futures_are_served(tmp_path, ranks, how):
    if ranks == 1 and vendor() == "Intel MPI":
        pytest.skip("Intel MPI spawns only over a fabric")
    (tmp_path / "pool.py").write_text(POOL)
    mpiexec(ranks, *how, tmp_path / "pool.py")


@pytest.mark.slow
def test_a_rank_says_why_it_may_be_waiting_for_a_program_that_a_script_has_picked():
    source = "from mpi4py import MPI; import time; MPI.COMM_WORLD.rank and time.sleep(12); MPI.COMM_WORLD.Barrier()"
    pick = 'if [ "${PMI_RANK:-$PMIX_RANK}" = 0 ]; then exec "$0" -m acoll run -c "$1"; else exec "$0" -c "$1"; fi'
    output = run([*launcher(2), "sh", "-c", pick, sys.executable, source], env={"ACOLL_TIMEOUT": 10}).stdout
    assert "didn't start with `acoll run`" in output, output
