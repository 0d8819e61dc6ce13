"""The engine tries other ways for a long call's bytes. Results don't depend on that, and what is forced stays."""

import numpy as np
from launch import THOROUGH, duplicate, on_ranks
from oracle import check, ran

import acoll
from acollpy.model.collectives import TABLE
from acollpy.runtime.context import context_of

THROUGH_A_TRIAL = 26


@on_ranks(*(2, 3)[: 1 + THOROUGH])
def test_every_way_gives_the_right_result(comm):
    tried = {"segment", "cma"} if "cma" in context_of(comm).single_copy else {"segment"}
    for row in (row for row in TABLE if row.moves_data):
        count = 270_001 if row.name in ("alltoall", "allreduce", "scatterv") else 20_001
        turns = range(THROUGH_A_TRIAL * (1 + row.rooted))
        used = {check(comm, row.name, count, in_place=turn % 3 == 0) for turn in turns}
        only_folds = row.prefix and (row.name, comm.size) != ("exscan", 2)
        assert {transport for _, transport in used} == ({"segment"} if only_folds else tried), row.name


@on_ranks(3)
def test_the_bits_of_a_sum_never_change(comm):
    values, sums = np.random.default_rng(comm.rank).normal(size=300_000).astype("f4"), set()
    for _ in range(THROUGH_A_TRIAL):
        acoll.allreduce(comm, values, total := np.empty_like(values))
        sums.add(total.tobytes())
    assert len(sums) == 1


@on_ranks(2)
def test_what_is_forced_stays_forced(comm):
    def transports(algorithm=None, **variables):
        with duplicate(comm, **variables) as new:
            calls = [lambda: acoll.alltoall(new, sent, received, algorithm=algorithm)] * THROUGH_A_TRIAL
            return {ran(call)[2] for call in calls}

    sent, received = np.ones(50_000), np.ones(50_000)
    kernel = {"cma" if "cma" in context_of(comm).single_copy else "segment"}
    assert transports("direct") == transports(ACOLL_ALGORITHM="alltoall=direct") == kernel
    assert transports(ACOLL_SINGLE_COPY="cma") == kernel
    assert transports("direct:cma=no") == transports("shm") == {"segment"}
