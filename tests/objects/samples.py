"""Random objects, and the comparison of what acoll and mpi4py make of them."""

import collections
import fractions
import hashlib
import pickle
import warnings

import numpy as np
from dropin.probes import Plain
from mpi4py import MPI

MOVES = ("bcast", "gather", "scatter", "allgather", "alltoall")
REDUCTIONS = ("reduce", "allreduce", "scan", "exscan")
ROOTED = ("bcast", "gather", "scatter", "reduce")
NUMBERS = "?bBhHiIlLqQefdgFDG"
# Around the limits of a cell, a slot, a head and a loan.
LENGTHS = (0, 1, 3, 24, 31, 255, 256, 257, 700, 2100, 4200, 9000, 40_000)
PLAIN = (
    *(None, True, False, 0, -1, 2**63 - 1, -(2**63), 2**63, 10**40, 0.1, -0.0, float("nan"), float("inf"), 1 - 2j),
    *("", "a", "naïve ☃ 😀", "\ud800", "nul\0", "x" * 3000, b"", b"\0\xff", b"y" * 50_000, (), [], {}),
)
Point = collections.namedtuple("Point", "x y")


class Real(float):
    pass


def numbers(rng, shape, dtype):
    """Small whole values, so that no order of adding them rounds."""
    values = np.random.default_rng(rng.getrandbits(32)).integers(0, 4, shape)
    return np.asarray(values * (1 + 1j) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def frozen(array):
    array.flags.writeable = False
    return array


SAME_SHAPE = (
    *[lambda a: a] * 3,
    lambda a: a.copy("F"),
    frozen,
    lambda a: frozen(a.copy("F")),
    lambda a: np.stack([a, a], -1)[..., 0],
    lambda a: frozen(np.stack([a, a], -1)[..., 0]),
    lambda a: np.flip(a) if a.ndim else a,
    lambda a: a.swapaxes(0, 1).copy().swapaxes(0, 1) if a.ndim > 1 else a,
    lambda a: a.astype(a.dtype.newbyteorder()),
    lambda a: np.frombuffer(bytearray(b"?" + a.tobytes()), a.dtype, offset=1).reshape(a.shape),
)
LAYOUTS = (*SAME_SHAPE, lambda a: np.broadcast_to(a, (2, *a.shape)))


def shape(rng):
    length = rng.choice(LENGTHS)
    return rng.choice([(), (length,), (length,), (length // 3, 3), (2, length // 6, 3), (1, length)])


def array(rng):
    return rng.choice(LAYOUTS)(numbers(rng, shape(rng), rng.choice(NUMBERS)))


def scalar(rng):
    return numbers(rng, (), rng.choice(NUMBERS))[()]


def unusual(rng):
    values = numbers(rng, rng.choice((6, 40_000)), "d")
    return rng.choice(
        [
            *(Point(1, values), Real(2), fractions.Fraction(1, 3), {1, 2}, bytearray(b"ab"), range(3), np.str_("s")),
            *(np.ma.masked_equal(values, 2), values.astype("M8[s]"), values.astype("U1"), np.datetime64(1, "D")),
            *(values.view([("a", "d")]), values[:6].astype(object), values.view(np.dtype("d", metadata={"unit": "m"}))),
            *(pickle.PickleBuffer(values), pickle.PickleBuffer(values.tobytes()), list(range(1000))),
            *(Point(frozen(values.copy()), values), [values[k : k + 1] for k in range(300)]),
        ]
    )


def anything(rng, depth=0):
    kind = rng.randrange(8 if depth < 3 else 5)
    if kind < 5:
        return [lambda _: rng.choice(PLAIN), lambda _: rng.choice(PLAIN), scalar, array, array if depth else unusual][
            kind
        ](rng)
    items = [anything(rng, depth + 1) for _ in range(rng.randrange(4))]
    items += rng.choices(items, k=rng.randrange(3)) if items else []
    if rng.random() < 0.1:
        items.append(rng.choice([items, unusual(rng)]))
    return [items, tuple(items), {(f"key {k}", k): item for k, item in enumerate(items)}][kind - 5]


def describe(value, seen=None):
    """All that should be the same, including which objects within the value are one."""
    seen = {} if seen is None else seen
    kind = type(value)
    if kind in (int, float):
        return repr(value)
    if id(value) in seen:
        return "again", seen[id(value)][0]
    seen[id(value)] = len(seen), value
    if isinstance(value, np.ndarray):
        flags = value.flags.c_contiguous, value.flags.f_contiguous, value.flags.writeable
        order = [stride for stride, length in zip(value.strides, value.shape, strict=True) if length > 1 and value.size]
        return kind, value.dtype, value.dtype.char, value.dtype.metadata, value.shape, flags, order, _digest(value)
    if isinstance(value, tuple | list | dict):
        return kind, [describe(item, seen) for item in (sum(value.items(), ()) if isinstance(value, dict) else value)]
    return kind, repr(sorted(value) if isinstance(value, set) else value)


def _digest(array):
    if array.dtype.char in "gG":  # Their padding is undefined.
        array = array.astype("D")
    return repr(array.tolist()) if array.dtype.hasobject else hashlib.md5(array.tobytes()).hexdigest()


def _arrays_in(value):
    found, seen, left = [], set(), [value]
    while left:
        if id(item := left.pop()) not in seen:
            seen.add(id(item))
            found += [item] if isinstance(item, np.ndarray) else []
            left += item.values() if isinstance(item, dict) else item if isinstance(item, tuple | list) else ()
    return found[:20]


def outcome(comm, name, given, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = getattr(comm, name)(given, *arguments)
    inputs = _arrays_in(given)
    assert not any(np.may_share_memory(one, other) for one in _arrays_in(result) for other in inputs)
    return (describe(result), result is given, describe(given)), {str(warning.message) for warning in caught}


def drops_work(comm, name):
    """Whether mpi4py goes on applying the op on this rank after it has passed its value on, and drops the results."""
    return name in ("reduce", "allreduce") and comm.rank > 0 and comm.size > 3


def compare(comm, name, given, *arguments, note=""):
    (ours, warned), (theirs, expected) = (outcome(side, name, given, *arguments) for side in (comm, Plain(comm)))
    assert warned <= expected if drops_work(comm, name) else warned == expected, (name, note, warned, expected)
    assert ours == theirs, f"{name}{arguments} {note}:\n{str(ours)[:2000]}\n{str(theirs)[:2000]}"


def compare_all(comm, given, op=MPI.SUM, names=MOVES + REDUCTIONS, note=""):
    for name in names:
        root = (len(name) % comm.size,) if name in ROOTED else ()
        sent = [given] * comm.size if name in ("scatter", "alltoall") else given
        compare(comm, name, sent, *(op,) * (name in REDUCTIONS), *root, note=note)
