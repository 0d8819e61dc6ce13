"""libacoll without Python. make/soundness.mk builds the harnesses with sanitizers and for arm64 too."""

import shutil
import sys
from pathlib import Path

import pytest
from launch import MPIEXEC, TESTS, launcher, run

import acollpy


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder, cext = tmp_path_factory.mktemp("native"), TESTS.parent / "cext"
    library, mpi = Path(acollpy.__file__).parent, Path(MPIEXEC).parents[1]
    flags = ["-D_GNU_SOURCE", "-Wall", "-Werror", f"-I{cext}", f"-I{folder}", "-include", "exports.h"]
    links = [f"-L{library}", "-lacoll", f"-Wl,-rpath,{library}:{mpi / 'lib'}"]
    for command in (
        [sys.executable, cext / "header.py", folder],
        [mpi / "bin/mpicc", *flags, TESTS / "native/program.c", *links, "-o", folder / "program"],
    ):
        done = run(command)
        assert done.returncode == 0, done.stdout
    return folder / "program"


@pytest.mark.portable
@pytest.mark.parametrize("ranks", [2, pytest.param(3, marks=pytest.mark.crowded)])
def test_a_c_program_that_links_libacoll_has_every_collective_served(program, ranks):
    done = run([*launcher(ranks), program])
    assert done.returncode == 0 and f"22 collectives on {ranks} ranks: right" in done.stdout, done.stdout


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("cc") and shutil.which("make")), reason="needs cc and make")
def test_the_core_checks_bounds_and_runs_on_threads(tmp_path):
    done = run(["make", "-j2", "check-native", f"NATIVE={tmp_path}"], {"LD_PRELOAD": ""}, 240, TESTS.parent)
    assert done.returncode == 0 and "bounds: right" in done.stdout and "6 threads: right" in done.stdout, done.stdout
