"""Nonblocking calls progress by themselves, keep their order and their buffers, and report failures."""

import functools
import gc
import os
import resource
import sys
import time
import weakref

import ml_dtypes
import numpy as np
import pytest
from launch import UNDER_ASAN, duplicate, mpiexec, on_ranks, python
from mpi4py import MPI
from oracle import ragged, values

import acoll
from acollpy.model.collectives import TABLE
from acollpy.model.reference import Layout

SERIALIZED = {"MPI4PY_RC_THREAD_LEVEL": "serialized"}


def data(rank, count, dtype="f8"):
    return ((np.arange(count) * 7 + rank * 50) % 120).astype(dtype)


def algorithms_used(action, collective="allreduce"):
    before = set(acoll.stats())
    action()
    return {record.algorithm for record in set(acoll.stats()) - before if record.collective == collective}


def every_collective(comm):
    """All are in flight at once, and are waited for in reverse."""
    for count, in_place in [(0, False), (3, True), (ragged(3, comm.size), False), (9_000, False), (9_000, True)]:
        posted = []
        for row in TABLE:
            layout = Layout(row, comm.rank, comm.size, count, comm.size - 1, in_place)
            arrays = [np.zeros(length) for length in layout.lengths]
            given, result = layout.views(arrays)
            make = functools.partial(values, row.number, dtype="f8")
            given[:] = make(comm.rank, 0, len(given))
            arguments = layout.arguments(arrays, MPI.IN_PLACE, MPI.DOUBLE)
            request = getattr(acoll, f"i{row.name}")(comm, *arguments, **{"root": comm.size - 1} if row.rooted else {})
            posted.append((request, result, np.concatenate([[], *layout.expected(make)])))
        strided = np.repeat(data(comm.rank, 50), 2)[::2]
        posted.append((acoll.ibcast(comm, strided, root=comm.size - 1), strided, data(comm.size - 1, 50)))
        for request, result, right in reversed(posted):
            assert isinstance(request, acoll.Request) and request.wait() is None and request.test() is True
            np.testing.assert_array_equal(result, right)
    block = np.zeros(comm.rank + 1)
    acoll.ireduce_scatter(comm, np.ones(comm.size * (comm.size + 1) // 2), block).wait()
    assert (block == comm.size).all()


def reductions_as_numpy(comm):
    cases = [("u1", MPI.SUM, np.add), ("u8", MPI.MIN, np.minimum), ("?", MPI.BXOR, np.bitwise_xor)]
    cases += [("i4", MPI.LAND, np.logical_and), ("f4", MPI.MAX, np.maximum), ("i8", MPI.BOR, np.bitwise_or)]
    cases += [(dtype, acoll.AVG, np.add) for dtype in ("f2", ml_dtypes.bfloat16, "f4", "D")]
    for dtype, op, ufunc in cases:
        inputs = np.array([data(rank, 67 * comm.size) * 2 for rank in range(comm.size)]).astype(dtype)
        if op == MPI.MAX:
            inputs[0, 0] = inputs[-1, 1] = np.nan
        if op is acoll.AVG:
            right = (inputs.astype("D").real.sum(0) / comm.size).astype("f8" if dtype == "D" else "f4").astype(dtype)
        else:
            right = ufunc.reduce(inputs).astype(dtype)
        result, block = np.empty_like(right), np.empty(67, dtype)
        acoll.iallreduce(comm, inputs[comm.rank], result, op).wait()
        acoll.ireduce_scatter_block(comm, inputs[comm.rank], block, op).wait()
        assert result.tobytes() == right.tobytes(), (dtype, op)
        assert block.tobytes() == right.reshape(-1, 67)[comm.rank].tobytes(), (dtype, op)
    best = np.array([comm.rank % 2, comm.rank], "i4")
    acoll.iallreduce(comm, MPI.IN_PLACE, [best, MPI.TWOINT], MPI.MAXLOC).wait()
    assert best.tolist() == [1, 1]


def posting_waits_for_nobody(comm):
    """Rank 1 posts only once it hears that rank 0's post has returned. The second time, the communicator isn't new."""
    for _ in range(2):
        first, second = np.ones(5), np.zeros(5)
        if comm.rank == 1:
            comm.recv(source=0)
        request = acoll.iallreduce(comm, None, first)
        if comm.rank == 0:
            assert request.test() is False
            with pytest.raises(acoll.CollectiveTimeout, match=r"iallreduce.* not complete after 0\.01 s"):
                request.wait(timeout=0.01)
            comm.send(None, 1)
        acoll.allreduce(comm, first, second)
        assert request.test() and (second == comm.size**2).all()


def each_call_sees_the_result_of_the_one_before(comm):
    value = np.ones(1, "u8")
    for step in range(30):
        start = acoll.allreduce if step % 5 == 4 else acoll.iallreduce
        start(comm, None, value[:], algorithm="mpi" if step % 3 == 2 else None)
    acoll.barrier(comm)
    assert value[0] == 3**30


def copies_are_made_when_their_turn_comes(comm):
    value = np.ones(4)
    time.sleep(0.02 * comm.rank)
    for view in (value, value[::2], value[::-1], value):
        acoll.iallreduce(comm, None, view)
    acoll.barrier(comm)
    assert value.tolist() == [81, 27, 81, 27]


def buffers_live_as_long_as_needed(comm):
    sent, result = np.ones(50_000), np.zeros(100_000)
    watch, every_other = weakref.ref(sent), MPI.DOUBLE.Create_vector(50_000, 1, 2).Commit()
    acoll.iallreduce(comm, sent, spec := [result, 1, every_other])
    every_other.Free()
    spec.clear()
    del sent
    gc.collect()
    acoll.barrier(comm)
    assert (result.reshape(-1, 2) == [comm.size, 0]).all()
    acoll.ibcast(comm, np.zeros(1)).wait()
    assert watch() is None


def freeing_completes_the_calls(comm):
    for warm in (False, True):
        new, result = comm.Dup(), np.ones(50_000)
        if warm:
            acoll.barrier(new)
        time.sleep(0.02 * comm.rank)
        requests = [acoll.iallreduce(new, None, result), acoll.ibcast(new, np.zeros(1))]
        new.Free()
        for request in requests:
            request.wait()
        assert (result == comm.size).all()


def inside_a_join(comm):
    for stop_early in (False, True):
        seen = []
        with acoll.join(comm, stop_early=stop_early):
            for _ in range(1 + comm.rank):
                ranks, count = np.full(3, float(comm.rank)), np.ones(1)
                request = acoll.iallreduce(comm, None, ranks, acoll.AVG)
                acoll.allreduce(comm, None, count)
                request.wait()
                seen.append((ranks[0], count[0]))
        steps = 1 if stop_early else 1 + comm.rank
        assert seen == [(np.mean(range(step, comm.size)), comm.size - step) for step in range(steps)]


def bad_arguments_are_refused_at_once(comm):
    with pytest.raises(ValueError, match="rbuf is read-only"):
        acoll.iallreduce(comm, np.zeros(1), np.broadcast_to(0.0, 1))
    with pytest.raises(TypeError, match="AVG is for floats"):
        acoll.iallreduce(comm, None, np.zeros(1, int), acoll.AVG)
    with pytest.raises(ValueError, match="root is 9"):
        acoll.ibcast(comm, np.zeros(1), 9)
    with pytest.raises(ValueError, match="nonsense"):
        acoll.ibcast(comm, np.zeros(1), algorithm="nonsense")
    with pytest.raises(TypeError, match="comm must be"):
        acoll.ibcast(None, np.zeros(1))
    request = acoll.ibcast(comm, np.zeros(1))
    with pytest.raises(ValueError, match="timeout is -1"):
        request.wait(-1)
    request.wait(float("inf"))


AT_EVERY_LEVEL = [
    every_collective,
    reductions_as_numpy,
    posting_waits_for_nobody,
    each_call_sees_the_result_of_the_one_before,
    copies_are_made_when_their_turn_comes,
    buffers_live_as_long_as_needed,
    freeing_completes_the_calls,
    inside_a_join,
    bad_arguments_are_refused_at_once,
]


def run_all(comm, **variables):
    for scenario in AT_EVERY_LEVEL:
        for is_set_up in (False, True):
            with duplicate(comm, **variables) as new:
                if is_set_up:
                    acoll.barrier(new)
                scenario(new)


@pytest.mark.portable
@on_ranks(3, timeout=40)
def test_on_a_thread(comm):
    run_all(comm)
    acoll.barrier(comm)
    every_collective(comm)
    every_collective(acoll.wrap(comm))


@on_ranks(3, timeout=40)
def test_across_nodes(comm):
    run_all(comm, ACOLL_RANKS_PER_NODE=2)


@pytest.mark.portable
@on_ranks(2)
def test_calls_are_the_librarys_until_the_first_blocking_one(comm):
    def run():
        acoll.iallreduce(comm, None, np.ones(4)).wait()

    assert algorithms_used(run) == algorithms_used(run) == {"mpi"}
    acoll.barrier(comm)
    assert algorithms_used(run) == {"shm"}


@pytest.mark.portable
@on_ranks(3, env=SERIALIZED)
def test_by_the_library_below_thread_multiple(comm):
    threads = set(os.listdir("/proc/self/task"))
    assert algorithms_used(lambda: every_collective(comm)) == {"mpi"}
    run_all(comm)
    assert set(os.listdir("/proc/self/task")) == threads
    with pytest.raises(ValueError, match=r"'ring'.*below THREAD_MULTIPLE"):
        acoll.iallreduce(comm, None, np.zeros(1), algorithm="ring")


@on_ranks(3, timeout=40)
def test_alone_and_between_groups(comm):
    every_collective(MPI.COMM_SELF)
    side = comm.Split(comm.rank > 0)
    between, theirs = side.Create_intercomm(0, comm, int(comm.rank == 0)), np.zeros(1)
    acoll.iallreduce(between, np.array([10.0 + comm.rank]), theirs).wait()
    assert theirs[0] == (10 if comm.rank else 23)


@on_ranks(3, timeout=40)
def test_progress_while_python_computes(comm):
    """Nothing calls acoll or MPI until the result is there."""
    for _ in range(2):
        acoll.barrier(comm)
        result = np.ones(200_000)
        request = acoll.iallreduce(comm, None, result)
        while result[0] == 1 or result[-1] == 1:
            sum(range(1000))
        request.wait()
        assert (result == comm.size).all()
    assert sys.getswitchinterval() == 0.005


@pytest.mark.portable
@on_ranks(3, timeout=40)
def test_the_programs_own_mpi_calls_may_come_between(comm):
    for turn in range(8):
        with duplicate(comm, ACOLL_RANKS_PER_NODE=2 + turn // 4) as new:
            if turn % 2:
                acoll.barrier(new)
            time.sleep(0.002 * ((comm.rank + turn) % 3))
            result = np.ones(4)
            request = acoll.iallreduce(new, None, result, algorithm="mpi" if turn // 2 % 2 else None)
            assert new.allreduce(1) == comm.size
            new.Dup().Free()
            new.Barrier()
            request.wait()
            assert (result == comm.size).all()


@on_ranks(3, timeout=40)
def test_the_selector_holds(comm):
    def run():
        acoll.iallreduce(comm, None, np.ones(4)).wait()

    acoll.barrier(comm)
    for name in ("ring", "mpi"):
        acoll.set_selector(comm, lambda call, name=name: name)
        assert algorithms_used(run) == {name}


@pytest.mark.portable
@on_ranks(3, timeout=40)
def test_requests_on_several_communicators_are_posted_and_awaited_in_any_order(comm):
    several = [comm.Dup() for _ in range(3)]
    for turn in range(4):
        if turn:  # One more is set up each time.
            acoll.barrier(several[turn - 1])
        order = np.random.default_rng([comm.rank, turn]).permutation(3)
        results = {(k, count): np.full(count, k + 1.0) for k in order for count in (1, 100_000)}
        requests = [acoll.iallreduce(several[k], None, result) for (k, _), result in results.items()]
        for request in requests[:: 1 if comm.rank % 2 else -1]:
            request.wait()
        assert all((result == 3 * (k + 1)).all() for (k, _), result in results.items())
    for new in several:
        new.Free()


@on_ranks(3, timeout=40)
def test_the_settings_of_rank_0_hold(comm):
    def run():
        total = np.array([1e8, 1, -1e8][comm.rank : comm.rank + 1], "f4")
        acoll.iallreduce(new, None, total).wait()
        assert total[0] == 0

    for wanted in ("ordered", "shm"):
        first = {"ACOLL_ALGORITHM": f"allreduce={wanted}", "ACOLL_REPRODUCIBLE": 1}
        with duplicate(comm, **{"ACOLL_ALGORITHM": "allreduce=mpi"} if comm.rank else first) as new:
            acoll.barrier(new)
            assert algorithms_used(run) == {wanted}


@on_ranks(3, timeout=40)
def test_a_first_call_adds_in_rank_order_if_that_is_asked_for(comm):
    with duplicate(comm, ACOLL_REPRODUCIBLE=1) as new:
        total = np.array([1e8, 1, -1e8][comm.rank : comm.rank + 1], "f4")
        assert algorithms_used(lambda: acoll.iallreduce(new, None, total).wait()) == {"shm"}
        assert total[0] == 0


@pytest.mark.portable
def test_first_calls_keep_apart_from_the_programs_own():
    source = """
        import numpy as np, acoll
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        for turn in range(3):
            comms = [world.Dup() for _ in range(4)]
            receives = [comm.Irecv(np.zeros(99), MPI.ANY_SOURCE, MPI.ANY_TAG) for comm in comms]
            totals = np.ones((4, 3))
            requests = [acoll.iallreduce(comms[k], None, totals[k]) for k in range(4)[:: 1 - 2 * world.rank]]
            for comm in comms:
                comm.Dup().Free(), comm.Ibarrier().Wait(), comm.Split().Free()
            for request in requests:
                request.wait()
            assert (totals == 2).all() and not MPI.Request.Testany(receives)[1]
            for comm, receive in zip(comms, receives):
                acoll.barrier(comm)
                receive.Cancel(), receive.Wait(), comm.Free()
    """
    python(2, source)


@on_ranks(3, env=SERIALIZED)
def test_a_half_precision_sum_by_the_library_takes_no_memory_for_each_rank(comm):
    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10

    values = np.ones(8 << 20, "f2")
    acoll.iallreduce(comm, None, np.ones(values.size, "f4")).wait()  # What the library needs for the same in float32.
    before = peak()
    acoll.iallreduce(comm, None, values).wait()
    assert (values == 3).all() and (peak() - before < values.nbytes or UNDER_ASAN)


@pytest.mark.portable
def test_a_call_of_the_library_times_out_too():
    source = """
        import numpy as np, acoll
        from mpi4py import MPI
        comm, other = MPI.COMM_WORLD.Dup(), MPI.COMM_WORLD.Dup()
        if comm.rank == 0:
            try:
                acoll.iallreduce(comm, None, np.zeros(1)).wait()
            except acoll.CollectiveTimeout as error:
                print("caught:", error, flush=True)
        other.Barrier()
    """
    assert "after 0.5 s" in python(2, source, env={"ACOLL_TIMEOUT": 0.5}, check=False).stdout.partition("caught:")[2]


@on_ranks(3, timeout=40)
def test_wait_raises_a_mismatch(comm):
    with duplicate(comm) as new:
        acoll.barrier(new)
        request = acoll.iallreduce(new, None, np.zeros(5 + comm.rank))
        for look in (lambda: request.wait(timeout=60), request.test):
            with pytest.raises(acoll.MismatchError, match=r"allreduce\(4. bytes"):
                look()
        comm.Barrier()
    acoll.barrier(comm)
    with pytest.raises(acoll.MismatchError, match="barrier"):
        acoll.ibcast(comm, np.zeros(1), root=1).wait() if comm.rank == 0 else acoll.barrier(comm)


def test_wait_raises_when_a_peer_has_gone():
    source = """
        import numpy as np, acoll
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        acoll.barrier(comm)
        if comm.rank == 0:
            try:
                acoll.iallreduce(comm, None, np.zeros(1)).wait(timeout=40)
            except acoll.PeerLostError as error:
                print("caught:", error, flush=True)
    """
    output = python(2, source, check=False).stdout
    assert "caught:" in output and "rank 1 has exited" in output, output


def test_a_call_that_nobody_waits_for_completes_before_the_exit():
    source = """
        import sys, time, numpy as np, acoll
        from mpi4py import MPI
        comm, value = MPI.COMM_WORLD, np.full(100_000, 7.0 - MPI.COMM_WORLD.rank)
        acoll.barrier(comm)
        assert "torch" not in sys.modules
        time.sleep(0.2 * comm.rank)
        request = acoll.ibcast(comm, value)
        if comm.rank == 1:
            request.wait()
            assert (value == 7).all()
    """
    python(2, source)


@pytest.mark.parametrize(("name", "words"), [("overlap", "mean gradient 1.5"), ("uneven", "last rank 1")])
def test_examples(name, words, request):
    assert words in mpiexec(2, request.config.rootpath / "examples" / "training" / f"{name}.py").stdout


def test_a_first_call_that_nobody_waits_for_completes_in_finalize():
    source = """
        import numpy as np, acoll
        from mpi4py import MPI
        comm, value = MPI.COMM_WORLD, np.full(10, 7.0 - MPI.COMM_WORLD.rank)
        request = acoll.ibcast(comm, value)
        if comm.rank == 1:
            request.wait()
            assert (value == 7).all()
        MPI.Finalize()
    """
    python(2, source)
