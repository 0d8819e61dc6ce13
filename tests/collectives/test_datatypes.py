"""A datatype means to acoll what it means to the library's Pack and Unpack."""

import contextlib
import random

import numpy as np
import pytest
from launch import on_ranks

import acoll

ARENA = 1 << 16


def nested(draw, depth, types):
    """A datatype from every constructor, regular about half of the time."""
    from mpi4py import MPI

    if depth == 0:
        return draw.choice([MPI.INT, MPI.INT, MPI.BYTE, MPI.DOUBLE, MPI.SHORT_INT, MPI.DOUBLE_INT])
    base, n, length = nested(draw, depth - 1, types), draw.choice([0, 1, 2, 3, 4, 6]), draw.choice([0, 1, 1, 1, 2, 3])
    first, inner, outer = draw.randint(-3, 3), draw.randint(-4, 4), draw.randint(-9, 9)
    places = [first + k % 2 * inner + k // 2 * outer + (draw.random() < 0.05) for k in range(n)]
    lengths, offsets = [length + (draw.random() < 0.1) for _ in places], [8 * place for place in places]
    sizes = [draw.randint(1, 3) for _ in range(draw.randint(1, 3))]
    starts = [draw.randrange(size) for size in sizes]
    kept = [draw.randint(1, size - start) for size, start in zip(sizes, starts, strict=True)]
    other = nested(draw, draw.randrange(depth), types)
    made = draw.choice([
        base.Dup,
        lambda: base.Create_contiguous(n),
        lambda: base.Create_vector(n, length, abs(inner)),
        lambda: base.Create_hvector(n, length, 8 * outer),
        lambda: base.Create_indexed(lengths, places),
        lambda: base.Create_hindexed(lengths, offsets),
        lambda: base.Create_indexed_block(length, places),
        lambda: base.Create_hindexed_block(length, offsets),
        lambda: base.Create_resized(8 * first, 8 * abs(outer)),
        lambda: base.Create_subarray(sizes, kept, starts, draw.choice([MPI.ORDER_C, MPI.ORDER_F])),
        lambda: MPI.Datatype.Create_struct(lengths, offsets, [draw.choice([base, base, other]) for _ in places]),
        lambda: base.Create_darray(2, 1, [4], [MPI.DISTRIBUTE_CYCLIC], [1], [2]),
    ])()  # fmt: skip
    types.callback(made.Free)
    return made if made.size else base


@pytest.mark.portable
@on_ranks(1)
def test_nested_datatypes_give_the_bytes_that_the_library_packs(comm):
    from mpi4py import MPI

    draw, arena = random.Random(1), np.random.default_rng(1).integers(0, 256, 2 * ARENA, "u1")
    for _ in range(3000):
        with contextlib.ExitStack() as types:
            datatype, count = nested(draw, draw.randint(1, 3), types), draw.randint(1, 3)
            if not datatype.is_predefined:
                datatype.Commit()
            if abs(datatype.true_lb) + datatype.true_extent + count * abs(datatype.extent) >= ARENA:
                continue
            spec = [MPI.buffer.fromaddress(arena[ARENA:].ctypes.data, 0), count, datatype]
            ours, theirs = (np.zeros(count * datatype.size, "u1") for _ in range(2))
            MPI.COMM_SELF.Sendrecv(spec, 0, 0, [theirs, MPI.PACKED], 0)
            acoll.wrap(comm).Allgather(spec, ours)
            assert np.array_equal(ours, theirs), datatype.decode()


@pytest.mark.portable
@on_ranks(1)
def test_types_on_a_grid_need_no_packing_by_the_library(comm):
    """The library refuses to pack a type that isn't committed."""
    from mpi4py import MPI

    item, cube = MPI.DOUBLE, np.arange(120.0).reshape(4, 5, 6)
    corner = cube[1:3, 1:4, 2:4]
    places = corner.astype(int)[..., 0].ravel().tolist()
    rows, pair = item.Create_vector(3, 2, 6), item.Create_contiguous(2)
    plane = rows.Create_resized(0, 240)
    planes = plane.Create_vector(2, 1, 1)
    for datatype in [
        item.Create_indexed([2] * 6, places),
        item.Create_indexed_block(1, corner.astype(int).ravel().tolist()),
        item.Create_hindexed([0, *[2] * 6], [0, *(8 * place for place in places)]),
        planes.Create_hindexed_block(1, [8 * places[0]]),
        MPI.Datatype.Create_struct([1, 1], [8 * places[0], 8 * places[3]], [rows, plane]),
        MPI.Datatype.Create_struct([2, 1] * 3, [8 * place for place in places], [item, pair] * 3),
    ]:
        flat = np.zeros(corner.size)
        acoll.allgather(comm, [cube, 1, datatype], flat)
        assert np.array_equal(flat, corner.ravel())
        datatype.Free()
    for datatype in (rows, pair, plane, planes):
        datatype.Free()


@on_ranks(1)
def test_there_is_no_limit_to_the_fortran_types(comm):
    from mpi4py import MPI

    values, total = np.arange(4.0), np.zeros(4)
    for exponent in range(38, 307) if MPI.get_vendor()[0] == "Open MPI" else [38]:
        datatype = MPI.Datatype.Create_f90_real(10, exponent)
        total[:] = 0
        acoll.allreduce(comm, [values, datatype], [total, datatype], acoll.AVG)
        assert np.array_equal(total, values)


@pytest.mark.slow
@on_ranks(1)
def test_one_irregular_item_may_hold_more_than_an_int_counts(comm):
    from mpi4py import MPI

    count = 2**28 + 3
    values, flat = np.arange(count + 4), np.zeros(count + 1, int)
    datatype = MPI.INT64_T.Create_indexed([count, 1], [0, count + 2]).Commit()
    acoll.allgather(comm, [values, 1, datatype], flat)
    assert flat[-3:].tolist() == [count - 2, count - 1, count + 2] and np.array_equal(flat[:-1], values[:count])
    flat[[0, -1]] = -1
    acoll.allgather(comm, flat, [values, 1, datatype])
    assert values[0] == -1 and values[-5:].tolist() == [count - 1, count, count + 1, -1, count + 3]
    datatype.Free()
