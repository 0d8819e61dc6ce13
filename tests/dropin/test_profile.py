"""`acoll run --profile`."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from dropin.test_ending import ENDINGS, PROLOGUE
from launch import launcher, mpiexec, run

ACOLL = (sys.executable, "-m", "acoll", "run")
PROGRAM = """\
import ctypes, os, sys, time
import numpy as np
from mpi4py import MPI
import acoll, solver
world, x = MPI.COMM_WORLD, np.ones(100)
backwards, other = world.Split(0, -world.rank), 1 - world.rank
for _ in range(4):
    time.sleep(0.25 * world.rank)
    solver.step(backwards, x)
world.Barrier(), world.Iallreduce(None, [np.zeros(2, "i"), MPI.TWOINT], MPI.MAXLOC).Wait()
world.Ibarrier().Wait()
world.Dup().Iallgather(None, x).Wait()
acoll.exclude(world.Dup()).Bcast(x)
world.Create_cart([2]).neighbor_allgather(1)
assert world.bcast("text") == "text" and world.sendrecv(other, other) == world.rank
MPI.Request.Waitall([world.Isend(x, other), world.Irecv(x.copy())])
file = MPI.File.Open(MPI.COMM_SELF, f"data{other}", MPI.MODE_CREATE | MPI.MODE_WRONLY)
file.Write_at(0, x)
file.Close()
acoll.scan(world, x, x)
assert ctypes.CDLL(sys.argv[1]).solve() == 0
os.chdir("site-packages")
"""
OCEAN = """
#include <mpi.h>
#include <unistd.h>
int solve(void) {
    double ones[4] = {1, 1, 1, 1}, sums[4], *shared;
    int rank, size;
    MPI_Request request;
    MPI_Win window;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(ones, sums, 4, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    MPI_Irecv(sums, 3, MPI_DOUBLE, rank ^ 1, 0, MPI_COMM_WORLD, &request);
    usleep(300000 * rank);
    MPI_Ssend(ones, 3, MPI_DOUBLE, rank ^ 1, 0, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_allocate_shared(16, 8, MPI_INFO_NULL, MPI_COMM_SELF, &shared, &window);
    MPI_Win_fence(0, window);
    MPI_Put(sums + 2, 2, MPI_DOUBLE, 0, 0, 2, MPI_DOUBLE, window);
    MPI_Win_fence(0, window);
    int wrong = shared[0] != 1 || shared[1] != size;
    return MPI_Win_free(&window) || wrong;
}
int main(int count, char **words) { return MPI_Init(&count, &words) || solve() || MPI_Finalize() ? 1 : count - 1; }
"""


def compiled(folder, name, *flags, source=OCEAN):
    (folder / "ocean.c").write_text(source)
    mpicc = shutil.which("mpicc", path=Path(sys.executable).parent) or "mpicc"
    done = run([mpicc, "ocean.c", *flags, "-o", name], cwd=folder)
    assert done.returncode == 0, done.stdout
    return folder / name


@pytest.fixture(scope="module")
def ocean(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("ocean"), "ocean")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("profile")
    (folder / "program.py").write_text(PROGRAM)
    (folder / "site-packages").mkdir()
    (folder / "site-packages/solver.py").write_text("def step(comm, x): comm.Allreduce(None, x)")
    (folder / "main.py").write_text("import sys; sys.path.append('site-packages'); import program")
    library = compiled(folder, "libocean.so", "-shared", "-fPIC")
    assert "profile" not in mpiexec(2, "--profile=a report", "main.py", library, under_acoll=True, cwd=folder).stdout
    return (folder / "a report").read_text()


def cells(report, start):
    """The first row that starts with these cells, which are given with one space between them."""
    rows = (re.split(r"  +", line) for line in report.splitlines())
    found = next((row for row in rows if f"{' '.join(row)} ".startswith(f"{start} ")), None)
    assert found, report
    return found


def test_it_opens_with_the_time_the_share_in_mpi_and_the_share_that_is_served(report):
    opening = r"acoll profile of 2 ranks: (\S+) s, (\S+)% of it in MPI, (\S+)% in calls that acoll serves\.\n(\S+)% "
    seconds, in_mpi, served, waiting = map(float, re.match(opening, report).groups())
    assert seconds > 1.3 and 0 < waiting <= served < in_mpi < 100
    assert float(cells(report, "collectives Python")[5].rstrip("%")) <= served


def test_it_sums_over_ranks_and_names_the_costly_line_and_the_late_rank(report):
    elapsed, waited = cells(report, "Allreduce 1 KiB shm 8 6.25 KiB")[5:]
    assert float(elapsed) >= float(waited) > 250 and "waited most for rank 1:" in report
    assert re.fullmatch(r"\S+/program.py:9, through \S+/solver.py:1", cells(report, f"Allreduce 8 {elapsed}")[3])


@pytest.mark.parametrize(
    ("row", "remark"),
    [
        ("Iallreduce 8 B mpi 2", "only the start is timed; acoll doesn't serve this op or datatype in such a call"),
        ("Iallgather 512 B mpi 2", "only the start is timed; no blocking call has set the communicator up yet"),
        ("Ibarrier 0 B shm 2", "only the start is timed"),
        ("Bcast - mpi 2 -", "acoll doesn't serve this communicator"),
    ],
)
def test_it_says_why_the_library_got_a_call_and_shows_no_wait_that_it_cannot_see(report, row, remark):
    assert cells(report, row)[6:] == ["-", remark]


def test_it_has_pythons_calls_of_every_kind_once(report):
    for row in ("sendrecv", "Waitall - - 2", "File_write_at 1 KiB mpi 2", "scan 1 KiB shm 2", "(set-up) - -"):
        assert cells(report, row)
    assert re.search(r"\nbcast .* objects +2 ", report) and cells(report, "messages Python 6")


def test_it_names_a_library_that_ctypes_has_loaded_and_the_line_that_called_it(report):
    for row in ("collectives libocean.so 2", "messages libocean.so 4", "waits libocean.so 2", "Allreduce 32 B shm 2"):
        assert cells(report, row)
    assert re.search(r"\nSsend +2 .*/program.py:21, through libocean.so \(solve\)\n", report)


@pytest.mark.portable
def test_it_shows_an_executables_calls_and_keeps_its_exit_code(ocean):
    done = run([*launcher(2), *ACOLL, "--profile", ocean, "a", "b", "c"])
    assert done.returncode == 3, done.stdout
    for row in (
        "Allreduce 32 B shm 2",
        "Ssend 32 B mpi 2 48 B",
        "Irecv - mpi 2 -",
        "Put 16 B mpi 2",
        "one-sided ocean 10",
    ):
        assert cells(done.stdout, row)


def test_it_names_the_caller_behind_a_binding_such_as_fortrans(tmp_path):
    binding = "#include <mpi.h>\nvoid mpi_barrier_(int *code) { *code = PMPI_Barrier(MPI_COMM_WORLD); }"
    main = "#include <mpi.h>\nvoid mpi_barrier_(int *);\n"
    main += "int main(void) { int code = MPI_Init(0, 0); mpi_barrier_(&code); return MPI_Finalize() || code; }"
    library = compiled(tmp_path, "libmpi_binding.so", "-shared", "-fPIC", source=binding)
    output = run([*launcher(1), *ACOLL, "--profile", compiled(tmp_path, "model", library, source=main)]).stdout
    assert cells(output, "collectives model") and "libmpi" not in output


def test_across_hosts_it_says_so_and_shows_no_waits(ocean):
    output = run([*launcher(2, hosts=2), *ACOLL, "--profile", ocean]).stdout
    waited, remark = cells(output, "Allreduce 32 B mpi 2")[6:]
    assert waited == "-" and remark.startswith("across nodes") and "No wait could be traced" in output


def test_a_program_reports_alone_beside_one_without_acoll(ocean):
    output = run([*launcher(1), *ACOLL, "--profile", ocean, ":", "-n", "1", ocean]).stdout
    assert "profile of 1 rank:" in output and "doesn't serve" in cells(output, "Allreduce - mpi 1")[7]


def test_for_a_packaged_application_it_names_the_packages_line(tmp_path):
    files = {
        "bin/app": "import app; app.main()",
        "site-packages/app.py": "import solver\ndef main(): solver.step()",
        "site-packages/solver.py": "from mpi4py import MPI\n\ndef step(): MPI.COMM_WORLD.Barrier()",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    source = "import runpy, sys; sys.path.append('site-packages'); runpy.run_path('bin/app')"
    (tmp_path / "bin/start").write_text(source)
    output = run([*ACOLL, "--profile", "bin/start"], cwd=tmp_path).stdout
    assert re.fullmatch(r"\S+/app.py:2, through \S+/solver.py:3", cells(output, "Barrier 1")[3])


@pytest.mark.parametrize("earlier", [False, True])
def test_a_file_after_a_space_gets_a_hint(tmp_path, report, earlier):
    if earlier:
        (tmp_path / "out.txt").write_text(report)
    done = run([*ACOLL, "--profile", "out.txt", "main.py"], cwd=tmp_path)
    assert done.returncode == 2 and "say --profile=out.txt" in done.stdout


def test_it_comes_after_the_programs_destructors():
    output = mpiexec(2, "--profile", "-c", PROLOGUE + ENDINGS["a destructor"], under_acoll=True).stdout
    assert output.count("<destructor>") == 2 and cells(output, "Alltoall 8 B shm 2")


def test_a_rank_that_leaves_early_is_missed_under_the_profiler_too():
    source = "from mpi4py import MPI\nfor _ in range(1 + MPI.COMM_WORLD.rank): MPI.COMM_WORLD.Barrier()"
    done = mpiexec(2, "--profile", "-c", source, under_acoll=True, check=False)
    assert done.returncode and "PeerLostError" in done.stdout
