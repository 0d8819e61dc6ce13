"""How ranks reach each other's shared arrays, also where they can't map them."""

import os
import resource
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from launch import on_ranks
from mpi4py import MPI
from oracle import ran
from runtime.test_shared_arrays import MIB, pool_descriptor, status_bytes

import acoll


@pytest.mark.portable
@on_ranks(3, env={"ACOLL_SINGLE_COPY": "mapped"}, timeout=30)
def test_peers_map_them_with_no_help_from_the_kernel(comm):
    wrapped = acoll.wrap(comm)
    for turn in range(3):
        with acoll.shared_arrays():
            x = np.full(3 * 50_000 * (turn + 1), comm.rank + turn)
            y = np.empty_like(x)
        wrapped.Alltoall(x, y)
        assert (y.reshape(3, -1) == np.arange(3)[:, None] + turn).all()
    assert [(r.algorithm, r.transport, r.calls) for r in acoll.stats()] == [("direct", "mapped", 3)]


def exchange(comm, send, receive, turn):
    """Reads, writes and strided reads of the peer's arrays. Returns their transports."""
    rows = MPI.BYTE.Create_vector(len(send) // 4096, 2048, 4096).Commit()
    send[:] = np.resize(np.arange(251, dtype="u1"), len(send)) + turn
    own = send.copy()
    send += comm.rank
    transports = {ran(lambda: acoll.allreduce(comm, send, receive, algorithm="direct"))[2]}
    assert np.array_equal(receive, 2 * own + 1)
    strided, packed = [send, [1, 1], [0, 2048], [rows] * 2], [receive, [len(send) // 2] * 2, [0, len(send) // 2]]
    transports.add(ran(lambda: acoll.alltoallw(comm, strided, [*packed, [MPI.BYTE] * 2], algorithm="direct"))[2])
    wanted = own.reshape(-1, 2, 2048)[:, comm.rank].ravel()
    assert np.array_equal(receive, np.concatenate([wanted, wanted + 1]))
    rows.Free()
    return transports


def short_of_addresses(comm, otherwise):
    small, large = ([acoll.empty(size, "u1") for _ in range(2)] for size in (MIB, 200 * MIB))
    acoll.allreduce(comm, np.ones(MIB), np.ones(MIB))
    before = resource.getrlimit(resource.RLIMIT_AS)
    if comm.rank == 1:
        resource.setrlimit(resource.RLIMIT_AS, (status_bytes("VmSize") + 30 * MIB, before[1]))
    for _ in range(20):
        acoll.allreduce(comm.Dup(), *small)
    assert exchange(comm, *small, 1) == {"mapped"}
    large[0][:] = comm.rank + 1
    transport = ran(lambda: acoll.allreduce(comm, *large, algorithm="direct"))[2]
    assert large[1].min() == large[1].max() == 3 and transport == (otherwise if comm.rank == 1 else "mapped")

    rows, half = MPI.BYTE.Create_vector(1000, 3000, 200_000).Commit(), 3_000_000
    large[0][: 200_000 * 1000].reshape(1000, -1)[:, :6000] = np.arange(1000)[:, None] % 250 + comm.rank
    send, receive = [large[0], [1, 1], [0, 3000], [rows] * 2], [large[1], [half] * 2, [0, half], [MPI.BYTE] * 2]
    acoll.alltoallw(comm, send, receive, algorithm="direct")
    resource.setrlimit(resource.RLIMIT_AS, before)
    wanted = np.arange(1000)[:, None] % 250 + [0, 1]
    assert not (large[1][: 2 * half].reshape(2, 1000, -1).T - wanted).any()


def closed_descriptor(comm, otherwise):
    """The number is a file's now, which nobody may open for writing, let alone map."""
    with tempfile.TemporaryFile() as file:
        arrays, number = acoll.zeros((1024, MIB), "u1")[-2:], pool_descriptor()  # Past any window so far.
        file.truncate(4 << 30)
        os.dup2(file.fileno(), number)
        assert exchange(comm, *arrays, 2) == {otherwise}
        assert os.fstat(number).st_blocks == 0


@on_ranks(2, env={"ACOLL_SINGLE_COPY": "mapped"})
def test_what_cannot_be_mapped_whole_comes_through_small_windows(comm):
    short_of_addresses(comm, "mapped")


@on_ranks(2, env={"ACOLL_SINGLE_COPY": "mapped"})
def test_arrays_whose_descriptor_is_closed_go_through_the_segment(comm):
    closed_descriptor(comm, "segment")


@on_ranks(2, env={"ACOLL_SINGLE_COPY": "mapped,cma"})
def test_what_cannot_be_mapped_comes_by_cma(comm):
    short_of_addresses(comm, "cma")


@on_ranks(2, env={"ACOLL_SINGLE_COPY": "mapped,cma"})
def test_arrays_whose_descriptor_is_closed_go_by_cma(comm):
    closed_descriptor(comm, "cma")


@on_ranks(3, env={"ACOLL_SINGLE_COPY": "mapped"})
def test_threads_and_requests_share_the_windows_while_the_pool_grows(comm):
    def work(own, seed):
        kept = []
        for turn in range(8):
            kept.append(array := acoll.zeros(40 * MIB << turn % 3, "u1"))
            send, receive = array[-200_000:], array[:200_000]
            send[:] = seed + turn + own.rank
            if turn % 2:
                acoll.iallreduce(own, send, receive, algorithm="direct").wait()
            else:
                acoll.allreduce(own, send, receive, algorithm="direct")
            assert (receive == 3 * (seed + turn + 1)).all()

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work, [comm.Dup() for _ in range(3)], (10, 20, 30)))
    assert {record.transport for record in acoll.stats() if record.collective == "allreduce"} == {"mapped"}
