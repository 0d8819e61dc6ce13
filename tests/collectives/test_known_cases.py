"""Inputs for which other collective libraries have given wrong results."""

import resource

import ml_dtypes
import numpy as np
import pytest
from launch import duplicate, on_ranks

import acoll

pytestmark = pytest.mark.portable
GIB = 1 << 30


def everywhere(comm):
    """The communicator, and one like it on several nodes."""
    yield comm
    with duplicate(comm, ACOLL_RANKS_PER_NODE=comm.size // 2) as spread:
        yield spread


def reduced(comm, values, dtype, op=None, count=1):
    x = np.full(count, values[comm.rank], dtype)
    acoll.allreduce(comm, x, x, op)
    return x


@pytest.mark.slow
@on_ranks(2, timeout=600)
def test_more_than_two_gibibytes(comm):
    from mpi4py import MPI

    def marks(array):
        return array[[0, GIB, 2 * GIB - 1, 2 * GIB, -1]].tolist()

    size = 2 * GIB + 8
    send, receive = np.empty(2 * size, "u1"), np.empty(2 * size, "u1")
    for algorithm in ("shm", "direct", "mpi", "node_aware"):
        send[:size] = 7 + comm.rank
        acoll.bcast(comm, send[:size], algorithm=algorithm)
        assert send[:size].min() == send[:size].max() == 7
    send[:size], send[size:] = 1 + 2 * comm.rank, 2 + 2 * comm.rank
    for algorithm in ("direct", "mpi", "pairwise"):
        receive[:] = 0
        acoll.alltoall(comm, send, receive, algorithm=algorithm)
        assert marks(receive[:size]) + marks(receive[size:]) == [1 + comm.rank] * 5 + [3 + comm.rank] * 5
    for algorithm, count in (("shm", 4), ("direct", size), ("mpi", 4), ("mpi", size)):
        receive[:] = 0
        layout = ([count] * 2, [0, size])
        acoll.alltoallv(comm, [send, layout, MPI.BYTE], [receive, layout, MPI.BYTE], algorithm=algorithm)
        assert receive[[0, count - 1, size, size + count - 1]].tolist() == [1 + comm.rank] * 2 + [3 + comm.rank] * 2
    for algorithm in ("direct", "mpi"):
        acoll.allgather(comm, send[:size], receive, algorithm=algorithm)
        assert marks(receive[:size]) + marks(receive[size:]) == [1] * 5 + [3] * 5
        acoll.allreduce(comm, send[:size], receive[:size], MPI.BXOR, algorithm=algorithm)
        assert receive[:size].min() == receive[:size].max() == 2


@pytest.mark.slow
@on_ranks(2, timeout=600)
def test_a_gibibyte_is_reduced_in_bounded_memory(comm):
    def peak_mib():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    send, receive = np.ones(GIB // 4, "f4"), np.ones(GIB // 4, "f4")
    with open("/proc/self/clear_refs", "w") as control:
        control.write("5")  # Resets the peak.
    before = peak_mib()
    for algorithm in ("direct", "shm", "ring", "rabenseifner"):
        acoll.allreduce(comm, send, receive, algorithm=algorithm)
        acoll.allreduce(comm, receive, receive, algorithm=algorithm)
        assert receive.min() == receive.max() == 4
        assert peak_mib() - before < 16, algorithm


@on_ranks(2)
def test_a_bcast_from_ints_to_a_vector_of_them(comm):
    from mpi4py import MPI

    for spread in everywhere(comm):
        for n in (3, 100_000):
            vector = MPI.INT.Create_vector(n, 1, 2).Commit()
            a, b = np.arange(n, dtype="i4"), np.full(2 * n, -1, "i4")
            acoll.bcast(spread, [b, 1, vector] if comm.rank else [a, n, MPI.INT])
            assert comm.rank == 0 or (np.array_equal(b[::2], a) and (b[1::2] == -1).all())
            vector.Free()


@on_ranks(4)
def test_alltoallv_in_place_with_an_idle_rank(comm):
    from mpi4py import MPI

    for spread in everywhere(comm):
        for algorithm in acoll.algorithms("alltoallv", spread):
            counts = [20_000 * (comm.rank != 1 and peer != 1) for peer in range(4)]
            x = np.full(sum(counts), comm.rank)
            acoll.alltoallv(spread, MPI.IN_PLACE, [x, counts], algorithm=algorithm)
            assert np.array_equal(x, np.repeat(range(4), counts))


@on_ranks(4)
def test_all_ranks_get_the_same_bits(comm):
    for spread in everywhere(comm):
        for algorithm in [None, *(name for name in acoll.algorithms("allreduce", spread) if name != "mpi")]:
            for count in (1, 5, 40_001):
                x = np.full(count, [1e8, 1, -1e8, 1][comm.rank], "f4")
                acoll.allreduce(spread, x, x, algorithm=algorithm)
                assert len(set(comm.allgather(x.tobytes()))) == 1, algorithm


@on_ranks(2)
def test_integers_wrap_and_nan_spreads(comm):
    from mpi4py import MPI

    for spread in everywhere(comm):
        assert (reduced(spread, [16384, 16384], "i2", count=67) == -32768).all()
        assert (reduced(spread, [200, 200], "u1", count=67) == 144).all()
        assert reduced(spread, [0, 2**64 - 1], "u8", MPI.MIN) == 0
        for dtype in ("f2", ml_dtypes.bfloat16, "f4", "f8", "g"):
            for values in ([np.nan, 1], [1, np.nan]):
                assert np.isnan(reduced(spread, values, dtype, MPI.MAX, 67)).all()
                assert np.isnan(reduced(spread, values, dtype, MPI.MIN, 67)).all()


@on_ranks(2)
def test_half_types_are_summed_on_every_mpi(comm):
    for spread in everywhere(comm):
        for dtype in ("f2", ml_dtypes.bfloat16):
            assert (reduced(spread, [1.5, 2.25], dtype, count=67) == 3.75).all()
    with pytest.raises(ValueError, match="MPI has no float16"):
        acoll.allreduce(comm, None, np.ones(1, "f2"), algorithm="mpi")


@on_ranks(2)
def test_fortran_and_c_order_match_by_index(comm):
    values = np.arange(6.0).reshape(2, 3)
    x = values.copy(order="CF"[comm.rank])
    acoll.allreduce(comm, x, x)
    assert np.array_equal(x, 2 * values)
    for root in (0, 1):
        x[...] = values * (comm.rank == root)
        acoll.bcast(comm, x, root)
        assert np.array_equal(x, values)
    with pytest.raises(ValueError, match="Fortran-ordered"):
        acoll.alltoall(comm, np.asfortranarray(values), np.empty(6))


@on_ranks(2)
def test_a_read_only_array_can_be_sent_but_not_received(comm):
    for count in (2, 100_000):
        frozen, result = np.full(count, comm.rank + 1.0), np.zeros(count)
        frozen.flags.writeable = False
        acoll.alltoall(comm, frozen, result)
        assert result[[0, -1]].tolist() == [1, 2]
        acoll.bcast(comm, result if comm.rank else frozen)
        assert comm.rank == 0 or (result == 1).all()
        with pytest.raises(ValueError, match="rbuf is read-only"):
            acoll.alltoall(comm, result, frozen)


@on_ranks(8)
def test_the_librarys_alltoall_stays_in_place_on_a_rank_that_packs(comm):
    """From 8 ranks on, MPICH has another algorithm for short blocks unless they are in place."""
    x = np.zeros(2 * comm.size)[::2] if comm.rank == 1 else np.zeros(comm.size)
    x[:] = 100 * comm.rank + np.arange(comm.size)
    acoll.alltoall(comm, None, x, algorithm="mpi")
    assert x.tolist() == [100 * rank + comm.rank for rank in range(comm.size)]
