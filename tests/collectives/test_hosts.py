"""Collectives in a job on several hosts, with TCP between them."""

import itertools
import time

import ml_dtypes
import numpy as np
import pytest
from faults.scenes import impatient
from launch import THOROUGH, duplicate, on_ranks, sample
from mpi4py import MPI
from oracle import check, ragged

import acoll
from acollpy.catalog import NODE_AWARE
from acollpy.model.collectives import BY_NAME, InPlace
from acollpy.runtime.context import context_of

pytestmark = pytest.mark.portable
on_hosts = on_ranks(7, hosts=(2, 3, 2), timeout=300)
# Each maps a rank of the job to its colour and key in a split.
PLACEMENTS = {
    "uneven nodes": lambda rank: (0, rank),
    "dealt round-robin": lambda rank: (0, (0, 3, 1, 4, 6, 2, 5)[rank]),
    "reversed, on two nodes and on one": lambda rank: (rank > 4, -rank),
    "nodes with one rank": lambda rank: (rank in (0, 4), rank * 3 % 7),
}


def sweep(comm, seed, one_in):
    """The counts give one lane, several, and several passes."""
    cases = itertools.product(NODE_AWARE, (1, 700, 40_001, 300_017), (False, True))
    for turn, (collective, count, in_place) in enumerate(sample(cases, one_in, seed)):
        row = BY_NAME[collective]
        if row.input.per_rank or row.output.per_rank:
            count = count // 2 + 1
        counts = ragged(count, comm.size, turn) if row.input.uneven or row.output.uneven else count
        options = {"in_place": in_place and row.in_place is not InPlace.NEVER, "root": (turn + seed) % comm.size}
        check(comm, collective, counts, algorithm="node_aware", **options)


@on_hosts
def test_node_aware_holds_for_any_placement(comm):
    assert context_of(comm).topology.node_of == (0, 0, 1, 1, 1, 2, 2), context_of(comm).topology
    for seed, place in enumerate(PLACEMENTS.values()):
        part = comm.Split(*place(comm.rank))
        sweep(part, seed, 3)
        part.Free()


@on_hosts
def test_node_aware_holds_for_any_number_of_nodes(comm):
    for size in (7, 6, 5, 4) if THOROUGH else (6,):
        part = comm.Split(comm.rank < size)
        with duplicate(part, ACOLL_RANKS_PER_NODE=1) as apart:
            sweep(apart, size, 4)
        part.Free()


@on_hosts
def test_every_algorithm_across_hosts(comm):
    for collective in ("alltoall", "allgather", "allreduce", "reduce_scatter_block", "reduce", "bcast"):
        for algorithm in acoll.algorithms(collective, comm):
            for count in (3, 20_001) if THOROUGH else (3,):
                assert check(comm, collective, count, algorithm=algorithm, root=3)[0] not in ("shm", "direct")


@on_hosts
def test_the_builtin_table_bundles_messages_unless_each_node_has_one_rank(comm):
    apart = comm.Split(comm.rank in (0, 2, 5))
    for collective in ("barrier", "bcast", "gather", "scatter", "allgather", "alltoall", "reduce", "allreduce"):
        assert check(comm, collective, 2)[0] == "node_aware"
        assert check(apart, collective, 2)[0] == ("mpi" if apart.size == 3 else "node_aware")
    assert check(comm, "alltoall", 5000)[0] == "mpi"
    apart.Free()


@on_hosts
def test_all_ranks_of_an_allreduce_get_the_same_bits(comm):
    for count in (5, 50_000):
        terms = np.random.default_rng([comm.rank, count]).standard_normal(count) * 10.0**comm.rank
        terms[0] = np.nan if comm.rank == 3 else -0.0
        for op in (MPI.SUM, MPI.MIN):
            acoll.allreduce(comm, terms, result := np.empty(count), op)
            assert len(set(comm.allgather(result.tobytes()))) == 1


@on_hosts
def test_means_and_half_types_across_hosts(comm):
    for collective in ("allreduce", "reduce", "reduce_scatter_block"):
        for dtype, op in (("f8", "AVG"), ("f2", "SUM"), (ml_dtypes.bfloat16, "MAX"), ("u1", "LXOR"), ("c16", "PROD")):
            assert check(comm, collective, 1001, dtype, op, root=4)[0] == "node_aware"


@on_hosts
def test_roots_and_leaves_run_ahead_of_a_late_member(comm):
    """Rank 1 makes its calls only once it has heard that the others of its node are through theirs."""
    one, every = np.ones(1), np.ones(comm.size)
    acoll.barrier(comm)
    if comm.rank == 1:
        comm.Recv(np.empty(0), 0)
    acoll.bcast(comm, one, 0)
    acoll.scatter(comm, every, one, 0)
    acoll.gather(comm, one, every, 1)
    acoll.reduce(comm, one, total := np.zeros(1), MPI.SUM, 1)
    if comm.rank == 0:
        comm.Send(np.empty(0), 1)
    assert total == (comm.size if comm.rank == 1 else 0)


@on_hosts
def test_nonblocking_calls_advance_while_the_program_sleeps(comm):
    acoll.barrier(comm)
    data = [np.full(count, comm.rank + 1.0) for count in (1, 100_000, 3)]
    requests = [acoll.iallreduce(comm, MPI.IN_PLACE, each) for each in data]
    while comm.rank % 2 and data[-1][-1] != 28:
        time.sleep(0.01)
    for request in requests:
        request.wait()
    assert all((each == 28).all() for each in data)


@on_hosts
def test_objects_arrive_as_by_mpi4py_on_any_placement(comm):
    for turn, place in enumerate(PLACEMENTS.values()):
        plain = comm.Split(*place(comm.rank))
        ours, root = acoll.wrap(plain.Dup()), turn % plain.size
        for length in (1, 30_000):
            own = [plain.rank] * length
            each = [(plain.rank, k, "x" * length) for k in range(plain.size)]
            calls = {"bcast": (own, root), "gather": (own, root), "scatter": (each, root), "allgather": (own,)}
            calls |= {"alltoall": (each,), "allreduce": (own,), "reduce": (own, MPI.SUM, root), "scan": (own,)}
            for name, arguments in calls.items():
                assert getattr(ours, name)(*arguments) == getattr(plain, name)(*arguments), name
        ours.Free()
        plain.Free()


@on_hosts
def test_a_lost_rank_is_named_on_its_node_and_times_out_on_the_others(comm):
    with impatient(comm, 0.0 if comm.rank in (2, 4) else 0.3) as new:
        if comm.rank == 3:
            context_of(new).leave()
        else:
            kind = acoll.PeerLostError if comm.rank in (2, 4) else (acoll.CollectiveTimeout, acoll.PeerLostError)
            with pytest.raises(kind, match="rank 3" if comm.rank in (2, 4) else "rank"):
                acoll.allreduce(new, None, np.ones(3))
    assert check(comm, "allreduce", 3)[0] == "node_aware"
