"""acoll.Halo against NumPy on the whole array, which every rank of a test can make from the same seed."""

import array
import contextlib
import sys
import time
import tracemalloc
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from launch import duplicate, on_ranks, python

import acoll

NUMBERS = ["i1", "u2", "i4", "u8", "f2", "f4", "f8", "g", "c8", "c16"]
OTHERS = ["?", "M8[s]", "S3", "U2", [("a", "i2"), ("b", "f8")]]


class Partition:
    """Scattered ids in any order. Halos repeat ids and name their own; of 3 ranks or more, one owns nothing."""

    def __init__(self, comm, seed=0, total=60, by_owner=False):
        self.random, self.rank, self.total = np.random.default_rng(seed), comm.rank, total
        ids = self.random.permutation(np.unique(self.random.integers(-(2**62), 2**62, total)))
        owner = self.random.integers(0, comm.size - (comm.size > 2), total)
        self.owned = [np.flatnonzero(owner == rank) for rank in range(comm.size)]
        self.halos = [self.random.integers(0, total, self.random.integers(total)) for _ in range(comm.size)]
        if by_owner:
            self.halos = [halo[np.argsort(-owner[halo], kind="stable")] for halo in self.halos]
        self.halo = acoll.Halo(comm, ids[self.owned[self.rank]], ids[self.halos[self.rank]])

    def values(self, rows, shape, dtype):
        values = self.random.uniform(0, 120, (rows, *shape))
        return (values + 1j * values[::-1] if np.dtype(dtype).kind == "c" else values).astype(dtype)

    def check(self, shape=(3,), dtype="f4", place=np.copy, fetch=np.asarray, adding=(False, True)):
        owned, halo = self.owned[self.rank], self.halos[self.rank]
        for adds in adding:
            whole = self.values(self.total, shape, dtype)
            copies = [self.values(len(rows), shape, dtype) for rows in self.halos]
            x = place(np.concatenate([whole[owned], copies[self.rank]]))
            assert (self.halo.accumulate if adds else self.halo.exchange)(x) is None
            for rows, terms in zip(self.halos, copies, strict=True) if adds else ():
                np.add.at(whole, rows, terms)
            expected = np.concatenate([whole[owned], copies[self.rank] if adds else whole[halo]])
            assert np.array_equal(fetch(x), expected), (shape, dtype, adds)


