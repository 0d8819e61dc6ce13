"""Collectives in a job on two hosts, with TCP between them."""

from launch import on_ranks
from oracle import check

import acoll
from acollpy.runtime.context import context_of


@on_ranks(5, hosts=(2, 3))
def test_every_algorithm_across_two_hosts(comm):
    assert context_of(comm).topology.node_of == (0, 0, 1, 1, 1), context_of(comm).topology
    for collective in ("alltoall", "allgather", "allreduce", "reduce_scatter_block", "reduce", "bcast"):
        for algorithm in [None, *acoll.algorithms(collective, comm)]:
            for count in (3, 40_001):
                assert check(comm, collective, count, algorithm=algorithm, root=3)[0] not in ("shm", "direct")
