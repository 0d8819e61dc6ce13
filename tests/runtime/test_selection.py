"""Which algorithm runs, and how users see and steer that."""

import numpy as np
import pytest
from launch import duplicate, on_ranks
from oracle import check, counts

import acoll
from acollpy.model.collectives import BY_NAME, COLLECTIVES, REDUCTIONS
from acollpy.model.reference import Layout


def shifted(plan, step=1):
    me, n = plan.rank, plan.size
    plan.copy(plan.input[me], plan.output[me])
    for k in range(1, n)[::step]:
        with plan.round():
            plan.send(plan.input[(me + k) % n], to=(me + k) % n)
            plan.receive(plan.output[(me - k) % n], source=(me - k) % n)


@on_ranks(2, 3)
def test_small_calls_take_shm_and_large_ones_direct(comm):
    for collective in ("alltoall", "allgather", "allreduce", "bcast"):
        for count, wanted in ((2, "shm"), (1 << 21, "direct"), (3, "shm")):
            explained = acoll.explain(comm, collective, 4 * count)
            assert (explained.algorithm, explained.source) == (wanted, "built-in")
            assert check(comm, collective, count)[0] == wanted


@on_ranks(2)
def test_explain_agrees_with_the_call_on_both_sides_of_each_bound(comm):
    from acollpy.tuning import builtin

    rules = [rule for rule in builtin().applicable("alltoall", 2, 1, "host") if rule.max_bytes]
    assert rules
    for size in (rule.max_bytes + step for rule in rules for step in (0, 1, -1, 1, 0)):
        assert check(comm, "alltoall", size, "u1")[0] == acoll.explain(comm, "alltoall", size).algorithm


@pytest.mark.slow
@on_ranks(17)
def test_small_blocks_of_many_ranks_across_nodes_take_parallel_split(comm):
    with duplicate(comm, ACOLL_RANKS_PER_NODE=1) as spread:
        used, transport = check(spread, "alltoall", 256)
        assert (used.partition(":")[0], transport) == ("parallel_split", "mpi")
        assert acoll.explain(spread, "alltoall", 1 << 20).algorithm == "mpi"


@on_ranks(2)
def test_a_forced_algorithm_runs_or_says_why_not(comm):
    x = np.zeros(2)
    with duplicate(comm, ACOLL_RANKS_PER_NODE=1) as spread:
        for algorithm, message in [
            ("shm", "can't run 'shm' here: it needs all ranks on one node"),
            ("brukc", "Did you mean 'bruck'"),
            ("ring", "which is for allgather"),
            ("parallel_split:factor=1", "factor"),
            ("", "no algorithm ''"),
        ]:
            with pytest.raises(ValueError, match=message):
                acoll.alltoall(spread, x, x, algorithm=algorithm)
        check(spread, "alltoall", 1, algorithm="bruck")


@on_ranks(1)
def test_a_single_rank_accepts_any_of_the_names(comm):
    for collective in ("alltoall", "allreduce", "bcast"):
        for algorithm in acoll.algorithms(collective):
            assert check(comm, collective, 5, "f2", algorithm=algorithm)[1] == "local"
    with pytest.raises(ValueError, match="no algorithm 'ring'"):
        acoll.barrier(comm, algorithm="ring")


@on_ranks(3)
def test_the_variable_forces_only_the_collectives_that_it_names(comm):
    from mpi4py import MPI

    setting = " Alltoall = parallel_split:factor=2 ; allreduce=ring;bcast=bruck;" if comm.rank == 0 else "alltoall=mpi"
    with duplicate(comm, ACOLL_ALGORITHM=setting) as forced:
        assert check(forced, "alltoall", 1)[0] == "parallel_split:factor=2"
        assert check(forced, "allreduce", 1)[0] == "ring"
        assert check(forced, "allgather", 1)[0] == "shm"
        assert acoll.explain(forced, "allreduce", 8).source == "ACOLL_ALGORITHM"
        check(forced, "alltoall", 1, algorithm="bruck")
        pair = np.array([comm.rank, comm.rank], "i4")
        acoll.allreduce(forced, None, [pair, MPI.TWOINT], MPI.MAXLOC)
        assert list(pair) == [2, 2]
        with pytest.raises(ValueError, match="ACOLL_ALGORITHM: bcast has no algorithm 'bruck'"):
            acoll.bcast(forced, pair)


