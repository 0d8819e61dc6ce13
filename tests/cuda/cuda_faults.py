"""What must hold when the stand-in lacks something, or fails. Run on each rank: cuda_faults.py CASE..."""

import contextlib
import os
import signal
import sys
import time
import warnings
from unittest import mock

import cuda_cases
import numpy as np
import pytest
from cuda_cases import COLLECTIVES, algorithms, check, cupy
from cupy.cuda import compiler, nccl
from launch import duplicate
from mpi4py import MPI

import acoll
from acollpy.runtime.context import context_of

APART = {"ACOLL_RANKS_PER_NODE": 1}


@contextlib.contextmanager
def one_warning(comm, words):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    assert [words in str(warning.message) for warning in caught] == [True] * (comm.rank == 0), caught


def a_failed_set_up_falls_back_on_all_ranks(comm):
    os.environ |= {"FAKE_NCCL": "refuses"} | ({"FAKE_CUDA_NO_IPC": "1"} if comm.rank == 1 else {})
    with one_warning(comm, "CUDA IPC doesn't work"):
        assert check(comm, "allreduce", 10, "float32", None) == {"staged"}
    for algorithm, reason in {"direct": "on rank 1, CUDA IPC doesn't work", "nccl": "can't connect"}.items():
        with pytest.raises(ValueError, match=reason):
            check(comm, "allreduce", 10, "float32", algorithm)


def a_failed_compilation_falls_back_on_all_ranks(comm):
    os.environ |= {"FAKE_NVRTC_FAILS": "1"} if comm.rank == 0 else {}
    assert check(comm, "allreduce", 10, "int16", None) == {"staged"}
    with pytest.raises(ValueError, match="on rank 0, CuPy can't compile"):
        check(comm, "allreduce", 10, "int16", "direct")


def a_cuda_aware_library_gets_device_pointers(comm):
    from acollpy.cuda import aware

    os.environ["FAKE_CUDA_OPEN"], aware.missing = "1", lambda: None
    assert check(comm, "allreduce", 10, "float32", None) == {"direct"}
    for collective in COLLECTIVES:
        for in_place in (False, True):
            check(comm, collective, 1001, "float32", "mpi", in_place=in_place)
    with duplicate(comm, MV2_USE_CUDA=1, ACOLL_TIMEOUT=60) as other:  # New settings make the engine ask again.
        cuda_cases.ranks_may_mix_host_and_device_buffers(other)
        x = cupy.asarray(np.ones(4, np.float32)) if comm.rank else np.ones(4, np.float32)
        acoll.wrap(other).Allreduce(MPI.IN_PLACE, x)
        memory = MPI.buffer.fromaddress(x.data.ptr, x.nbytes) if comm.rank else x
        acoll.wrap(other).Iallreduce(MPI.IN_PLACE, [memory, MPI.FLOAT]).Wait()
        assert ((x.get() if comm.rank else x) == comm.size**2).all()


def staging_needs_no_cupy_and_says_once_what_is_missing(comm):
    del cupy.cuda.nccl
    sys.modules["cupy.cuda.nccl"] = sys.modules["cupy.cuda.nvrtc"] = None
    assert algorithms(comm) == ["staged"]
    with one_warning(comm, "acollpy[cuda12]"):
        for count in (1, 2):
            with duplicate(comm) as other:
                assert check(other, "allreduce", count, "float32", None) == {"staged"}
    cuda_cases.every_form_of_buffer_means_what_it_does_on_the_host(comm)


def only_a_rank_that_launches_a_kernel_compiles_it(comm):
    algorithm = "nccl" if cuda_cases.SEPARATE else "direct"
    for _ in range(2):
        assert check(comm, "allreduce", 10, "float32", None) == {algorithm}
    assert len(compiler.modules) == (algorithm == "direct" and comm.rank == 0)


def an_error_on_one_rank_reaches_the_others(comm):
    check(comm, "allreduce", 10, "float32", "direct")
    os.environ["FAKE_CUDA_NO_IPC"] = "1"
    with pytest.raises(acoll.PeerLostError if comm.rank else acoll.Error, match="rank 0" if comm.rank else "cuIpcOpen"):
        check(comm, "allreduce", 10, "float32", "direct")


