"""What counts as a buffer, and what is refused before anything is sent."""

import array
import inspect

import ml_dtypes
import numpy as np
import pytest
from launch import on_ranks

import acoll


def blocks(comm, count=3, dtype="i8"):
    """An alltoall's input and the result that it must give."""
    whole = np.arange(comm.size * comm.size * count).reshape(comm.size, comm.size, count).astype(dtype)
    return whole[comm.rank].ravel(), whole[:, comm.rank].ravel()


class OnlyDLPack:
    def __init__(self, array, versioned=True):
        self._array, self._versioned = array, versioned

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, stream=None, **newer):
        if newer and not self._versioned:
            raise TypeError("unexpected keyword")
        return self._array.__dlpack__(**newer)


@pytest.mark.portable
@on_ranks(1, 3)
def test_every_kind_of_buffer_that_mpi4py_takes(comm):
    from mpi4py import MPI

    forms = [
        memoryview,
        OnlyDLPack,
        lambda a: OnlyDLPack(a, versioned=False),
        lambda a: [a, MPI.INT64_T],
        lambda a: (a, "q"),
        lambda a: [a, 3],
        lambda a: [a, None],
        lambda a: [a, 24, MPI.BYTE],
        lambda a: [a, (3, 0), MPI.INT64_T],
        lambda a: [a, 3, 0, MPI.INT64_T],
        lambda a: [MPI.buffer.fromaddress(a.ctypes.data, a.nbytes), MPI.INT64_T],
        lambda a: a.view(np.recarray),
    ]
    given, wanted = blocks(comm)
    for turn, form in enumerate(forms):
        result = np.zeros_like(given)
        assert acoll.alltoall(comm, form(given), forms[(turn + comm.rank) % len(forms)](result)) is None
        assert np.array_equal(result, wanted), turn
    result = bytearray(given.nbytes)
    acoll.alltoall(comm, given.tobytes(), result)
    assert result == wanted.tobytes()
    total = array.array("d", [0, 0])
    acoll.allreduce(comm, array.array("d", [1, 2]), total)
    assert list(total) == [comm.size, 2 * comm.size]


@on_ranks(1, 3)
def test_a_count_takes_part_of_an_array(comm):
    from mpi4py import MPI

    given, wanted = blocks(comm)
    result = np.full(len(given) + 5, -1)
    acoll.alltoall(comm, [np.append(given, 7), 3, MPI.INT64_T], [result, (3, 2), MPI.INT64_T])
    assert list(result) == [-1, -1, *wanted, -1, -1, -1]


@on_ranks(1, 3)
def test_every_way_to_say_in_place(comm):
    from mpi4py import MPI

    for spell in (lambda a: MPI.IN_PLACE, lambda a: None, lambda a: a, lambda a: a[:]):
        x, wanted = blocks(comm)
        acoll.alltoall(comm, spell(x), x)
        assert np.array_equal(x, wanted)
        x = np.ones(5)
        acoll.allreduce(comm, spell(x), x)
        assert (x == comm.size).all()
    whole = np.zeros((comm.size, 2))
    whole[comm.rank] = comm.rank + 1
    acoll.allgather(comm, whole[comm.rank], whole)
    assert list(whole[:, 1]) == list(range(1, comm.size + 1))


