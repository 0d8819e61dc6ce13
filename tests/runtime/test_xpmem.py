"""The XPMEM path, on a test double; and the bindings, on the real library if XPMEM_PREFIX says where it is."""

import os
import subprocess
from pathlib import Path

import pytest
from launch import TESTS, mpiexec, python

from acollpy.runtime import xpmem

PRELUDE = """
import ctypes, itertools
import numpy as np
from mpi4py import MPI
import acoll
from oracle import check, ran

comm = MPI.COMM_WORLD.Dup()
def number(name):
    return ctypes.c_int.in_dll(ctypes.CDLL("libxpmem.so.0"), f"double_{name}").value
"""


def with_library(folder, **more):
    # The MPI library would find the double too.
    hidden = {"OMPI_MCA_smsc": "^xpmem", "UCX_TLS": "^xpmem", "MPIR_CVAR_CH4_XPMEM_ENABLE": 0}
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    return {"LD_LIBRARY_PATH": path, **hidden, **more}


@pytest.fixture(scope="module")
def double(tmp_path_factory):
    folder = tmp_path_factory.mktemp("xpmem")
    command = [
        "cc",
        "-Wall",
        "-Werror",
        "-shared",
        "-fPIC",
        f"-Wl,-soname,{xpmem.LIBRARY}",
        "-o",
        folder / xpmem.LIBRARY,
    ]
    subprocess.run([*command, TESTS / "support/doubles/xpmem.c"], check=True, timeout=60)
    return folder


def test_every_direct_collective_goes_by_xpmem_with_a_bounded_cache(double):
    program = """
collectives = ("alltoall", "allgather", "allreduce", "reduce_scatter_block", "reduce", "bcast")
for collective, count, in_place in itertools.product(collectives, (50, 70_001), (False, True)):
    assert check(comm, collective, count, algorithm="direct", in_place=in_place, shared=True) == ("direct", "xpmem")

wholes = [acoll.empty(3 << 20, "u1") for _ in range(12)]
result = np.empty(3 * 9000, "u1")
for turn, whole in enumerate(wholes * 2):
    whole[:] = turn + comm.rank
    assert ran(lambda: acoll.alltoallv(comm, whole[turn:][: len(result)], result))[2] == "xpmem"
    assert list(result[::9000]) == [turn, turn + 1, turn + 2]
    assert number("attached") <= 4 * (comm.size - 1)

before = number("attaches")
for start in range(0, 50_000, 5_001):  # Hits inside the attachment that is there.
    whole[start : start + len(result)] = start % 200 + comm.rank
    acoll.alltoall(comm, whole[start : start + len(result)], result, algorithm="direct")
    assert list(result[::9000] - start % 200) == [0, 1, 2]
assert number("attaches") - before <= comm.size - 1

comm.Free()
assert number("attached") == number("granted") == 0
"""
    python(3, PRELUDE + program, env=with_library(double, ACOLL_SINGLE_COPY="xpmem"))


def test_all_ranks_fall_back_when_xpmem_fails_on_one(double):
    program = """
import os
from acollpy.runtime import xpmem

for function in ("make", "get", "attach"):
    os.environ["XPMEM_DOUBLE_FAILS"] = function if comm.rank == 1 else ""
    xpmem.start.cache_clear()
    fresh = comm.Dup()
    assert check(fresh, "alltoall", 50_000, algorithm="direct") == ("direct", "segment")
    fresh.Free()
"""
    python(3, PRELUDE + program, env=with_library(double, ACOLL_SINGLE_COPY="xpmem"))


@pytest.fixture
def real():
    if "XPMEM_PREFIX" not in os.environ:
        pytest.skip("XPMEM_PREFIX doesn't name an installation of libxpmem; see make test-xpmem")
    return Path(os.environ["XPMEM_PREFIX"])


def test_the_bindings_have_the_types_of_the_real_header(real):
    """C refuses a second declaration of another type, and xpmem.h brings the first."""
    functions = [line for line in xpmem.DECLARATIONS.splitlines() if not line.startswith("struct")]
    source = f"""
        #include <stddef.h>
        #include <xpmem.h>
        typedef __s64 id;
        _Static_assert(sizeof(id) == 8 && sizeof(struct xpmem_addr) == 16, "");
        _Static_assert(offsetof(struct xpmem_addr, offset) == 8, "");
        _Static_assert(XPMEM_PERMIT_MODE == 1 && XPMEM_RDWR == 2 && XPMEM_MAXADDR_SIZE == (size_t)-1, "");
        {" ".join(functions).replace("int64_t", "id")}
    """
    assert len(list(filter(None, functions))) == len(xpmem.FUNCTIONS)
    subprocess.run(
        ["cc", "-fsyntax-only", "-xc", f"-I{real}/include", "-"], input=source, text=True, check=True, timeout=60
    )


def test_the_real_library_is_loaded_and_asked(real):
    report = " ".join(mpiexec(2, "-m", "acoll", "info", env=with_library(real / "lib")).stdout.split())
    assert ("xpmem works" if os.path.exists("/dev/xpmem") else "is installed, but /dev/xpmem doesn't work") in report
    python(2, PRELUDE + 'check(comm, "alltoall", 50_000, algorithm="direct")', env=with_library(real / "lib"))
