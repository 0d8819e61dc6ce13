"""Makes one collective call on a rank, and checks it against NumPy."""

import collections
import functools
import itertools

import numpy as np
from mpi4py import MPI

import acoll
from acollpy.model.collectives import REDUCTIONS

GUARD, GUARD_BYTE = 64, 0xA5
UFUNCS = {
    "SUM": np.add,
    "PROD": np.multiply,
    "MIN": np.minimum,
    "MAX": np.maximum,
    "LAND": np.logical_and,
    "LOR": np.logical_or,
    "LXOR": np.logical_xor,
    "BAND": np.bitwise_and,
    "BOR": np.bitwise_or,
    "BXOR": np.bitwise_xor,
    "AVG": np.add,
}
# A prime, so that a block in the wrong place shows at any round size.
_PERIOD = 1009
_calls = itertools.count()


def op_named(name):
    return acoll.AVG if name == "AVG" else getattr(MPI, name)


def is_half(dtype):
    return np.dtype(dtype).name in ("float16", "bfloat16")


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


def combine(parts, op):
    """The left fold in rank order. Half types accumulate in float32."""
    dtype = parts[0].dtype
    with np.errstate(all="ignore"):
        total = functools.reduce(UFUNCS[op], [part.astype(np.float32) if is_half(dtype) else part for part in parts])
        if op in ("LAND", "LOR", "LXOR"):
            total = total != 0
        if op == "AVG":  # NumPy's complex division rounds more than once.
            real = total.real.dtype
            total = (np.ascontiguousarray(total).view(real) / real.type(len(parts))).view(total.dtype)
        return total.astype(dtype)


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


def check(comm, collective, count, dtype="f4", op="SUM", algorithm=None, in_place=False, shared=False, root=0):
    """Returns the algorithm and transport that ran. `count` is the elements of a block or vector.

    The data differs from call to call, so all ranks of the job must make equally many.
    """
    rank, size = comm.rank, comm.size
    make = functools.partial(values, next(_calls), dtype=dtype, op=op)
    cut = collective in ("alltoall", "reduce_scatter_block")
    given = make(rank, 0, count * (size if cut else 1))
    parts = [make(source, rank * count * cut, count) for source in range(size)]
    wanted = (
        parts[root]
        if collective == "bcast"
        else combine(parts, op)
        if collective in REDUCTIONS
        else np.concatenate(parts)
    )
    receives = collective != "reduce" or rank == root
    in_place = (in_place and receives) or collective == "bcast"

    send = Guarded(len(given), dtype, shared)
    receive = Guarded(max(len(wanted), len(given) * in_place), dtype, shared)
    start = rank * count if collective == "allgather" else 0
    (receive.array[start:] if in_place else send.array)[: len(given)] = given
    arguments = [MPI.IN_PLACE if in_place else send.array, receive.array if receives else None]
    arguments = {"bcast": [receive.array, root], "reduce": [*arguments, op_named(op), root]}.get(
        collective, [*arguments, op_named(op)] if collective in REDUCTIONS else arguments
    )
    _, used, transport = ran(lambda: getattr(acoll, collective)(comm, *arguments, algorithm=algorithm))

    what = f"{collective} of {count} {np.dtype(dtype)} {op} by {used} ({transport}), {in_place=}, {shared=}, {root=}"
    assert not receives or np.array_equal(receive.array[: len(wanted)], wanted), f"wrong result: {what}"
    assert in_place or np.array_equal(send.array, given), f"the input changed: {what}"
    assert send.is_intact() and receive.is_intact(), f"overrun: {what}"
    assert algorithm is None or used == algorithm, what
    return used, transport
