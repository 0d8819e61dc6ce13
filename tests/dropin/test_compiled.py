"""The collectives of compiled code go through acoll, and give what the library gives."""

import json
import os
import re
import shutil
import sys
import sysconfig

import pytest
from dropin.building import ACOLL, SOURCES, build, job
from launch import python, vendor

pytestmark = pytest.mark.portable
ALL_SERVED = "<0 passed on"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("compiled")


@pytest.fixture(scope="module")
def program(folder):
    return build(folder / "collectives", SOURCES / "collectives.c")


@pytest.fixture(scope="module")
def module(folder):
    sources = SOURCES / "collectives.c", SOURCES / "module.c"
    return build(folder / "module.so", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", *sources)


def results(prefix):
    return [path.read_text().splitlines() for path in sorted(prefix.parent.glob(f"{prefix.name}-*"))]


@pytest.fixture(scope="module")
def expected(program, folder):
    assert ALL_SERVED not in job(2, program, folder / "library").stdout
    return results(folder / "library")


def test_an_executable_in_c(program, expected, tmp_path):
    assert job(2, *ACOLL, program, tmp_path / "out").stdout.count(ALL_SERVED) == 2
    assert results(tmp_path / "out") == expected


def test_an_executable_in_cxx_that_a_script_starts(expected, folder, tmp_path):
    program = build(folder / "cxx", "-xc++", "-no-pie", SOURCES / "collectives.c", "-xnone", wrapper="mpicxx")
    (script := tmp_path / "start").write_text(f'#!/bin/sh\ncd "$(dirname "$0")" && {program} "$@"\n')
    script.chmod(0o755)
    assert job(2, *ACOLL, script, "out").stdout.count(ALL_SERVED) == 2
    assert results(tmp_path / "out") == expected


def test_an_executable_with_the_abi_of_mpi_5(expected, folder, tmp_path):
    program = build(folder / "standard", SOURCES / "collectives.c", wrapper="mpicc_abi")
    assert job(2, *ACOLL, program, tmp_path / "out").stdout.count(ALL_SERVED) == 2
    assert results(tmp_path / "out") == expected


def test_without_threads_only_the_nonblocking_calls_are_passed_on(program, expected, tmp_path):
    assert re.search(r"<(\d+) passed on, \1 nonblocking>", job(2, *ACOLL, program, tmp_path / "out", "single").stdout)
    assert results(tmp_path / "out") == expected


@pytest.mark.crowded
@pytest.mark.parametrize("hosts", [None, 2])
def test_an_executable_on_three_ranks(program, tmp_path, hosts):
    job(3, program, tmp_path / "library")
    job(3, *ACOLL, program, tmp_path / "out", hosts=hosts)
    assert results(tmp_path / "out") == results(tmp_path / "library") != []


def test_an_executable_follows_the_settings(program, expected, tmp_path):
    output = job(2, *ACOLL, program, tmp_path / "out", env={"ACOLL_ALGORITHM": "barrier=mpi"}).stdout
    assert output.count("<2 passed on") == 2 and results(tmp_path / "out") == expected


def test_an_executable_follows_a_long_table_to_its_end(program, tmp_path):
    rules = [{"collective": "bcast", "min_ranks": k, "max_ranks": k, "algorithm": "shm"} for k in range(3, 2000)]
    rules.append({"collective": "barrier", "algorithm": "mpi"})
    (table := tmp_path / "table.json").write_text(json.dumps({"format": "acoll-tuning", "version": 1, "rules": rules}))
    assert job(2, *ACOLL, program, tmp_path / "out", env={"ACOLL_TUNING": table}).stdout.count("<2 passed on") == 2


LOADS = {
    "import": "from mpi4py import MPI; import module; assert module.passed_on == 0",
    "ctypes": "from mpi4py import MPI; assert ctypes.PyDLL('./module.so').every_collective(b'imported') == 0",
    "ctypes before mpi4py": "lib = ctypes.CDLL('./module.so'); from mpi4py import MPI; "
    "assert lib.every_collective(b'imported') == 0",
    "ctypes without mpi4py": "lib = ctypes.CDLL('./module.so'); "
    "lib.main(2, (ctypes.c_char_p * 3)(b'', b'imported')); assert lib.served() > 60",
}


@pytest.mark.parametrize("how", LOADS)
def test_a_library_that_python_loads_by(module, expected, tmp_path, how):
    shutil.copy(module, tmp_path)
    python(2, f"import ctypes; {LOADS[how]}", under_acoll=True, cwd=tmp_path)
    assert results(tmp_path / "imported") == expected


def test_install_reaches_a_library_that_has_made_calls_already(module, expected, tmp_path):
    source = f"""
        import ctypes, acoll
        from mpi4py import MPI
        work = ctypes.CDLL({str(module)!r}).every_collective
        assert work(b"before") > 60
        acoll.install()
        assert work(b"after") == 0
    """
    python(2, source, cwd=tmp_path)
    assert results(tmp_path / "after") == expected


def test_an_executable_meets_a_python_program(program, module, expected, tmp_path):
    source = f"import ctypes; from mpi4py import MPI; assert not ctypes.CDLL({str(module)!r}).every_collective(b'out')"
    assert ALL_SERVED in job(1, *ACOLL, program, "out", ":", "-n", 1, *ACOLL, "-c", source, cwd=tmp_path).stdout
    assert results(tmp_path / "out") == expected


def test_an_executable_leaves_a_program_without_acoll_to_the_library(program, expected, tmp_path):
    job(1, *ACOLL, program, "out", ":", "-n", 1, program, "out", cwd=tmp_path)
    assert results(tmp_path / "out") == expected


def test_a_python_that_a_script_starts_is_served_too():
    source = """if True:
        import array, ctypes
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        comm.Allreduce(MPI.IN_PLACE, total := array.array("d", [1]))
        comm.Iallgatherv(total, [both := array.array("d", [0, 0]), [1, 1]]).Wait()
        comm.Allreduce(MPI.IN_PLACE, [pair := array.array("i", [comm.rank] * 2), MPI.TWOINT], MPI.MAXLOC)
        assert [*both, *pair, *comm.allgather(comm.rank)] == [2, 2, 1, 1, 0, 1]
        import acoll
        assert {r.collective for r in acoll.stats() if r.algorithm != "mpi"} == {"allreduce", "allgather", "allgatherv"}
    """
    job(2, *ACOLL, "sh", "-c", '"$0" -c "$1"', sys.executable, source)


def test_ranks_meet_whichever_way_each_makes_the_call(folder):
    (source := folder / "total.c").write_text("""
        #include <mpi.h>
        void total(double *x) { MPI_Allreduce(MPI_IN_PLACE, x, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }
    """)
    source = f"""
        import ctypes, itertools, sys, acoll, numpy as np
        from mpi4py import MPI
        comm, x = MPI.COMM_WORLD, np.ones(1)
        ways = [
            lambda: comm.Allreduce(MPI.IN_PLACE, x),
            lambda: comm.Allreduce(MPI.IN_PLACE, [memoryview(x).cast("B"), 1, "d"]),
            lambda: acoll.allreduce(comm, x, x),
            lambda: ctypes.CDLL({str(build(folder / "total.so", "-shared", "-fPIC", source))!r}).total(x.ctypes),
        ]
        for pair in itertools.product(ways, ways):
            pair[comm.rank]()
        assert x == 2**16 and [(r.algorithm, r.calls) for r in acoll.stats()] == [("shm", 16)]

        class Late:
            def __del__(self, comm=comm):
                comm.Barrier()

        late = Late()
        if comm.rank:
            sys.excepthook = lambda *_: None  # It keeps the globals until Python has emptied the modules.
    """
    assert python(2, source, under_acoll=True).stdout == ""


@pytest.fixture(scope="module")
def errors(folder):
    return build(folder / "errors", SOURCES / "errors.c")


def test_errors_reach_the_communicators_handler(errors):
    output = job(2, *ACOLL, errors, "own").stdout
    for what in ("root", "count", "type", "op") if vendor() == "Open MPI" else ():
        assert output.count(f"<{what}: {what.upper()}, handled 1: >") == 2, output
    for what in ("mismatch", "request"):
        assert len(re.findall(rf"<{what}: OTHER, handled 1: acoll: .*allreduce\(16 bytes", output)) == 2, output


def test_the_default_handler_aborts_the_job_after_acolls_message(errors):
    done = job(2, *ACOLL, errors, "default", check=False)
    assert done.returncode and "<mismatch" not in done.stdout
    assert re.search(r"acoll: .*rank 1 (is )?in allreduce\(16 bytes", done.stdout), done.stdout


PROFILER = """
#include <mpi.h>
#include <stdio.h>
int MPI_Barrier(MPI_Comm comm) { return puts("<profiled>"), PMPI_Barrier(comm); }
"""


@pytest.mark.parametrize("how", ["preloaded", "linked"])
def test_a_profiler_keeps_its_calls(program, expected, tmp_path, how):
    (tmp_path / "profiler.c").write_text(PROFILER)
    profiler = build(tmp_path / "libprofiler.so", "-shared", "-fPIC", tmp_path / "profiler.c")
    if how == "linked":
        program = build(tmp_path / "linked", SOURCES / "collectives.c", profiler)
    preload = ["env", f"LD_PRELOAD={os.environ.get('LD_PRELOAD', '')} {profiler}"] * (how == "preloaded")
    output = job(2, *preload, *ACOLL, program, tmp_path / "out", env={"ACOLL_ALGORITHM": "barrier=mpi"}).stdout
    assert output.count("<profiled>") == 2 and results(tmp_path / "out") == expected


@pytest.mark.parametrize("binding", [77, 90, 2008], ids=["mpif.h", "use mpi", "use mpi_f08"])
def test_fortran(tmp_path, binding):
    """Wheels have no Fortran bindings, so this is for `make test-libraries`."""
    flags = f"-DBINDING={binding}", "-fallow-argument-mismatch", "-w"
    if vendor() == "Intel MPI":
        pytest.skip("the mpif90 of Intel's wheel finds neither its modules nor its library")
    program, library = (
        build(tmp_path / name, *flags, *kind, SOURCES / "collectives.F90", wrapper="mpif90")
        for name, kind in {"fortran": (), "fortran.so": ("-shared", "-fPIC")}.items()
    )
    for words in ([program], ["-c", f"import ctypes; ctypes.CDLL({str(library)!r}).main(0, None)"]):
        assert job(2, *ACOLL, *words).stdout.count("<8 served>") == 2
