"""MINLOC, MAXLOC and the program's own ops."""

import functools
import itertools

import numpy as np
import pytest
from launch import on_ranks
from mpi4py import MPI
from oracle import ran

import acoll

pytestmark = pytest.mark.portable
PAIRS = {"SHORT_INT": "h", "TWOINT": "i", "LONG_INT": "l", "FLOAT_INT": "f", "DOUBLE_INT": "d", "LONG_DOUBLE_INT": "g"}
GAP = 0xA5


def reductions(comm, inputs, datatype, op, fold, empty, in_place=False, names=None):
    """Makes each reduction of the ranks' `inputs`, and returns the algorithms that ran."""
    me, n, used = comm.rank, comm.size, set()
    block, root = len(inputs[0]) // n, n // 2
    counts = [block + (k == 0) - (k == n - 1) for k in range(n)]
    total, start = functools.reduce(fold, inputs), sum(counts[:me])
    cases = {
        "Allreduce": ((), total),
        "Reduce": ((), total if me == root else None),
        "Scan": ((), functools.reduce(fold, inputs[: me + 1])),
        "Exscan": ((), functools.reduce(fold, inputs[:me]) if me else None),
        "Reduce_scatter_block": ((), total[me * block :][:block]),
        "Reduce_scatter": ((counts,), total[start:][: counts[me]]),
    }
    for name in names or cases:
        more, right = cases[name]
        shares = in_place and right is not None
        result = empty(len(total if shares or right is None else right))
        result[:] = inputs[me] if shares else 0
        sbuf = MPI.IN_PLACE if shares else [inputs[me], datatype]
        call = functools.partial(getattr(comm, name), sbuf, [result, datatype], *more, op, *[root] * (name == "Reduce"))
        used.add(ran(call)[1])
        assert right is None or result[: len(right)].tolist() == right.tolist(), (name, datatype.name, in_place)
    return used


def pairs(comm, name, op, count, **options):
    dtype = np.dtype(f"{PAIRS[name]},i", align=True)
    inputs = [np.zeros(count * comm.size, dtype) for _ in range(comm.size)]
    for rank, each in enumerate(inputs):  # There are many ties, and the lowest index isn't the lowest rank's.
        each["f0"], each["f1"] = np.random.default_rng([rank, count]).integers(-2, 2, (2, len(each)))

    def fold(a, b):
        beats = a["f0"] > b["f0"] if op == MPI.MAXLOC else a["f0"] < b["f0"]
        return np.where(beats | (a["f0"] == b["f0"]) & (a["f1"] < b["f1"]), a, b)

    return reductions(comm, inputs, getattr(MPI, name), op, fold, lambda length: np.zeros(length, dtype), **options)


@on_ranks(2, 3, under_acoll=True)
def test_pairs_follow_the_rule_for_ties(comm):
    for turn, (name, op) in enumerate(itertools.product(PAIRS, (MPI.MAXLOC, MPI.MINLOC))):
        assert pairs(comm, name, op, 17, in_place=turn % 3 == 0) == {"shm"}
    assert pairs(comm, "DOUBLE_INT", MPI.MINLOC, 20_001, names=["Allreduce", "Reduce", "Scan", "Exscan"]) == {"shm"}


@on_ranks(3, hosts=(2, 1), under_acoll=True)
def test_pairs_and_own_ops_across_hosts(comm):
    for count in (2, 20_001):
        assert pairs(comm, "DOUBLE_INT", MPI.MAXLOC, count, names=["Allreduce", "Reduce"]) == {"node_aware"}
    assert pairs(comm, "SHORT_INT", MPI.MINLOC, 5) == {"node_aware", "mpi"}
    assert matrices(comm, 2) == {"mpi"}


@on_ranks(2, 3, under_acoll=True)
def test_the_gap_of_a_pair_stays_as_it_is(comm):
    sent, room = np.array([(comm.rank, 7)] * 2, np.dtype("d,i", align=True)), np.full(32, GAP, "u1")
    comm.Allreduce([sent, MPI.DOUBLE_INT], [room[:28], 2, MPI.DOUBLE_INT], MPI.MAXLOC)
    assert room.view(sent.dtype).tolist() == [(comm.size - 1, 7)] * 2 and (room.reshape(2, 16)[:, 12:] == GAP).all()


def matrices(comm, count, **options):
    """Products of 2 by 2 matrices, which don't commute. Their datatype has gaps, and starts past its address."""
    datatype = MPI.INT64_T.Create_subarray([3, 3], [2, 2], [1, 1]).Commit()

    def fold(a, b):
        product = np.zeros_like(a)
        product[:, 1:, 1:] = a[:, 1:, 1:] @ b[:, 1:, 1:]
        return product

    def multiply(left, right, given):
        assert given == datatype
        a, b = (np.frombuffer(each, "i8").reshape(-1, 3, 3) for each in (left, right))
        b[:, 1:, 1:] = fold(a, b)[:, 1:, 1:]

    op, inputs = MPI.Op.Create(multiply), np.zeros((comm.size, count * comm.size, 3, 3), "i8")
    inputs[..., 1:, 1:] = np.random.default_rng(count).integers(-3, 4, (*inputs.shape[:2], 2, 2))
    used = reductions(comm, list(inputs), datatype, op, fold, lambda length: np.zeros((length, 3, 3), "i8"), **options)
    op.Free()
    datatype.Free()
    return used


@on_ranks(2, 3, 5, under_acoll=True)
def test_an_own_op_is_applied_in_rank_order(comm):
    assert matrices(comm, 2) == matrices(comm, 100, in_place=True) == {"shm"}
    assert matrices(comm, 2000, names=["Allreduce"]) == {"mpi"}


@on_ranks(2, 3, under_acoll=True)
def test_an_own_op_gets_the_whole_vector_and_mpi4pys_datatype_however_a_rank_spells_it(comm):
    seen = set()

    def add(left, right, datatype):
        seen.add((len(left), datatype.name))
        np.frombuffer(right, "l")[:] += np.frombuffer(left, "l")

    op, sent, total = MPI.Op.Create(add, commute=True), np.arange(10), np.zeros(5, "l")
    calls = [
        lambda: comm.Allreduce(sent[::2].copy(), total, op),
        lambda: acoll.allreduce(comm, sent[::2], total, op),
        lambda: comm.Allreduce(memoryview(sent[::2].copy()), total, op),
    ]
    for turn in range(3):
        assert ran(calls[(turn + comm.rank) % 3])[1] == "shm" and (total == comm.size * sent[::2]).all()
    assert comm.rank or seen == {(40, "MPI_LONG")}
    op.Free()


@on_ranks(2, 3, under_acoll=True)
def test_an_op_that_mpi_forbids_gets_the_librarys_error(comm):
    for op in (MPI.MAXLOC, MPI.REPLACE):
        with pytest.raises(MPI.Exception) as caught:
            comm.Allreduce(np.ones(2), np.ones(2), op)
        assert caught.value.Get_error_class() in (MPI.ERR_OP, MPI.ERR_TYPE)
