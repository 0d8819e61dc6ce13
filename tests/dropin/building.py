"""Builds the programs in compiled/ against the MPI library that the tests run on."""

import shutil
import sys
from pathlib import Path

import pytest
from launch import MPIEXEC, TESTS, launcher, run

SOURCES = TESTS / "dropin/compiled"
ACOLL = (sys.executable, "-m", "acoll", "run")


def _compile(*words):
    done = run(words, env={"I_MPI_ROOT": Path(MPIEXEC).parents[1]})
    assert done.returncode == 0, done.stdout


def build(target, *arguments, wrapper="mpicc"):
    """The program can call `served`."""
    if not (compiler := shutil.which(wrapper, path=Path(MPIEXEC).parent)):
        pytest.skip(f"this MPI has no {wrapper}")
    if not (served := target.with_name("served.o")).exists():
        cext = TESTS.parent / "cext"
        _compile(sys.executable, cext / "header.py", target.parent)
        _compile(
            "cc", "-c", "-fPIC", "-D_GNU_SOURCE", f"-I{cext}", f"-I{target.parent}", SOURCES / "served.c", "-o", served
        )
    _compile(compiler, served, *arguments, "-o", target, "-ldl", f"-Wl,-rpath,{Path(compiler).parents[1] / 'lib'}")
    return target


def job(ranks, *words, check=True, hosts=None, **options):
    done = run([*launcher(ranks, hosts), *words], **options)
    assert not check or done.returncode == 0, done.stdout
    return done
