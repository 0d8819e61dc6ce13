"""What is particular to gather, scatter, scan and reduce_scatter: who passes what, who waits, and what goes wrong."""

import itertools

import numpy as np
import pytest
from faults.scenes import LONG, connected, raises
from launch import duplicate, on_ranks
from mpi4py import MPI
from oracle import Guarded, check

import acoll

pytestmark = pytest.mark.portable


@on_ranks(3)
def test_displacements_may_leave_gaps_and_run_backwards(comm):
    for algorithm, scale in itertools.product(acoll.algorithms("gatherv", comm), (1, 30_000)):
        counts, starts = [2 * scale, 0, scale], [3 * scale, 5 * scale, scale]
        mine, whole = np.full(counts[comm.rank], comm.rank + 1), np.zeros(5 * scale, int)
        spec = [whole, counts, starts, MPI.INT64_T] if comm.rank == 2 else None
        acoll.gatherv(comm, mine, spec, 2, algorithm=algorithm)
        assert comm.rank != 2 or np.array_equal(whole, np.repeat([0, 3, 0, 1, 1], scale))
        whole += 10
        acoll.scatterv(comm, spec, mine, 2, algorithm=algorithm)
        assert (mine == comm.rank + 11).all()


@on_ranks(3)
def test_what_only_the_root_uses_is_left_alone_elsewhere(comm):
    mine, whole = np.full(2, comm.rank), np.full(6 if comm.rank == 0 else 1, -1)
    acoll.gather(comm, mine, whole)
    assert whole.tolist() == ([0, 0, 1, 1, 2, 2] if comm.rank == 0 else [-1])
    acoll.scatter(comm, whole + 5, mine)
    assert mine.tolist() == [comm.rank + 5] * 2


@on_ranks(1, 3)
def test_reduce_scatter_takes_its_counts_from_the_ranks_if_none_are_given(comm):
    for per_node, algorithm in ((3, None), (3, "direct"), (1, None), (1, "ordered")):
        with duplicate(comm, ACOLL_RANKS_PER_NODE=per_node) as new:
            counts = [4, 0, 2][: comm.size]
            values, mine = np.arange(sum(counts)), np.zeros(counts[comm.rank], int)
            acoll.reduce_scatter(new, values, mine, algorithm=algorithm)
            assert np.array_equal(mine, comm.size * values[sum(counts[: comm.rank]) :][: len(mine)])


@on_ranks(3)
def test_a_prefix_average_divides_by_the_ranks_that_it_covers(comm):
    for collective, means in (("scan", [2, 3, 4]), ("exscan", [-1, 2, 3])):
        for algorithm in acoll.algorithms(collective, comm):
            mean = np.full(5, -1.0)
            getattr(acoll, collective)(comm, np.full(5, 2.0 + 2 * comm.rank), mean, acoll.AVG, algorithm=algorithm)
            assert (mean == means[comm.rank]).all(), (collective, algorithm)


@on_ranks(3)
def test_an_op_that_does_not_commute_is_applied_in_rank_order(comm):
    def append(left, right, _datatype):
        low, high = (np.frombuffer(each, np.int64) for each in (left, right))
        high += low * 10 ** np.char.str_len(high.astype(str))

    op, mine, digits = MPI.Op.Create(append, commute=False), np.full(3, comm.rank + 1), np.zeros(3, int)
    acoll.scan(comm, mine, digits, op)
    assert (digits == [1, 12, 123][comm.rank]).all()
    acoll.reduce_scatter(comm, mine, digits[:1], [1, 1, 1], op)
    assert digits[0] == 123
    op.Free()


@on_ranks(3)
def test_a_short_call_does_not_hold_up_the_ranks_that_only_send(comm):
    for collective in ("gather", "gatherv", "scatter", "scatterv"):
        with connected(comm) as new:
            # The receivers make the call only when every sender has come out of it.
            receives = (comm.rank == 0) == collective.startswith("gather")
            if not receives:
                check(new, collective, 4)
            comm.Barrier()
            if receives:
                check(new, collective, 4)


def gather(plan):
    if plan.rank != plan.root:
        plan.send(plan.input, to=plan.root)
    for source, block in enumerate(plan.output):
        plan.copy(plan.input, block) if source == plan.rank else plan.receive(block, source=source)


def scatter(plan):
    if plan.rank != plan.root:
        plan.receive(plan.output, source=plan.root)
    for target, block in enumerate(plan.input):
        plan.copy(block, plan.output) if target == plan.rank else plan.send(block, to=target)


