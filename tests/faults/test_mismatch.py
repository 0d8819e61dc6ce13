"""Ranks that disagree on a call get a MismatchError that names both calls."""

import numpy as np
import pytest
from faults.scenes import LONG, Call, assert_broken, connected, raises, waiting_calls
from launch import duplicate, on_ranks
from mpi4py import MPI
from oracle import Guarded

import acoll

pytestmark = pytest.mark.portable


def is_odd_one(comm):
    return comm.rank == comm.size - 1


def until_it_fails(comm, call):
    """A rank that needs nobody's data may finish a wrong call, and fails in the next that waits."""
    call(comm)
    acoll.barrier(comm)


@on_ranks(2, 3)
def test_case_5_other_dtypes_are_named_and_nothing_is_overrun(comm):
    for algorithm in [None, *acoll.algorithms("allreduce", comm)]:
        with duplicate(comm) as new:
            sent, received = (Guarded(5, "f8" if is_odd_one(comm) else "f4") for _ in range(2))
            names = ("allreduce(20 bytes, float32, SUM)", f"rank {comm.size - 1} in allreduce(40 bytes, float64, SUM)")
            with raises(acoll.MismatchError, "call 1 on", *names):
                acoll.allreduce(new, sent.array, received.array, algorithm=algorithm)
            assert_broken(new, acoll.MismatchError)
            comm.Barrier()
            assert sent.is_intact() and received.is_intact()


@on_ranks(2, 3)
def test_case_6_a_barrier_meets_each_other_collective(comm):
    for call in waiting_calls(comm, comm.size - 1):
        if call.collective != "barrier":
            with connected(comm) as new, raises(acoll.MismatchError, "barrier()", f"{call.collective}(", "same order"):
                (Call("barrier") if is_odd_one(comm) else call)(new)


@on_ranks(2, 3)
def test_sizes_that_choose_other_algorithms(comm):
    for collective in ("alltoall", "allgather", "allreduce", "reduce_scatter_block", "reduce", "bcast"):
        for sizes in [(0, 8), (8, 0), (8, LONG), (LONG, 4000), (LONG, LONG + 4)]:
            names = [f"{collective}({size} bytes" for size in sizes]
            with connected(comm) as new, raises(acoll.MismatchError, *names):
                until_it_fails(new, Call(collective, sizes[is_odd_one(comm)]))


@on_ranks(2, 3)
def test_other_ops_and_types_of_one_size(comm):
    own = MPI.Op.Create(lambda *_: None, commute=True)
    for dtype, op, name in [("f4", MPI.MAX, "MAX"), ("i4", MPI.SUM, "int32"), ("f4", own, "allreduce(16 bytes")]:
        values = np.ones(4, dtype if is_odd_one(comm) else "f4")
        with connected(comm) as new, raises(acoll.MismatchError, "float32, SUM", name):
            acoll.allreduce(new, MPI.IN_PLACE, values, op if is_odd_one(comm) else MPI.SUM)
    own.Free()


@on_ranks(2, 3)
def test_other_roots_whoever_waits(comm):
    last = comm.size - 1
    for collective in ("bcast", "reduce"):
        for algorithm in acoll.algorithms(collective, comm):
            for size, roots in [(8, (0, last)), (8, (last, 0)), (200_000, (0, last))]:
                with connected(comm) as new, raises(acoll.MismatchError, "root 0", f"root {last}"):
                    until_it_fails(new, Call(collective, size, algorithm, roots[is_odd_one(comm)]))


@on_ranks(2)
def test_a_mismatch_that_has_left_the_slots_is_still_found(comm):
    with connected(comm) as new, raises(acoll.MismatchError, "earlier call"):
        for _ in range(20):
            Call("bcast", root=comm.rank)(new)
        acoll.barrier(new)


@on_ranks(2, 3)
def test_other_algorithms(comm):
    for pair in [("shm", "direct"), ("mpi", "shm"), ("ring", "mpi"), ("ring", "rabenseifner")]:
        with connected(comm) as new, raises(acoll.MismatchError, "but by", "same algorithms"):
            Call("allreduce", 64, pair[is_odd_one(comm)])(new)


def one_bad_pair(comm, count, algorithm=None):
    """The last rank sends rank 0 an element too many."""
    sends = [count + (is_odd_one(comm) and rank == 0) for rank in range(comm.size)]
    received = Guarded(count * comm.size, "i4")
    words = f"rank {comm.size - 1} sends {4 * count + 4} bytes to rank 0, which expects {4 * count} bytes"
    with raises(acoll.MismatchError, words):
        acoll.alltoallv(comm, [np.ones(sum(sends), "i4"), sends], received.array, algorithm=algorithm)
        acoll.barrier(comm)
    assert received.is_intact()


def other_gathered_counts(comm):
    counts = [2] * comm.size
    counts[0], counts[-1] = (1, 3) if is_odd_one(comm) else (2, 2)
    with raises(acoll.MismatchError, "other counts"):
        acoll.allgatherv(comm, MPI.IN_PLACE, [np.ones(sum(counts)), counts])


@on_ranks(2, 3)
def test_v_counts(comm):
    for algorithm in acoll.algorithms("alltoallv", comm):
        for count in (0, 5, 100_000):
            with connected(comm) as new:
                one_bad_pair(new, count, algorithm)
    with connected(comm) as new:
        other_gathered_counts(new)


@on_ranks(3)
def test_across_nodes_with_the_check(comm):
    for per_node in (1, 2):
        settings = {"ACOLL_RANKS_PER_NODE": per_node, "ACOLL_CHECK": 1}
        for algorithm in ("mpi", "ring", "node_aware"):
            for size in (0, 16, LONG):
                with connected(comm, **settings) as new:
                    Call("allreduce", size, algorithm)(new)
                    with raises(acoll.MismatchError, "call 2", "allreduce(8 bytes", f"allreduce({size} bytes"):
                        Call("allreduce", 8 if is_odd_one(comm) else size, algorithm)(new)
                    assert_broken(new, acoll.MismatchError)
        with connected(comm, **settings) as new, raises(acoll.MismatchError, "barrier()", "bcast("):
            Call("barrier" if comm.rank else "bcast")(new)
        with connected(comm, **settings) as new:
            one_bad_pair(new, 5)
        with connected(comm, **settings) as new:
            other_gathered_counts(new)


@on_ranks(2)
def test_a_refused_argument_breaks_nothing(comm):
    values = np.ones(4)
    acoll.barrier(comm)
    if comm.rank == 0:
        with raises(ValueError, "rbuf"):
            acoll.allreduce(comm, values, np.ones(3))
    acoll.allreduce(comm, MPI.IN_PLACE, values)
    assert (values == 2).all()
