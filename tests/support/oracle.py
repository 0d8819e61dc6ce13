"""Makes one collective call on a rank, and checks it against NumPy."""

import collections
import functools
import itertools

import numpy as np
from mpi4py import MPI

import acoll
from acollpy.model.collectives import BY_NAME, InPlace
from acollpy.model.reference import Layout

GUARD, GUARD_BYTE = 64, 0xA5
# A prime, so that a block in the wrong place shows at any round size.
_PERIOD = 1009
_calls = itertools.count()


def op_named(name):
    return acoll.AVG if name == "AVG" else getattr(MPI, name)


def values(call, source, start, count, dtype, op="SUM"):
    """Elements from `start` of a rank's input. Floats are such that any order of reducing them is exact."""
    dtype = np.dtype(dtype)
    noise = (np.arange(start, start + min(count, _PERIOD), dtype=np.uint64) % _PERIOD) + np.uint64(
        7919 * source + 104729 * call
    )
    noise = (noise * np.uint64(0x9E3779B97F4A7C15)) ^ (noise * np.uint64(0xC2B2AE3D27D4EB4F) >> np.uint64(29))
    small = (noise >> np.uint64(20) & np.uint64(255)).astype(np.int64)
    if dtype.kind == "b" or op in ("LAND", "LOR", "LXOR"):
        period = (small % 3 != 0) * (small | 1)
    elif dtype.kind in "iu":
        period = noise
    elif op == "PROD":
        period = np.array([1, -1, 2, 0.5, -1, 1])[small % 6] * (
            np.array([1, 1j])[small // 6 % 2] if dtype.kind == "c" else 1
        )
    else:
        period = small - 128 + (1j * (small % 17) if dtype.kind == "c" else 0)
    return np.tile(period.astype(dtype), count // _PERIOD + 1)[:count]


class Guarded:
    """An array with bytes on both sides that must stay as they are."""

    def __init__(self, count, dtype, shared=False):
        self._whole = (acoll.empty if shared else np.empty)(count * np.dtype(dtype).itemsize + 2 * GUARD, np.uint8)
        self._whole[:] = GUARD_BYTE
        self.array = self._whole[GUARD:-GUARD].view(dtype)

    def is_intact(self):
        return (self._whole[:GUARD] == GUARD_BYTE).all() and (self._whole[-GUARD:] == GUARD_BYTE).all()


def counts():
    return collections.Counter({(r.collective, r.algorithm, r.transport): r.calls for r in acoll.stats()})


def ran(action):
    """The collective, algorithm and transport of the one call that `action` makes."""
    before = counts()
    action()
    ((key, calls),) = counts().items() - before.items()
    assert calls == before[key] + 1
    return key


def ragged(count, ranks, turn=0):
    """Counts by source and target for a collective with uneven blocks. Some are 0."""
    return np.choose(np.add.outer(range(turn, turn + ranks), range(ranks)) % 4, [count, count // 3, 0, count + 1])


def check(comm, collective, count, dtype="f4", op="SUM", algorithm=None, in_place=False, shared=False, root=0):
    """Returns the algorithm and transport that ran. `count` is the elements of a block or vector, or a matrix of them.

    The data differs from call to call, so all ranks of the job must make equally many.
    """
    row, data = BY_NAME[collective], functools.partial(values, next(_calls), dtype=dtype, op=op)
    layout = Layout(row, comm.rank, comm.size, count, root, in_place)
    guarded = [Guarded(length, dtype, shared) for length in layout.lengths]
    arrays = [each.array for each in guarded]
    given, output = layout.views(arrays)
    given[:] = data(comm.rank, 0, len(given))
    before = [array.view("u1").copy().view(dtype) for array in arrays]

    uneven = row.input.uneven or row.output.uneven
    datatype = MPI.Datatype.fromcode(given.dtype.char) if uneven and not row.reduces else None
    arguments = [*layout.arguments(arrays, MPI.IN_PLACE, datatype), *[op_named(op)] * row.reduces, *[root] * row.rooted]
    _, used, transport = ran(lambda: getattr(acoll, collective)(comm, *arguments, algorithm=algorithm))

    count = np.asarray(count).tolist()  # Printing an array takes longer than the call.
    what = f"{collective} of {count} {np.dtype(dtype)} {op} by {used} ({transport}), {in_place=}, {shared=}, {root=}"
    assert np.array_equal(output, np.concatenate([output[:0], *layout.expected(data, op)])), f"wrong result: {what}"
    # MPI leaves open what becomes of the input that lies behind an output in place.
    if not (layout.in_place and row.in_place is InPlace.START and layout.sources):
        layout.views(before)[1].view("u1")[:] = output.view("u1")
        for array, old in zip(arrays, before, strict=True):
            assert np.array_equal(array.view("u1"), old.view("u1")), f"more than the output changed: {what}"
    assert all(each.is_intact() for each in guarded), f"overrun: {what}"
    assert algorithm is None or used == algorithm, what
    return used, transport
