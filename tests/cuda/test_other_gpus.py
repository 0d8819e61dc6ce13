"""The memory of a GPU that isn't CUDA's reaches the MPI library untouched."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from launch import MPIEXEC, environment, launcher, run, vendor

HERE, MPICC = Path(__file__).parent, shutil.which("mpicc", path=Path(MPIEXEC).parent)
pytestmark = pytest.mark.skipif(not MPICC, reason="needs mpicc")
UNDER_ACOLL = [sys.executable, "-m", "acoll", "run"]


def build(*arguments):
    plain = environment({"LD_PRELOAD": ""})
    subprocess.run([MPICC, "-Wl,--no-as-needed", *map(str, arguments)], env=plain, check=True, timeout=120)


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    path = tmp_path_factory.mktemp("rocm") / "libhsa-runtime64.so.1"
    build("-shared", "-fPIC", f"-DLARGE_COUNTS={int(vendor() != 'Open MPI')}", HERE / "other_gpu.c", "-o", path)
    return path


def test_from_python(runtime):
    preload = f"LD_PRELOAD={os.environ.get('LD_PRELOAD', '')} {runtime}"
    done = run([*launcher(3), "env", preload, *UNDER_ACOLL, "-m", "mpi4py", HERE / "other_gpu_job.py"])
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("per_node", [3, 2], ids=["one node", "two nodes"])
def test_from_c(runtime, tmp_path, per_node):
    build(HERE / "other_gpu_caller.c", runtime, "-o", tmp_path / "caller")
    done = run([*launcher(3), *UNDER_ACOLL, tmp_path / "caller"], env={"ACOLL_RANKS_PER_NODE": per_node})
    assert done.returncode == 0 and "passed under acoll" in done.stdout, done.stdout