@on_ranks(1, 3)
def test_a_selector_comes_before_the_table(comm):
    from mpi4py import MPI

    seen = []

    def choose(call):
        seen.append((call.collective, call.nbytes, call.dtype, call.memory, call.ranks, call.nodes))
        return "ring" if call.nbytes == 40 and call.dtype == np.float32 else None

    assert check(comm, "allreduce", 10)[0] == "shm"
    acoll.set_selector(comm, choose)
    assert [check(comm, "allreduce", n, t)[0] for n, t in ((11, "f4"), (10, "f4"), (5, "f8"))] == ["shm", "ring", "shm"]
    assert seen[0] == ("allreduce", 44, np.float32, "host", comm.size, 1)
    assert acoll.explain(comm, "allreduce", 40, "f4").source == "selector"
    assert check(MPI.COMM_SELF, "allreduce", 10)[0] == "shm"
    with pytest.raises(ValueError, match="the selector: alltoall has no algorithm 'ring'"):
        check(comm, "alltoall", 10)
    acoll.set_selector(comm, lambda _call: 3)
    with pytest.raises(TypeError, match="the selector must return"):
        acoll.barrier(comm)
    acoll.set_selector(comm, None)
    assert check(comm, "allreduce", 10)[0] == "shm"


@on_ranks(3, 5)
def test_a_registered_algorithm_runs_like_any_other(comm):
    acoll.register_algorithm("alltoall", "shifted", shifted)
    assert "shifted" in acoll.algorithms("alltoall", comm)
    with duplicate(comm, ACOLL_RANKS_PER_NODE=2) as spread:
        for where in (comm, spread):
            check(where, "alltoall", 50_001, algorithm="shifted")
            check(where, "alltoall", 7, algorithm="shifted:step=-1", in_place=True)
            with pytest.raises(ValueError, match=r"rank \d.*(block|output)"):
                check(where, "alltoall", 7, algorithm="shifted:step=2")


@on_ranks(3)
def test_ranks_that_registered_different_algorithms_get_an_error(comm):
    acoll.register_algorithm("alltoall", "odd", lambda plan: shifted(plan, -1 if comm.rank == 1 else 1))
    for per_node in (3, 1):
        with (
            duplicate(comm, ACOLL_RANKS_PER_NODE=per_node) as fresh,
            pytest.raises(acoll.MismatchError, match="register the same"),
        ):
            acoll.alltoall(fresh, np.zeros(3), np.zeros(3), algorithm="odd")


@pytest.mark.portable
@on_ranks(3)
def test_reproducible_sums_are_those_in_rank_order(comm):
    n = comm.size
    for per_node in (n, 2, 1):
        with duplicate(comm, ACOLL_REPRODUCIBLE=1, ACOLL_RANKS_PER_NODE=per_node) as exact:
            for dtype, count in (("f4", 5 * n), ("f2", 900 * n), ("f8", 50_000 * n)):
                terms = np.random.default_rng(count).standard_normal((n, count)).astype(dtype)
                for collective in REDUCTIONS:
                    row = BY_NAME[collective]
                    layout = Layout(row, comm.rank, n, count // row.blocks_in_size(n))
                    wanted = layout.expected(lambda source, start, count, terms=terms: terms[source, start:][:count])
                    for algorithm in [None, *acoll.algorithms(collective, exact)]:
                        arrays = [terms[comm.rank], np.zeros(layout.lengths[1], dtype)]
                        getattr(acoll, collective)(exact, *layout.arguments(arrays, None, None), algorithm=algorithm)
                        assert all(np.array_equal(arrays[1], part) for part in wanted), (collective, algorithm)
            for algorithm in ("ring", "mpi"):
                with pytest.raises(ValueError, match="ACOLL_REPRODUCIBLE"):
                    check(exact, "allreduce", 5, algorithm=algorithm)
            check(exact, "allreduce", 5, "i4", algorithm="ring")


@on_ranks(2)
def test_stats_count_calls_and_bytes(comm):
    def record():
        found = [
            r for r in acoll.stats() if (r.collective, r.algorithm, r.transport) == ("allgather", "ring", "segment")
        ]
        return np.array([(r.calls, r.bytes) for r in found] or [(0, 0)])

    before, all_before = record(), counts()
    for _ in range(3):
        acoll.allgather(comm, np.zeros(5), np.zeros(10), algorithm="ring")
    assert (record() - before).tolist() == [[3, 120]]
    assert (counts() - all_before).total() == 3


@on_ranks(2)
def test_questions_about_what_does_not_exist_are_refused(comm):
    assert all(acoll.algorithms(collective, comm) for collective in COLLECTIVES)
    for ask, message in [
        (lambda: acoll.algorithms("altoall"), "Did you mean 'alltoall'"),
        (lambda: acoll.explain(comm, "gossip", 8), "no collective 'gossip'"),
        (lambda: acoll.explain(comm, "bcast", -1), "nbytes is -1"),
        (lambda: acoll.explain(comm, "bcast", 8, memory="gpu"), "no kind of memory 'gpu'"),
    ]:
        with pytest.raises(ValueError, match=message):
            ask()