def scan(plan):
    """A pipeline of three slices."""
    plan.split(3)
    for mine, total in zip(plan.input, plan.output, strict=True):
        if plan.rank:
            plan.receive(total, source=plan.rank - 1)
            plan.reduce(total, mine, into=total)
        else:
            plan.copy(mine, total)
        if plan.rank + 1 < plan.size:
            plan.send(total, to=plan.rank + 1)


@on_ranks(3)
def test_registered_schedules_run(comm):
    for build in (gather, scatter, scan):
        acoll.register_algorithm(build.__name__, "mine", build)
        for per_node in (2, 3):
            with duplicate(comm, ACOLL_RANKS_PER_NODE=per_node) as new:
                for count, in_place, root in itertools.product((0, 1, 300_001), (False, True), (0, 2)):
                    check(new, build.__name__, count, "f8", "AVG", "mine", in_place, root=root)


@on_ranks(3)
def test_bad_arguments_are_refused_before_anything_is_sent(comm):
    one, three, frozen = np.ones(1), np.ones(3), np.broadcast_to(np.ones(3), 3)
    acoll.barrier(comm)
    if comm.rank == 0:
        for call in (
            lambda: acoll.gather(comm, one, np.ones(2)),
            lambda: acoll.gather(comm, one, frozen),
            lambda: acoll.gather(comm, one, three, 3),
            lambda: acoll.gather(comm, MPI.IN_PLACE, three, 1),
            lambda: acoll.gatherv(comm, one, [three, [1, 1, 2]]),
            lambda: acoll.gatherv(comm, one, [three, [1, 1]]),
            lambda: acoll.scatter(comm, np.ones(6), one),
            lambda: acoll.scatter(comm, three, MPI.IN_PLACE, 1),
            lambda: acoll.scatterv(comm, [three, [1, -1, 1]], one),
            lambda: acoll.scan(comm, three, one),
            lambda: acoll.exscan(comm, three, three.copy(), MPI.BAND),
            lambda: acoll.reduce_scatter(comm, three, one, [1, 1, 2]),
            lambda: acoll.reduce_scatter(comm, three, one, [2, 1, 0]),
            lambda: acoll.reduce_scatter(comm, three, one, [1, 2]),
        ):
            with raises((TypeError, ValueError)):
                call()
    acoll.scan(comm, MPI.IN_PLACE, one)
    assert one == comm.rank + 1


def mismatch(comm, words, call, *arguments, **keywords):
    """A rank that needs nobody's data may finish the call, and fails in the next."""
    with connected(comm) as new, raises(acoll.MismatchError, *words):
        call(new, *arguments, **keywords)
        acoll.barrier(new)


@on_ranks(2, 3)
def test_other_sizes_are_named_as_given_and_nothing_is_overrun(comm):
    last = comm.size - 1
    for usual, odd in ((2, 12), (12, 2), (8, LONG), (LONG, 8), (LONG, LONG + 1)):
        mine, whole = Guarded(odd if comm.rank == last else usual, "u1"), Guarded(usual * comm.size, "u1")
        words, even = (f"{usual} bytes", f"{odd} bytes"), [whole.array, [usual] * comm.size]
        mismatch(comm, words, acoll.gather, mine.array, whole.array)
        mismatch(comm, words, acoll.scatter, whole.array, mine.array)
        mismatch(comm, words, acoll.scan, MPI.IN_PLACE, mine.array)
        mismatch(comm, words, acoll.exscan, MPI.IN_PLACE, mine.array)
        for algorithm in acoll.algorithms("gatherv", comm):
            mismatch(comm, words, acoll.gatherv, mine.array, even, algorithm=algorithm)
            mismatch(comm, words, acoll.scatterv, even, mine.array, algorithm=algorithm)
        assert mine.is_intact() and whole.is_intact()


@on_ranks(2, 3)
def test_other_roots_counts_and_collectives_are_named(comm):
    last, odd = comm.size - 1, comm.rank == comm.size - 1
    mine, whole = np.ones(2), np.ones(2 * comm.size)
    for roots in ((0, last), (last, 0)):
        for call in (acoll.gather, acoll.gatherv):
            mismatch(comm, ("root 0", f"root {last}"), call, mine, whole, roots[odd])
        for call in (acoll.scatter, acoll.scatterv):
            mismatch(comm, ("root 0", f"root {last}"), call, whole, mine, roots[odd])
    mismatch(comm, (" scan(", " exscan("), acoll.exscan if odd else acoll.scan, MPI.IN_PLACE, mine)
    counts = [1, *[2] * (comm.size - 2), 3] if odd else [2] * comm.size
    mismatch(comm, ["counts"], acoll.reduce_scatter, MPI.IN_PLACE, whole, counts)
