"""Case 14: where the system withholds a mechanism, all ranks fall back together, and say nothing."""

import os
import shutil
import stat
import sys
from pathlib import Path

import launch
import pytest
from faults.denial import forbid, with_own_shm
from faults.scenes import LONG, Call, raises
from launch import OVER_TCP, duplicate
from mpi4py import MPI
from oracle import check

import acoll
from acollpy.runtime import segment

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


def one_rank_loses_each_in_turn(comm):
    for names in (["process_vm_writev"], ["process_vm_readv"]):
        if comm.rank == 1:
            forbid(*names)
        assert transports(comm) == {"segment"}
    assert transports(comm, shared=True) == {"segment", "mapped"}


def cma_is_denied_after_the_set_up(comm):
    if check(comm, "alltoall", LONG)[1] != "cma":
        return
    if comm.rank == 1:
        forbid("process_vm_readv")
    with raises(acoll.Error, "ACOLL_SINGLE_COPY" if comm.rank else "rank 1 gave up"):
        Call("alltoall", LONG)(comm)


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
    forbid("memfd_create")
    # For no rank's area, for the areas, for one rank's bulk buffers too, and for everything.
    for room, wanted in [(0, {"mpi"}), (100_000, {"segment"}), (600_000, {"segment"}), (8 << 20, None)]:
        fill_shm(comm, room)
        used = transports(comm, ACOLL_TIMEOUT=100 + room)  # Another setting, so a new segment.
        assert used == wanted if wanted else "mpi" not in used
        assert not list(Path("/dev/shm").glob("acoll*"))


def no_memfd_from_the_start(comm):
    forbid("memfd_create")
    assert "mpi" not in transports(comm, shared=True)


def test_cma_is_denied_to_one_rank():
    run(3, one_rank_loses_each_in_turn)


def test_cma_that_is_denied_later_is_an_error():
    run(2, cma_is_denied_after_the_set_up)


def test_shared_arrays_are_plain_ones_without_memfd():
    run(2, no_memfd_from_the_start)


def test_dev_shm_is_small_and_then_full():
    if launch.vendor() == "Intel MPI":
        pytest.skip("Intel MPI itself dies of SIGBUS when /dev/shm is full")
    run(2, shm_fills_up, with_own_shm("64m"), OVER_TCP)


@pytest.mark.parametrize("make", segment.MAKERS)
def test_only_the_user_can_open_a_segment(make):
    previous = os.umask(0)
    try:
        with make(4096) as offer:
            status = os.stat(offer.path)
            assert (stat.S_IMODE(status.st_mode), status.st_uid) == (0o600, os.getuid())
            with pytest.raises(FileNotFoundError):
                segment.accept(offer._replace(inode=offer.inode + 1))
    finally:
        os.umask(previous)
    assert not os.path.exists(offer.path)
