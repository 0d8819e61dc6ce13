"""Case 14: where the system withholds a mechanism, all ranks fall back together, and say nothing."""

import os
import shutil
import sys
from pathlib import Path

import launch
import pytest
from faults.denial import forbid, with_own_shm
from faults.scenes import LONG
from launch import OVER_TCP, duplicate
from mpi4py import MPI
from oracle import check

import acoll
from acollpy.runtime.context import context_of

pytestmark = pytest.mark.portable
# The libraries are told not to use what the tests take away after they have started.
NO_LIBRARY_CMA = {"OMPI_MCA_smsc": "^cma", "MPIR_CVAR_CH4_CMA_ENABLE": 0, "I_MPI_SHM_CMA": 0, "UCX_TLS": "^cma"}


def run(ranks, function, prefix=(), env=None):
    if launch.run([*prefix, sys.executable, "-c", "import faults.denial as d; d.forbid('memfd_create')"]).returncode:
        pytest.skip("no rights for a seccomp filter or a mount namespace")
    source = f"from faults.test_denied import *; {function.__name__}(MPI.COMM_WORLD)"
    done = launch.run([*prefix, *launch.launcher(ranks), sys.executable, "-c", source], NO_LIBRARY_CMA | (env or {}))
    assert (done.returncode, done.stdout) == (0, "")


def transports(comm, shared=False, **settings):
    """Those that short and long calls take on a new communicator."""
    with duplicate(comm, **settings) as new:
        cases = [(name, count) for name in ("allreduce", "alltoall") for count in (4, LONG // 4)]
        used = {check(new, name, count, shared=shared)[1] for name, count in cases}
    assert all(theirs == used for theirs in comm.allgather(used))
    return used


def one_rank_has_no_cma(comm):
    if comm.rank == 1:
        forbid(os.environ["DENIED"])
    assert transports(comm) == {"segment"}
    assert transports(comm, shared=True) == {"segment", "mapped"}


def cma_is_denied_after_the_set_up(comm):
    check(comm, "alltoall", LONG)
    if comm.rank == 1:
        forbid("process_vm_readv", "process_vm_writev")
    for collective in ("alltoall", "allreduce", "bcast", "gather"):
        check(comm, collective, LONG // 4, algorithm="direct")


def one_rank_cant_reach_its_peer(comm):
    """The other node has to hear of that too."""
    with duplicate(comm, ACOLL_RANKS_PER_NODE=1) as apart:
        acoll.barrier(apart)
    if comm.rank == 1:
        forbid("shmat")
    for limit, nodes in [(2, (0, 1, 2, 2)), (4, (0, 1, 2, 3))]:
        with duplicate(comm, ACOLL_RANKS_PER_NODE=limit) as new:
            for collective in ("allreduce", "alltoall", "gather"):
                check(new, collective, 300)
            assert context_of(new).topology.node_of == nodes


def one_rank_has_no_segment(comm):
    if comm.rank == 1:
        forbid("shmget")
    assert transports(comm) == {"mpi"}


def fill_shm(comm, leaving):
    comm.Barrier()
    if comm.rank == 0:
        Path("/dev/shm/filler").unlink(missing_ok=True)
        with open("/dev/shm/filler", "wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage("/dev/shm").free - leaving)
    comm.Barrier()


def shm_fills_up(comm):
    for _ in range(50):  # The library, too, should have touched its pages there.
        comm.Alltoall(MPI.IN_PLACE, bytearray(LONG * comm.size))
    fill_shm(comm, 0)
    assert "mpi" not in transports(comm, shared=True)


def no_memfd_from_the_start(comm):
    forbid("memfd_create")
    assert "mpi" not in transports(comm, shared=True)


@pytest.mark.parametrize("name", ["process_vm_readv", "process_vm_writev"])
def test_cma_is_denied_to_one_rank(name):
    run(2, one_rank_has_no_cma, env={"DENIED": name})


def test_ranks_go_without_segments_if_one_cant_make_its_own():
    run(2, one_rank_has_no_segment)


@pytest.mark.crowded
def test_a_node_falls_apart_if_a_member_cant_attach():
    run(4, one_rank_cant_reach_its_peer)


def test_the_lender_copies_where_cma_is_denied_later():
    run(2, cma_is_denied_after_the_set_up)


def test_shared_arrays_are_plain_ones_without_memfd():
    run(2, no_memfd_from_the_start)


def test_dev_shm_is_small_and_then_full():
    if launch.vendor() == "Intel MPI":
        pytest.skip("Intel MPI itself dies of SIGBUS when /dev/shm is full")
    run(2, shm_fills_up, with_own_shm("64m"), OVER_TCP)


@launch.on_ranks(2)
def test_only_the_user_can_attach_a_segment_and_none_outlives_the_job(comm):
    def segments():
        return {line.split()[4] for line in Path("/proc/self/maps").read_text().splitlines() if "/SYSV" in line}

    before = segments()
    check(comm, "alltoall", 5000)
    own = segments() - before
    rows = [row.split() for row in Path("/proc/sysvipc/shm").read_text().splitlines()]
    modes = {row[rows[0].index("perms")] for row in rows if row[rows[0].index("shmid")] in own}
    assert modes == {"1600"}  # The 1 marks it for removal.


def test_under_yama_ranks_admit_their_common_parent_and_nobody_else(tmp_path):
    """Each rank has a shell of its own between it and the launcher."""
    source, double = launch.SUPPORT / "doubles/yama.c", tmp_path / "yama.so"
    assert launch.run(["cc", "-shared", "-fPIC", "-o", double, source]).returncode == 0
    scope = "mount -t tmpfs x /proc/sys/kernel && cd /proc/sys/kernel && mkdir yama && echo 1 > yama/ptrace_scope"
    prefix = ["unshare", "--mount", "sh", "-c", f'({scope}) && exec "$@"', "sh"]
    if launch.vendor() != "Open MPI" or launch.UNDER_ASAN or launch.run([*prefix, "true"]).returncode:
        pytest.skip("needs a mount namespace, and a library that leaves Yama alone")
    shell = ["sh", "-c", f'LD_PRELOAD={double} "$@"; exit $?', "sh", sys.executable, "-c"]
    program = "from faults.test_denied import *; assert 'cma' in transports(MPI.COMM_WORLD)"
    done = launch.run(
        [*prefix, *launch.launcher(2), *shell, program], OVER_TCP | NO_LIBRARY_CMA | {"YAMA_DOUBLE": tmp_path}
    )
    assert done.returncode == 0, done.stdout
    (first, second) = (int(path.read_text()) for path in tmp_path.glob("[0-9]*"))
    assert first == second > 1