def on_each_topology(comm):
    yield comm
    with duplicate(comm, ACOLL_RANKS_PER_NODE=max(comm.size // 2, 1)) as apart:
        yield apart


def inside_guards(values, step=1):
    room = np.full((2 * len(values), step * values.shape[1] + 2), 7, values.dtype)
    view = room[::-2, 1:-1:step]
    view[...] = values
    return view


def without_guards(view):
    values = view.copy()
    view[...] = 7
    assert (view.base == 7).all()
    return values


@on_ranks(1, 2, 4)
def test_rows_of_any_shape_and_dtype_equal_numpy_bit_for_bit(comm):
    for each in on_each_topology(comm):
        for by_owner in (False, True):
            partition = Partition(each, by_owner=by_owner)
            for dtype in NUMBERS:
                for shape in [(), (0,), (3,), (2, 5), (200,)]:
                    partition.check(shape, dtype)
            for dtype in OTHERS:
                partition.check((2,), dtype, adding=[False])


@on_ranks(2)
def test_every_row_size_and_large_blocks(comm):
    partition = Partition(comm)
    for width in [*range(1, 140), 1025, 70_001, 3]:
        partition.check((width,), "u1")


@on_ranks(2, 4)
def test_random_partitions(comm):
    for each in on_each_topology(comm):
        for seed in range(12):
            Partition(each, seed, total=1 + seed**3, by_owner=seed % 2).check()


@on_ranks(1, 2, 4)
def test_accumulate_is_the_adjoint_of_exchange(comm):
    for each in on_each_topology(comm):
        partition, random = Partition(each, total=500), np.random.default_rng(comm.rank)
        owned = len(partition.owned[comm.rank])
        x, y = random.integers(-999, 999, (2, owned + len(partition.halos[comm.rank]), 4))
        spread, summed = x.copy(), y.copy()
        partition.halo.exchange(spread)
        partition.halo.accumulate(summed)
        assert comm.allreduce(np.vdot(spread, y)) == comm.allreduce(np.vdot(x[:owned], summed[:owned])) != 0


@on_ranks(2, 4)
def test_each_rank_may_have_its_own_layout(comm):
    layouts = [
        (np.asfortranarray, np.asarray),
        (inside_guards, without_guards),
        (lambda values: inside_guards(values, step=2), without_guards),
        (lambda values: np.frombuffer(bytearray(b"." + values.tobytes()), "f4", offset=1).reshape(-1, 3), np.asarray),
    ]
    for each in on_each_topology(comm):
        partition = Partition(each, by_owner=True)
        for turn in range(len(layouts)):
            place, fetch = layouts[(turn + comm.rank) % len(layouts)]
            partition.check(place=place, fetch=fetch)


@pytest.mark.portable
@on_ranks(2)
def test_bfloat16_and_other_kinds_of_array(comm):
    import ml_dtypes

    class Foreign:
        def __init__(self, values):
            self.values, self.__dlpack__, self.__dlpack_device__ = values, values.__dlpack__, values.__dlpack_device__

    for each in on_each_topology(comm):
        partition = Partition(each, by_owner=True)
        partition.check(dtype=ml_dtypes.bfloat16)
        partition.check(dtype=ml_dtypes.bfloat16, place=np.asfortranarray)
        partition.check((), "f8", place=lambda values: array.array("d", values))
        partition.check(place=Foreign, fetch=lambda x: x.values)


@on_ranks(2, 4)
def test_ids_may_be_lists_ranges_unsigned_or_none_at_all(comm):
    ahead = (comm.rank + 1) % comm.size
    for owned, halo in [
        (range(2 * comm.rank, 2 * comm.rank + 2), [2 * ahead + 1]),
        (np.array([2**64 - 1 - comm.rank, comm.rank], "u8"), np.array([ahead], ">i2")),
    ]:
        x = np.array([0, comm.rank + 10, 0])
        acoll.Halo(comm, owned, halo).exchange(x)
        assert x.tolist() == [0, comm.rank + 10, ahead + 10]
    for each in on_each_topology(comm):
        nothing = acoll.Halo(each, [], [])
        nothing.exchange(np.empty((0, 3)))
        nothing.accumulate(np.empty(0))


@on_ranks(2, 4)
def test_bad_ids_on_one_rank_are_an_error_on_all_and_break_nothing(comm):
    last = comm.size - 1
    for owned, halo, kind, message in [
        ([last], [99], ValueError, f"id 99 is in halo_ids of rank {last}, but no rank owns it"),
        ([last], np.array([2**64 - 1], "u8"), ValueError, f"id {2**64 - 1} is in halo_ids"),
        ([last, 0], [], ValueError, f"id 0 is owned by both rank 0 and rank {last}"),
        ([last, last], [], ValueError, f"id {last} is owned twice by rank {last}"),
        ([-1], np.array([2**64 - 1], "u8"), ValueError, "must fit int64, or all uint64"),
        ([1.5], [], TypeError, f"owned_ids of rank {last} .* not dtype float64"),
        ([last], {0}, TypeError, f"halo_ids of rank {last} .* not a set"),
        ([last], [True], TypeError, "not dtype bool"),
        ([[last]], [], ValueError, r"shape \(1, 1\)"),
        ([last], [0, [1]], ValueError, "flat sequence"),
    ]:
        with pytest.raises(kind, match=message):
            acoll.Halo(comm, *((owned, halo) if comm.rank == last else ([comm.rank], [])))
    with pytest.raises(ValueError, match="no rank owns it"):
        acoll.Halo(comm, [], [5])
    Partition(comm).check()


@on_ranks(2)
def test_a_bad_array_is_refused_before_anything_is_sent(comm):
    halo = acoll.Halo(comm, [comm.rank], [1 - comm.rank])
    for method, x, kind, message in [
        (halo.exchange, np.zeros((3, 2)), ValueError, r"shape \(3, 2\), but needs 2 rows: 1 owned"),
        (halo.exchange, np.zeros(()), ValueError, "needs 2 rows"),
        (halo.exchange, [0, 1], TypeError, "x must be an array"),
        (halo.exchange, np.zeros(2, object), TypeError, "Python objects"),
        (halo.exchange, np.zeros(2, np.dtype("f4").newbyteorder()), ValueError, "byte-swapped"),
        (halo.accumulate, np.frombuffer(bytes(16)), ValueError, "read-only"),
        (halo.accumulate, np.zeros(2, bool), TypeError, "x has dtype bool"),
    ]:
        if comm.rank == 0:
            with pytest.raises(kind, match=message):
                method(x)
    x = np.array([comm.rank, -1])
    halo.exchange(x)
    assert x[1] == 1 - comm.rank


@pytest.mark.portable
@on_ranks(2)
def test_rows_of_different_sizes_are_a_mismatch(comm):
    for ranks_per_node in (1, 2):
        with duplicate(comm, ACOLL_RANKS_PER_NODE=ranks_per_node) as each:
            halo = acoll.Halo(each, [comm.rank], [1 - comm.rank])
            truncated = ranks_per_node == 1 and comm.rank == 0  # Between nodes the library finds that.
            with pytest.raises(acoll.Error if truncated else acoll.MismatchError, match=r"(?i)truncated|24"):
                halo.exchange(np.zeros((2, 3 + comm.rank)))
            with pytest.raises(acoll.Error, match="failed earlier"):
                halo.exchange(np.zeros((2, 3)))
            comm.Barrier()


@on_ranks(4)
def test_across_nodes_only_the_needed_rows_move_and_only_neighbours_wait(comm):
    def sent():
        return sum(record.bytes for record in acoll.stats() if record.collective == "neighbor_alltoallv")

    with duplicate(comm, ACOLL_RANKS_PER_NODE=1, ACOLL_TIMEOUT=60) as apart:
        halo = acoll.Halo(apart, range(100 * comm.rank, 100 * comm.rank + 100), [100 * (comm.rank ^ 1) + 7])
        x, before = np.full((101, 2), comm.rank, "i8"), sent()
        if comm.rank >= 2:  # These start only after the first two have finished.
            comm.Barrier()
        halo.exchange(x)
        if comm.rank < 2:
            comm.Barrier()
        assert x[100].tolist() == [comm.rank ^ 1] * 2
        assert sent() - before == 16


@on_ranks(2)
def test_across_nodes_a_missing_neighbour_times_out(comm):
    with duplicate(comm, ACOLL_RANKS_PER_NODE=1) as apart:
        from acollpy.runtime.context import context_of

        halo, x = acoll.Halo(apart, [comm.rank], [1 - comm.rank]), np.zeros(2)
        if comm.rank == 0:
            context_of(halo._graph).status.settings.timeout = 0.1  # Only now, so that the set-up has no limit.
            started = time.monotonic()
            with pytest.raises(acoll.CollectiveTimeout, match="rank 1"):
                halo.exchange(x)
            assert time.monotonic() - started >= 0.1
        comm.Barrier()
        if comm.rank == 1:
            halo.exchange(x)
        comm.Barrier()


@on_ranks(2)
def test_a_halo_gives_its_communicator_back(comm):
    halo = acoll.Halo(comm, [comm.rank], [1 - comm.rank])
    graph = halo._graph
    del halo
    assert not graph


@on_ranks(4)
def test_set_up_spreads_ids_that_share_a_stride_over_the_ranks(comm):
    for stride in (1, 4, 2**32):
        owned = (np.arange(20_000) + 20_000 * comm.rank) * stride
        tracemalloc.start()
        acoll.Halo(comm, owned, [0])
        peaks = comm.allgather(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert max(peaks) < 1.3 * min(peaks)


def test_without_the_engine_the_library_carries_the_rows():
    source = """
        import runpy, sys
        import numpy, pytest
        from mpi4py import MPI
        sys.platform = "darwin"
        partition = runpy.run_path("halo/test_halo.py")["Partition"](MPI.COMM_WORLD)
        assert "acollpy._engine" not in sys.modules
        for shape in [(), (0,), (2, 3)]:
            partition.check(shape)
    """
    python(2, source)


@on_ranks(2, 4)
def test_the_steps_for_a_gpu_with_numpy_standing_in_for_cupy(comm):
    class Device(contextlib.nullcontext):
        id = 0

    class Array(np.ndarray):
        device = Device()

        def get(self):
            return np.array(self)

        def set(self, values):
            self[...] = values

    def place(values):
        return SimpleNamespace(__cuda_array_interface__={}, values=values.view(Array))

    cupy = SimpleNamespace(
        ndarray=Array,
        cuda=mock.Mock(),
        asarray=lambda x: getattr(x, "values", x),
        empty=lambda *arguments: np.empty(*arguments).view(Array),
    )
    with mock.patch.dict(sys.modules, cupy=cupy):
        for each in on_each_topology(comm):
            partition = Partition(each)
            for shape in [(), (0,), (2, 5)]:
                partition.check(shape, place=place, fetch=lambda x: x.values)
    assert cupy.cuda.get_current_stream().synchronize.call_count == 12


@pytest.mark.gpu
@on_ranks(1, 2, 4)
def test_device_arrays(comm):
    import cupy

    for each in on_each_topology(comm):
        partition = Partition(each)
        for dtype in ("i4", "f2", "f4", "c16"):
            for shape in [(), (0,), (2, 5)]:
                partition.check(shape, dtype, place=cupy.asarray, fetch=cupy.asnumpy)
        partition.check(place=cupy.asarray if comm.rank % 2 else np.copy, fetch=cupy.asnumpy)