@on_ranks(2)
def test_arguments_by_keyword(comm):
    from mpi4py import MPI

    result = np.zeros(1)
    acoll.reduce(rbuf=result, comm=comm, root=1, op=MPI.MAX, sbuf=np.array([comm.rank + 1.0]), algorithm=None)
    acoll.bcast(comm, buf=result, root=np.int32(1))
    assert result == 2
    assert list(inspect.signature(acoll.reduce).parameters) == ["comm", "sbuf", "rbuf", "op", "root", "algorithm"]
    for call, message in [
        (lambda: acoll.alltoall(comm, result), "missing its argument 'rbuf'"),
        (lambda: acoll.alltoall(comm, result, result, "shm"), "at most 3 positional"),
        (lambda: acoll.barrier(comm, method="shm"), "unexpected keyword argument 'method'"),
        (lambda: acoll.bcast(comm, result, buf=result), "multiple values"),
        (lambda: acoll.barrier(comm, algorithm=3), "algorithm must be a name"),
        (lambda: acoll.barrier("world"), "comm must be an mpi4py communicator"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()


@on_ranks(1, 3)
def test_strided_arrays_count_in_index_order(comm):
    given, wanted = blocks(comm, 4)
    for turn in range(4):
        views = [
            lambda: np.zeros(2 * len(given), "i8")[::2],
            lambda: np.zeros(len(given), "i8")[::-1],
            lambda: np.zeros((comm.size * 2, 5), "i8")[:, 1:3],
            lambda: np.zeros((2, comm.size, 2), "i8").transpose(1, 0, 2),
        ]
        send, receive = views[turn](), views[(turn + comm.rank) % 4]()
        send[...] = given.reshape(send.shape)
        acoll.alltoall(comm, send, receive)
        assert np.array_equal(receive.ravel(), wanted)
        assert np.count_nonzero(receive.base) == np.count_nonzero(wanted)
        acoll.alltoall(comm, send, send)
        assert np.array_equal(send.ravel(), wanted)
    pairs = np.ones((5, 2))
    acoll.allreduce(comm, pairs[:, 0], pairs[:, 1])
    acoll.allreduce(comm, pairs[:, 1], pairs[:, 1])
    assert (pairs == [1, comm.size**2]).all()
    total = np.zeros(6)
    acoll.allreduce(comm, np.broadcast_to(np.float64(2), 6), total)
    assert (total == 2 * comm.size).all()


@on_ranks(3)
def test_dtypes_that_mpi_lacks_travel_as_bytes(comm):
    for dtype in ("i2,f8", "M8[s]", "m8[ns]", ml_dtypes.bfloat16, "S5", "U3", "f2"):
        given, wanted = blocks(comm, dtype=dtype)
        for algorithm in ("shm", "direct", "mpi", "bruck"):
            result = np.zeros_like(given)
            acoll.alltoall(comm, given, result, algorithm=algorithm)
            assert np.array_equal(result, wanted)


@on_ranks(2)
def test_scalars_empty_and_unaligned_arrays(comm):
    x = np.array(1.5)
    acoll.allreduce(comm, x, x)
    acoll.allreduce(comm, np.float64(2), total := np.empty(()))
    assert (x, total) == (3, 4)
    acoll.alltoall(comm, np.empty((0, 3)), np.empty((4, 0)))
    for algorithm in acoll.algorithms("allreduce", comm):
        odd = np.zeros(8 * 5000 + 1, "u1")[1:].view("f8")
        odd[:] = 1
        acoll.allreduce(comm, odd, odd, algorithm=algorithm)
        assert (odd == 2).all()


@pytest.mark.portable
@on_ranks(1, 2)
def test_bad_buffers_are_refused_and_the_output_is_untouched(comm):
    from mpi4py import MPI

    n = comm.size
    good, out = np.ones(4 * n), np.full(4 * n + 2, 7.0)
    fitting, frozen = out[: 4 * n], out[: 4 * n].view()
    frozen.flags.writeable = False
    counts, offsets = [4] * n, [4 * k for k in range(n)]
    refusals = [
        (acoll.alltoall, (good, frozen), ValueError, "rbuf is read-only"),
        (acoll.alltoall, (good, bytes(32 * n)), ValueError, "rbuf is read-only"),
        (acoll.allreduce, (MPI.IN_PLACE, frozen), ValueError, "rbuf is read-only"),
        (acoll.alltoall, (good, out[: 2 * n]), ValueError, "rbuf is too small"),
        (acoll.allgather, (good, out[: 2 * n]), ValueError, "rbuf is too small"),
        (acoll.allreduce, (good, out[:3]), ValueError, "rbuf is too small"),
        (acoll.reduce_scatter_block, (good, out[:3]), ValueError, "rbuf is too small"),
        (acoll.alltoall, ([good, 5, MPI.DOUBLE], fitting), ValueError, "sbuf is too small.*beyond the array"),
        (acoll.alltoall, (good, [fitting, 2**62, MPI.DOUBLE]), ValueError, "rbuf.*beyond the array"),
        (acoll.alltoall, (good, [fitting, 2**70, MPI.DOUBLE]), ValueError, "rbuf.*beyond the array"),
        (acoll.alltoall, ([good, -1, MPI.DOUBLE], fitting), ValueError, "sbuf has the negative count"),
        (acoll.alltoall, ([good, 1.5, MPI.DOUBLE], fitting), TypeError, "sbuf: a count must be an integer"),
        (acoll.alltoall, ([good, 4, float], fitting), TypeError, "sbuf: the datatype must be"),
        (acoll.alltoall, ([good, 4, MPI.DATATYPE_NULL], fitting), ValueError, "DATATYPE_NULL"),
        (acoll.alltoall, (out[2:], fitting), ValueError, "sbuf and rbuf overlap"),
        (acoll.allreduce, (out[1:-1], fitting), ValueError, "sbuf and rbuf overlap"),
        (acoll.alltoall, (good.astype(object), fitting), TypeError, "sbuf has dtype object"),
        (acoll.alltoall, (good.astype([("a", "O")]), fitting), TypeError, "sbuf has dtype.*Python objects"),
        (acoll.alltoall, (good.astype(">f8"), fitting), ValueError, "sbuf has the byte-swapped"),
        (acoll.alltoall, (good.reshape(2, -1).T, fitting), ValueError, r"sbuf is Fortran-ordered.*a\.T or \[a, type\]"),
        (acoll.alltoall, ([np.ones(8 * n)[::2], MPI.DOUBLE], fitting), ValueError, "sbuf is not contiguous"),
        (acoll.alltoall, ("text", fitting), TypeError, "sbuf must be an array"),
        (acoll.alltoall, ([1.0, 2.0, 3.0, 4.0, 5.0], fitting), ValueError, "sbuf is a list of 5 items"),
        (acoll.alltoall, (good, None), TypeError, "rbuf must be an array"),
        (acoll.allreduce, (good.astype("i8"), fitting), TypeError, "sbuf has dtype int64 and rbuf has float64"),
        (acoll.allreduce, (good, fitting, MPI.BOR), TypeError, "BOR is for integers and bool.*float64"),
        (acoll.allreduce, (good.view("i8"), fitting.view("i8"), acoll.AVG), TypeError, "AVG is for floats"),
        (acoll.allreduce, (good.view("D"), fitting.view("D"), MPI.MIN), TypeError, "MIN is for integers and floats"),
        (acoll.allreduce, (good.view("?"), fitting.view("?")), TypeError, "SUM is for integers.*bool"),
        (acoll.allreduce, (good.view("M8[s]"), fitting.view("M8[s]")), TypeError, "no number"),
        (acoll.allreduce, (good, fitting, "sum"), TypeError, "op must be an MPI.Op"),
        (acoll.bcast, (fitting, n), ValueError, f"root is {n}"),
        (acoll.reduce, (good, fitting, MPI.SUM, 0.0), TypeError, "root must be an integer"),
        (acoll.alltoallv, (good, [fitting, [*counts, 0]]), ValueError, f"rbuf has {n + 1} counts for {n} ranks"),
        (acoll.alltoallv, (good, [fitting, (counts, [k + 1 for k in offsets])]), ValueError, "rbuf is too small"),
        (acoll.alltoallv, (good, [fitting, (counts, [k - 1 for k in offsets])]), ValueError, "rbuf is too small"),
        (acoll.alltoallv, (out[1 : 4 * n + 1], fitting), ValueError, "sbuf and rbuf overlap"),
        (acoll.allgatherv, (good[:3], [fitting, counts]), ValueError, "rbuf is too large"),
        (acoll.alltoallw, (good, fitting), TypeError, "rbuf must be a list"),
        (acoll.gather, (good, out[:3], comm.rank), ValueError, "rbuf (is too small|has 3 elements)"),
        (acoll.scatter, (good, out[:3], comm.rank), ValueError, "rbuf is too small"),
        (acoll.gatherv, (good[:3], [fitting, counts], comm.rank), ValueError, "rbuf is too large"),
        (acoll.scatterv, ([good, counts], frozen[:4], comm.rank), ValueError, "rbuf is read-only"),
        (acoll.scan, (good, out[:3]), ValueError, "rbuf is too small"),
        (acoll.reduce_scatter, (good, out[:3], [3] * n), ValueError, f"add up to {24 * n} bytes"),
        (acoll.reduce_scatter, (good, out[:3], counts), ValueError, "rbuf is too small"),
        (acoll.reduce_scatter, (good, out[:4], [-4] * n), ValueError, "counts has the negative count"),
        (acoll.reduce_scatter, (MPI.IN_PLACE, fitting), TypeError, "in place needs counts"),
    ]
    if n > 1:
        refusals.append((acoll.gather, (MPI.IN_PLACE, fitting, 1 - comm.rank), TypeError, "only the root"))
        refusals.append((acoll.scatter, (good, None, 1 - comm.rank), TypeError, "only the root"))
        refusals.append((acoll.alltoall, (good[1:], fitting), ValueError, "sbuf has 7 elements.*2 equal blocks"))
    for function, arguments, kind, message in refusals:
        with pytest.raises(kind, match=message):
            function(comm, *arguments)
        assert (out == 7).all()
    acoll.alltoall(comm, good, fitting)
    assert (fitting == 1).all()


@on_ranks(2)
def test_strided_views_of_one_array_may_overlap(comm):
    values = np.arange(6.0)
    acoll.allreduce(comm, values[2::2], values[:4:2])
    assert values.tolist() == [4, 1, 8, 3, 4, 5]


@on_ranks(3)
def test_a_buffer_that_a_rank_has_no_use_for_is_ignored(comm):
    from mpi4py import MPI

    is_root, mine, whole = comm.rank == 1, np.full(2, comm.rank + 1.0), np.zeros(12)[::2]
    acoll.gather(comm, mine, whole if is_root else "anything", 1)
    whole *= 2
    acoll.scatter(comm, whole if is_root else None, MPI.IN_PLACE if is_root else mine, 1)
    assert (mine == [2, 2, 6][comm.rank]).all()
    acoll.exscan(comm, mine, whole[:2] if comm.rank else None)
    assert (whole[:2] == [0, 2, 4][comm.rank]).all()
    acoll.exscan(comm, mine, mine)
    assert (mine == [2, 2, 4][comm.rank]).all()


@on_ranks(2)
def test_calls_keep_no_references(comm):
    import sys

    from mpi4py import MPI

    a, b, strided = np.ones(4), np.ones(4), np.ones(8)[::2]
    before = list(map(sys.getrefcount, (a, b, strided, comm, MPI.DOUBLE)))
    for _ in range(5):
        acoll.alltoall(comm, [a, MPI.DOUBLE], strided)
        acoll.alltoallv(comm, [a, [2, 2]], memoryview(b))
        acoll.alltoallw(comm, [OnlyDLPack(a), [MPI.DOUBLE] * 2], [b, ([1, 1], [0, 8]), [MPI.DOUBLE] * 2])
        with pytest.raises(ValueError):
            acoll.allreduce(comm, a, [b, 9])
    assert list(map(sys.getrefcount, (a, b, strided, comm, MPI.DOUBLE))) == before


@pytest.mark.portable
@on_ranks(3)
def test_what_only_the_library_can_do_goes_there(comm):
    from mpi4py import MPI
    from oracle import ran

    pairs = np.array([(abs(comm.rank - 1), comm.rank)], "i4,i4")
    used = ran(lambda: acoll.allreduce(comm, MPI.IN_PLACE, [pairs, MPI.TWOINT], MPI.MINLOC, algorithm="mpi"))
    assert (pairs.item(), used) == ((0, 1), ("allreduce", "mpi", "mpi"))

    def append_digit(left, right, _datatype):
        right = np.frombuffer(right, "i8")
        right[:] = int(f"{np.frombuffer(left, 'i8')[0]}{right[0]}")

    op, x = MPI.Op.Create(append_digit, commute=False), np.array([comm.rank + 1])
    acoll.allreduce(comm, x, x, op)
    assert x == 123
    with pytest.raises(ValueError, match="only the MPI library can apply"):
        acoll.allreduce(comm, x, x, op, algorithm="shm")
    op.Free()

    side = comm.Split(comm.rank == 0)
    bridge = side.Create_intercomm(0, comm, int(comm.rank == 0))
    acoll.allreduce(bridge, np.array([comm.rank + 1]), x)
    assert x == (5 if comm.rank == 0 else 1)
    assert acoll.algorithms("allreduce", bridge) == [acoll.explain(bridge, "allreduce", 8).algorithm] == ["mpi"]
    with pytest.raises(ValueError, match="intercommunicators"):
        acoll.barrier(bridge, algorithm="shm")
    bridge.Free()
    side.Free()
    with pytest.raises(MPI.Exception):
        acoll.barrier(side)
