"""Lower-case collectives give what mpi4py's own give, on one node and across several."""

import contextlib
import copyreg
import fractions
import functools
import operator
import os
import pickle
import random

import numpy as np
import pytest
from dropin.probes import Plain, under_acoll
from launch import duplicate
from mpi4py import MPI
from objects import samples
from objects.samples import MOVES, REDUCTIONS, ROOTED, compare, compare_all

import acoll

SEEDS = int(os.environ.get("TEST_SEEDS", "32"))  # Over all ranks. Raise it for a longer search.
EVERYWHERE = under_acoll(1, 2, 5)
ARITHMETIC = (MPI.SUM, MPI.SUM, MPI.SUM, MPI.PROD)
BITWISE = (MPI.BAND, MPI.BOR, MPI.BXOR)
CHOOSING = (MPI.MAX, MPI.MIN, MPI.LAND, MPI.LOR, MPI.LXOR, MPI.REPLACE, MPI.NO_OP)


def placed(test):
    """Runs it on one node, and on nodes of two ranks."""

    @functools.wraps(test)
    def both(comm):
        test(comm)
        if comm.size > 2:
            with duplicate(comm, ACOLL_RANKS_PER_NODE=2) as spread:
                test(spread)

    return both


def generators(comm):
    """For each seed, one that all ranks share and one of this rank's own."""
    for seed in range(SEEDS // max(comm.size, 2)):
        yield seed, random.Random(seed), random.Random(f"{seed} {comm.rank}")


def compare_reduction(comm, shared, given, op, seed):
    name = shared.choice((*REDUCTIONS, "allreduce"))
    compare(comm, name, given, op, *[shared.randrange(comm.size)] * (name in ROOTED), note=f"seed {seed}")


@pytest.mark.portable
@under_acoll(2)
def test_a_few_objects_in_every_collective(comm):
    for ranks_per_node in (2, 1):
        with duplicate(comm, ACOLL_RANKS_PER_NODE=ranks_per_node) as fresh:
            long = np.arange(50_000.0) + comm.rank
            for given in (comm.rank + 0.5, np.int8(3), long[:100], long, [samples.Point(long, "a"), comm.rank]):
                compare_all(fresh, given)


@EVERYWHERE
@placed
def test_any_objects_move(comm):
    for seed, shared, own in generators(comm):
        for name in MOVES:
            items = [samples.anything(own) for _ in range(comm.size if name in ("scatter", "alltoall") else 1)]
            given = shared.choice([list, tuple])(items) if name in ("scatter", "alltoall") else items[0]
            compare(comm, name, given, *[shared.randrange(comm.size)] * (name in ROOTED), note=f"seed {seed}")


@EVERYWHERE
@placed
def test_arrays_reduce(comm):
    for seed, shared, own in generators(comm):
        for odd in (0, 0, 0.3):
            layouts = samples.SAME_SHAPE if odd else samples.LAYOUTS
            shape, dtype, layout = samples.shape(shared), shared.choice(samples.NUMBERS), shared.choice(layouts)
            op = shared.choice(ARITHMETIC + BITWISE * (odd == 0 and np.dtype(dtype).kind in "biu"))
            shape = shape[-1:] if own.random() < odd else shape
            dtype = own.choice(samples.NUMBERS) if own.random() < odd else dtype
            layout = own.choice(layouts) if own.random() < odd else layout
            given = 1 if own.random() < odd / 2 else layout(samples.numbers(own, shape, dtype))
            compare_reduction(comm, shared, given, op, seed)


@EVERYWHERE
@placed
def test_numpy_scalars_reduce_with_the_same_bits_and_warnings(comm):
    for seed, shared, own in generators(comm):
        for odd in (0, 0, 0, 0.3):
            dtype = np.dtype(shared.choice(samples.NUMBERS))
            op = shared.choice(ARITHMETIC * 2 + CHOOSING + BITWISE * (odd == 0 and dtype.kind in "biu"))
            values = [own.random(), own.random(), 0, 1]
            if dtype.kind in "iu":
                values = [np.iinfo(dtype).max // own.choice([1, 2, 7]), np.iinfo(dtype).min // 2, 1, 3]
            elif dtype.kind != "b" and shared.random() < 0.5:
                values = [np.finfo(dtype).max, np.inf, -np.inf, 1]
            given = dtype.type(own.choice(values))
            compare_reduction(comm, shared, own.choice([1, np.float32(0.1)]) if own.random() < odd else given, op, seed)


@EVERYWHERE
@placed
def test_builtin_objects_reduce(comm):
    reals = (True, 2**63 - 1, -(2**63), 2**70, 7, 0.1, 1e16, -0.0, 0.0, 1, 1.0, float("nan"), float("inf"))
    for seed, shared, own in generators(comm):
        for given, ops in (
            (own.choice(reals), ARITHMETIC + CHOOSING),
            (own.random() * 10 ** own.randrange(9), ARITHMETIC),
            (own.choice(reals[:5]), BITWISE),
            (own.choice(["", "é", "long" * 900]), (MPI.SUM, *CHOOSING)),
            ((own.choice(reals), own.randrange(3)), (MPI.MINLOC, MPI.MAXLOC, MPI.SUM, *CHOOSING)),
            ([samples.anything(own)], (MPI.SUM, MPI.REPLACE)),
            (own.choice([fractions.Fraction(1, 3), samples.Real(0.5), 1, 1j]), ARITHMETIC),
        ):
            compare_reduction(comm, shared, given, shared.choice(ops), seed)


@EVERYWHERE
@placed
def test_arrays_warn_where_mpi4py_does(comm):
    for length, names in ((4, REDUCTIONS), (20_000, ("reduce", "allreduce", "scan"))):  # A long exscan has no total.
        for last in (1e308, np.inf * (-1) ** comm.rank):
            compare_all(comm, np.append(np.ones(length), last), names=names)


@EVERYWHERE
@placed
def test_an_op_runs_on_the_same_ranks_with_the_same_operands(comm):
    def nest(left, right):
        calls.append(repr((left, right)))
        return f"({left} {right} on {comm.rank})"

    for name in REDUCTIONS:
        calls = theirs = []
        expected = getattr(Plain(comm), name)(comm.rank, nest)
        calls = []
        assert getattr(comm, name)(comm.rank, nest) == expected
        assert calls == (theirs[: len(calls)] if samples.drops_work(comm, name) else theirs)
    compare_all(comm, [comm.rank], operator.iadd, REDUCTIONS)
    compare_all(comm, np.full(9000, comm.rank), operator.iadd, REDUCTIONS)
    compare_all(comm, comm.rank, MPI.Op(MPI.SUM), REDUCTIONS)
    created = MPI.Op.Create(lambda left, right, _datatype: 2 * left + right)
    compare_all(comm, comm.rank, created, REDUCTIONS)
    created.Free()


@contextlib.contextmanager
def pickler(*functions, **settings):
    MPI.pickle.__init__(*functions, **settings)
    try:
        yield
    finally:
        MPI.pickle.__init__()


@under_acoll(1, 2)
def test_the_settings_of_the_pickler_hold(comm):
    arrays = samples.frozen(np.arange(5.0)), np.arange(40_000, dtype=">i8")
    for settings in ({"protocol": 2}, {"protocol": 4, "threshold": 5}, {"threshold": 0}, {"threshold": 2**40}):
        with pickler(**settings):
            for given in (*arrays, [samples.Point(*arrays), samples.Point(np.zeros(0), 1)]):
                compare_all(comm, given)


@EVERYWHERE
def test_a_programs_own_pickler_sees_every_object(comm):
    def dumps(value):
        seen.append(("dumps", repr(value)))
        return pickle.dumps(value)

    def loads(data):
        seen.append(("loads", type(data), repr(value := pickle.loads(data))))
        return value

    for name in MOVES + REDUCTIONS:
        logs = []
        for side in (Plain(comm), comm):
            logs.append(seen := [])
            with pickler(dumps, loads):
                getattr(side, name)([1.5] * comm.size if name in ("scatter", "alltoall") else np.arange(3))
        assert logs[0][:2] == logs[1][:2] if samples.drops_work(comm, name) else logs[0] == logs[1], name
    with pickler(None, (lambda data: ["loaded", pickle.loads(data)]) if comm.rank % 2 else None):
        compare_all(comm, [comm.rank, np.ones(40_000)])
    with pickler(lambda _: b""):
        compare_all(comm, 1, names=MOVES)


@EVERYWHERE
def test_copyreg_may_take_over_numpys_types(comm):
    for kind, given in ((np.ndarray, np.arange(3)), (np.float64, np.float64(2))):
        copyreg.pickle(kind, lambda value: (str, (value.tolist(),)))
        compare_all(comm, given)
        del copyreg.dispatch_table[kind]


class Frame:
    def __init__(self, pixels, shown):
        self.pixels, self.shown = pixels, shown

    def __reduce_ex__(self, protocol):
        return Frame, (buffer := pickle.PickleBuffer(self.pixels), buffer)


@under_acoll(2)
def test_a_buffer_that_is_pickled_twice_arrives_once(comm):
    for kind in (bytes, bytearray):
        for pixels in (kind(b"ab" * 50), kind(b"ab" * 2**19)):
            for frame in (comm.bcast(Frame(pixels, pixels)), *comm.alltoall([Frame(pixels, pixels)] * 2)):
                assert frame.pixels is frame.shown and type(frame.pixels) is kind and frame.pixels == pixels


class Counted:
    """It counts the ranks of a communicator whenever it is pickled or unpickled."""

    comm = None

    def __reduce__(self):
        return Counted.arrive, (Counted.comm.allreduce(1),)

    @staticmethod
    def arrive(before):
        return before, Counted.comm.allgather(np.ones(3000))[-1].sum()


@under_acoll(2, 5)
def test_pickling_may_make_collectives_on_the_same_communicator(comm):
    Counted.comm = comm
    expected = comm.size, 3000
    assert comm.allgather(Counted()) == comm.alltoall([Counted()] * comm.size) == [expected] * comm.size
    assert comm.allreduce([Counted()]) == [expected] * comm.size


@EVERYWHERE
def test_arguments_are_mpi4pys(comm):
    last = comm.size - 1
    assert comm.bcast(root=np.int8(last), obj=comm.rank) == last
    assert comm.reduce(root=last, op=MPI.MAX, sendobj=comm.rank) == (last if comm.rank == last else None)
    assert comm.scatter(k * k for k in range(comm.size)) == comm.rank**2
    assert comm.alltoall(None) == [None] * comm.size
    wrong = [
        ("bcast", (), {}),
        ("allgather", (1, 2), {}),
        ("gather", (1,), {"sendobj": 1}),
        ("scan", (1,), {"root": 0}),
    ]
    wrong += [("bcast", (1, root), {}) for root in (None, "0", -7, comm.size, 2**40)] + [("barrier", (1,), {})]
    for name, arguments, keywords in wrong:
        errors = []
        for side in (comm, Plain(comm)):
            with pytest.raises((TypeError, OverflowError, MPI.Exception)) as caught:
                getattr(side, name)(*arguments, **keywords)
            errors.append((caught.type, str(caught.value).splitlines()[0]))
        assert errors[0] == errors[1]


@under_acoll(2, 5)
def test_intercommunicators_and_the_null_one_go_to_mpi4py(comm):
    side = comm.Split(comm.rank % 2)
    between = side.Create_intercomm(0, comm, 1 - comm.rank % 2)
    assert between.allgather(sendobj=comm.rank) == list(range(1 - comm.rank % 2, comm.size, 2))
    between.Free()
    side.Free()
    with pytest.raises(MPI.Exception):
        MPI.Intracomm().bcast(1)


@under_acoll(4, env={"MPI4PY_RC_FAST_REDUCE": "0"})
def test_without_fast_reduce_the_fold_is_from_the_left(comm):
    assert comm.allreduce(comm.rank, lambda *pair: pair) == (((0, 1), 2), 3)
    compare_all(comm, comm.rank, lambda left, right: f"({left} {right} on {comm.rank})", REDUCTIONS)
    compare_all(comm, [comm.rank], operator.iadd, REDUCTIONS)
    compare_all(comm, np.full(9000, 0.1 * comm.rank), names=REDUCTIONS)
    if comm.rank:
        with pytest.raises(acoll.PeerLostError, match=r"rank 0 .* ZeroDivisionError"):
            comm.scan(0, operator.truediv)
    else:
        with pytest.raises(ZeroDivisionError):
            comm.scan(0, operator.truediv)
