"""Ranks spell one call in different ways. With mpi4py's meaning, acoll makes it all the same, and as mpi4py does."""

import array
import contextlib
import ctypes
import random
from itertools import accumulate

import numpy as np
import pytest
from launch import on_ranks, vendor  # noqa: F401

import acoll
from acollpy.model.collectives import TABLE, InPlace, Shape
from acollpy.model.reference import Layout


class ByDLPack:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


class Foreign:
    """Memory that only the library can read, as far as acoll knows."""

    def __init__(self, values):
        self.values, self.__cuda_array_interface__ = values, values.__array_interface__ | {"version": 2}


class Tensor(list):
    """Like torch's, it claims to be an integer whatever its shape."""

    def __index__(self):
        raise TypeError("only one element converts")


class Bits(ctypes.Structure):
    _fields_ = (("low", ctypes.c_int, 3), ("high", ctypes.c_int, 29))


def frozen(values):
    view = values.view()
    view.flags.writeable = False
    return view


# Each takes an array of ints, and gives its memory in another form. These tell their type.
TYPED = [
    lambda a: a,
    memoryview,
    ByDLPack,
    Foreign,
    lambda a: a.view(np.recarray),
    lambda a: (ctypes.c_int * len(a)).from_buffer(a),
    lambda a: a.reshape(2, -1).T if len(a) % 2 == 0 and len(a) else a,
    lambda a: memoryview(a.reshape(2, -1).T) if len(a) % 2 == 0 and len(a) else a,
]
UNTYPED = [
    lambda a: a.view(">i4"),
    lambda a: a.view("i2,u2"),
    lambda a: a.view("S4"),
    lambda a: ByDLPack(a.view("f2")),
    lambda a: (Bits * len(a)).from_buffer(a),
]
LISTS = [
    list,
    np.array,
    Tensor,
    lambda numbers: np.array(numbers, "i4").repeat(2)[::2],
    lambda numbers: np.array(numbers, ">u8"),
    lambda numbers: array.array("q", numbers),
    lambda numbers: dict(enumerate(numbers)),
    lambda numbers: list(map(np.int64, numbers)),
]


class Speller:
    """Makes one rank's buffers. Two with the same seed make the same ones, in different memory."""

    def __init__(self, seed, row, types):
        self.draw, self.row, self.types, self.arrays = random.Random(seed), row, types, []

    def keep(self, datatype):
        self.types.callback(datatype.Free)
        return datatype.Commit()

    def side(self, shape, counts, written):
        from mpi4py import MPI

        draw, total = self.draw, sum(counts)
        kind = draw.choice(["typed", "bare"] if self.row.reduces else ["typed", "bare", "spread", "absolute", "odd"])
        width = 2 if kind in ("spread", "odd") else 1
        self.arrays.append(np.arange(width * total + 2, dtype="i") + draw.randrange(1000))
        values = self.arrays[-1][1:-1]
        forms = TYPED + [frozen] * (not written) + UNTYPED * (kind != "bare")
        memory, datatype = draw.choice(forms)(values), draw.choice([MPI.INT, "i"])
        if kind == "bare" and shape is not Shape.TYPES:
            datatype = None
        elif kind == "spread":
            datatype = self.keep(MPI.INT.Create_resized(0, 8))
        elif kind == "absolute":
            memory, datatype = MPI.BOTTOM, self.keep(MPI.INT.Create_hindexed([1], [values.ctypes.data]))
        elif kind == "odd":  # Only the library can pack this one.
            cyclic = self.keep(MPI.INT.Create_darray(2, 1, [2], [MPI.DISTRIBUTE_CYCLIC], [1], [2]))
            datatype = self.keep(cyclic.Create_resized(0, 8))
        elif not total and draw.random() < 0.5:
            memory = draw.choice([None, MPI.BOTTOM, bytearray()])
        elif draw.random() < 0.2:
            memory = MPI.buffer.fromaddress(values.ctypes.data, values.nbytes)
        return self.described(shape, counts, memory, datatype, 4 * width)

    def described(self, shape, counts, memory, datatype, extent):
        from mpi4py import MPI

        draw, starts = self.draw, [0, *accumulate(counts[:-1])]
        listed = draw.choice(LISTS)
        if shape is Shape.TYPES:
            datatype = MPI.INT if isinstance(datatype, str) else datatype
            nothing = MPI.DATATYPE_NULL if MPI.get_vendor()[0] == "MPICH" else MPI.DOUBLE
            types = [datatype if count else draw.choice([datatype, nothing]) for count in counts]
            numbers = (listed(counts), listed([start * extent for start in starts]))
            return draw.choice([[memory, numbers, types], (memory, *numbers, tuple(types))])
        if shape is Shape.COUNTS:
            count, start = listed(counts), draw.choice([None, listed(starts)])
        else:
            count = sum(counts) if shape is Shape.SLICES else counts[0]
            count = draw.choice([count, np.int32(count), np.array(count), *[None] * (memory is not MPI.BOTTOM)])
            start = draw.choice([None, 0])
        forms = [[memory, count, start, datatype], (memory, (count, start), datatype), [memory, count, datatype]]
        return draw.choice(forms + [memory] * 3 * (count is None and datatype is None))

    def arguments(self, layout):
        from mpi4py import MPI

        row, draw = self.row, self.draw
        ignored = draw.choice([None, "anything", np.zeros(1)])
        if row.in_place is InPlace.ALWAYS:
            return {"buf": self.side(Shape.ONE, layout.sent or layout.received, not layout.sent)}
        absent = draw.choice([None, MPI.IN_PLACE, *[[MPI.IN_PLACE, 0, MPI.INT]] * (row.regular and not row.reduces)])
        stays = layout.in_place and row.in_place is InPlace.STAYS
        sbuf = rbuf = ignored
        if layout.sent:
            sbuf = absent if layout.in_place and not stays else self.side(row.input, layout.sent, False)
        if layout.in_place and row.in_place is InPlace.START:
            rbuf = self.side(row.input, layout.sent, True)
        elif layout.sources or not row.rooted:
            rbuf = absent if stays else self.side(row.output, layout.received or layout.sent, True)
        return {"sbuf": sbuf, "rbuf": rbuf, "counts": draw.choice(LISTS)(layout.sent)}