@contextlib.contextmanager
def connected(comm, timeout=0, **variables):
    """A communicator on which NCCL has run, and a call on it that waits for its result."""
    x = cupy.asarray(np.ones(8, np.float32))
    with duplicate(comm, **variables) as other:
        acoll.wrap(other).Allreduce(MPI.IN_PLACE, x)
        context_of(other).status.settings.timeout = timeout
        yield other, lambda: acoll.wrap(other).Allreduce(MPI.IN_PLACE, x)
        comm.Barrier()
    assert cupy.cuda.get_current_stream().synchronize() is None


def without_a_kernel(call):
    """This rank's host takes part in the call, and its GPU doesn't."""
    with mock.patch.object(nccl.NcclCommunicator, "launch"):
        call()


def nccl_gives_up_on_a_rank_that_stays_away(comm):
    with connected(comm, 0.3, **APART) as (_, call):
        if comm.rank == 0:
            with pytest.raises(acoll.CollectiveTimeout, match=r"after 0.3 s"):
                call()


def nccl_gives_up_on_a_kernel_that_stays_away(comm):
    with connected(comm, 1, **APART) as (other, call):
        if comm.rank:
            without_a_kernel(call)
        else:
            with pytest.raises(acoll.CollectiveTimeout, match=r"allreduce by NCCL.* after 1 s"):
                call()
            with pytest.raises(acoll.CollectiveTimeout, match="failed earlier"):
                acoll.barrier(other)


def nccl_gives_up_on_its_own_set_up(comm):
    with duplicate(comm, FAKE_NCCL="stalls") as other:
        algorithms(other)
        context_of(other).status.settings.timeout = 1
        with pytest.raises((acoll.CollectiveTimeout, acoll.PeerLostError)):
            check(other, "allreduce", 10, "float32", "nccl")
        comm.Barrier()


def nccl_can_be_interrupted(comm):
    with connected(comm, **APART) as (_, call):
        if comm.rank:
            without_a_kernel(call)
        else:
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.3)
                call()


def an_error_inside_nccl_is_raised(comm):
    with connected(comm, **APART) as (_, call):
        if comm.rank:
            without_a_kernel(call)
        else:
            os.environ["FAKE_NCCL"] = "breaks"
            with pytest.raises(acoll.Error, match="NCCL_ERROR_REMOTE_ERROR"):
                call()


def nccl_notices_a_peer_that_fails_before_its_launch(comm):
    with connected(comm) as (_, call):
        if comm.rank == 0:
            with pytest.raises(acoll.PeerLostError, match="rank 1"):
                call()
        else:
            with (
                mock.patch.object(nccl.NcclCommunicator, "launch", side_effect=MemoryError),
                pytest.raises(MemoryError),
            ):
                call()


def waiting_for_nccl_keeps_mpi_going(comm):
    message, launch = np.ones(1 << 20), nccl.NcclCommunicator.launch

    def send_first(*arguments):
        time.sleep(0.1)
        comm.Ssend(message, 0)
        launch(*arguments)

    with connected(comm, 30, **APART) as (_, call):
        if comm.rank == 0:
            request = comm.Irecv(message, 1)
            call()
            request.Wait()
        else:
            with mock.patch.object(nccl.NcclCommunicator, "launch", send_first):
                call()


def a_result_that_nccl_never_wrote_cannot_be_used(comm):
    """Rank 0 has no GPU afterwards."""
    x = cupy.asarray(np.ones(8, np.float32))
    with duplicate(comm, **APART) as other:
        check(other, "allreduce", 8, "float32", "nccl")
        context_of(other).status.settings.timeout = 1
        if comm.rank:
            without_a_kernel(lambda: acoll.allreduce(other, x, x))
        else:
            acoll.allreduce(other, x, x)
            with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
                x.get()
            with pytest.raises(acoll.CollectiveTimeout, match="can't use its GPU"):
                acoll.allreduce(MPI.COMM_SELF, x[:4], x[4:])
        comm.Barrier()


if __name__ == "__main__":
    cuda_cases.main([globals()[name] for name in sys.argv[1:]])