@contextlib.contextmanager
def nothing_forwarded():
    def by_library():
        return sum(record.calls for record in acoll.stats() if record.algorithm == "mpi")

    before = by_library()
    yield
    assert by_library() == before, "a call was left to the library"


@pytest.mark.portable
@pytest.mark.skipif("vendor() == 'Intel MPI'", reason="its own Gather into BOTTOM and Ialltoallw in place fail")
@on_ranks(1, 2, 3)
def test_any_mix_of_spellings_gives_the_result_of_mpi4py(comm):
    from mpi4py import MPI

    draw, wrapped = random.Random(comm.size), acoll.wrap(comm)
    for turn in range(24):
        for row in (row for row in TABLE if row.moves_data):
            counts = np.array([[draw.choice([0, 1, 2, 6, 700]) for _ in range(comm.size)] for _ in range(comm.size)])
            root, in_place = draw.randrange(comm.size), draw.random() < 0.3
            layout = Layout(row, comm.rank, comm.size, np.minimum(counts, counts.T), root, in_place)
            rest = {"op": draw.choice([MPI.SUM, MPI.MAX, MPI.BXOR]), "root": draw.choice([int, np.int8, float])(root)}
            if row.input is Shape.SLICES and not in_place and turn % 2:
                rest["counts"] = None
            results = []
            for which in (comm, wrapped):
                with contextlib.ExitStack() as types, nothing_forwarded():
                    speller = Speller(f"{turn} {row.name} {comm.rank}", row, types)
                    values = speller.arguments(layout) | rest
                    method = f"I{row.name}" if turn % 4 > 1 and comm.size > 1 else row.method
                    request = getattr(which, method)(*(values[name] for name in row.parameters))
                    if request is not None:
                        if which is wrapped:  # Some libraries go on using a datatype that was freed.
                            types.close()
                        request.Wait()
                results.append(speller.arrays)
            if row.reduces and (in_place or not layout.sources):  # MPI leaves open what lies beyond the result.
                results = [[arrays[-1][: 1 + sum(layout.received)]] for arrays in results]
            assert all(map(np.array_equal, *results)), (turn, row.name, values)


@pytest.mark.portable
@on_ranks(2, 3)
def test_a_rank_may_give_more_room_than_the_blocks_need(comm):
    from mpi4py import MPI

    n, me, wrapped = comm.size, comm.rank, acoll.wrap(comm)
    width, spread = 3 if me == 0 else 2, MPI.INT.Create_resized(0, 8).Commit()
    sent = np.full((n, 2), me, "i")
    with nothing_forwarded():
        for step, datatype in ((1, MPI.INT), (2, spread)):
            for method, given in [("Alltoall", sent), ("Alltoallv", sent), ("Gather", sent[0]), ("Gatherv", sent[0])]:
                room = np.full((n, width, step), -1, "i")
                wanted = room.copy()
                if me == 0 or method.startswith("All"):
                    wanted[:, :2, 0] = np.arange(n)[:, None]
                getattr(wrapped, method)(given, [room, datatype])
                assert np.array_equal(room, wanted), method
            room = np.full((3, step), -1, "i")
            wrapped.Scatterv(sent, [room, datatype])
            assert room[:, 0].tolist() == [0, 0, -1] and (room[:, 1:] == -1).all()
    spread.Free()


@on_ranks(2, 3)
def test_one_rank_may_send_from_where_it_receives(comm):
    from mpi4py import MPI

    n, me, wrapped = comm.size, comm.rank, acoll.wrap(comm)
    for row in (row for row in TABLE if row.moves_data and row.in_place is not InPlace.ALWAYS):
        layout = Layout(row, me, n, 4, root=n - 1)
        inputs, outputs = layout.lengths
        arena = np.arange(inputs + outputs + 1) + 100 * me
        arrays = [arena[:inputs], arena[1 if me == n - 1 else inputs :][:outputs]]
        with nothing_forwarded():
            rest = {"root": n - 1} if row.rooted else {}
            getattr(wrapped, row.method)(*layout.arguments(arrays, MPI.IN_PLACE, MPI.INT64_T), **rest)
        wanted = layout.expected(lambda rank, start, count: np.arange(start, start + count) + 100 * rank)
        assert layout.views(arrays)[1].tolist() == [value for block in wanted for value in block], row.name


@on_ranks(2)
def test_nothing_may_have_any_datatype(comm):
    from mpi4py import MPI

    wrapped, uncommitted = acoll.wrap(comm), MPI.INT.Create_indexed([1, 2], [0, 5])
    for datatype in (MPI.DATATYPE_NULL, uncommitted, MPI.CHAR, MPI.BYTE):
        nothing = [None, 0, datatype] if comm.rank else np.zeros(0)
        result = np.zeros(1)
        with nothing_forwarded():
            wrapped.Bcast(nothing)
            wrapped.Allreduce(nothing, nothing)
            wrapped.Allgatherv(nothing if comm.rank else np.ones(1), [result, [1, 0]])
        assert result == 1
    uncommitted.Free()
