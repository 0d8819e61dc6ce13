"""Who waits for whom in a lower-case call, what it costs, and what happens when a rank can't do its part."""

import gc
import sys
import tempfile
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from dropin.probes import under_acoll
from launch import duplicate
from mpi4py import MPI
from objects.samples import MOVES, REDUCTIONS, Point, compare, compare_all

import acoll
from acollpy import catalog

LONG = 1 << 17


def placements(comm):
    yield comm
    with duplicate(comm, ACOLL_RANKS_PER_NODE=comm.size // 2) as spread:
        yield spread


def items_for(comm, name, given):
    return [given] * comm.size if name in ("scatter", "alltoall") else given


def error_of(call, *arguments):
    try:
        call(*arguments)
    except Exception as error:
        return error


def check_errors(comm, error, culprit, kind, waiting):
    """The culprit has its own exception, those who wait for it one that names it, and the communicator goes on."""
    if comm.rank == culprit:
        assert type(error) is kind, repr(error)
    elif comm.rank in waiting or error is not None:
        assert type(error) is acoll.PeerLostError, repr(error)
        assert f"rank {culprit} " in str(error) and kind.__name__ in str(error)
    assert comm.allreduce(1) == comm.size


class Unloadable:
    def __reduce__(self):
        return int, ("no number",)


@under_acoll(2, 4)
def test_a_rank_whose_object_cant_be_pickled_raises_alone_and_may_try_again(world):
    for comm in placements(world):
        for name in MOVES + REDUCTIONS:
            for good in (1, np.ones(LONG)):
                given, bad = items_for(comm, name, good), Point(np.ones(LONG), threading.Lock())
                if comm.rank == (0 if name in ("bcast", "scatter") else comm.size - 1):
                    with pytest.raises(TypeError, match="cannot pickle"):
                        getattr(comm, name)([*given[1:], bad] if isinstance(given, list) else bad)
                compare(comm, name, given)
        if comm.rank == 1:
            with pytest.raises(ValueError, match="no number"):
                comm.allreduce(Unloadable())
        assert comm.allreduce(1) == comm.size


@under_acoll(2, 4)
def test_so_may_one_with_a_list_of_the_wrong_length(world):
    for comm in placements(world):
        for method in (comm.scatter, comm.alltoall):
            if comm.rank == 0:
                with pytest.raises(ValueError, match=f"expecting {comm.size} items, got {comm.size + 1}"):
                    method([1] * (comm.size + 1))
                with pytest.raises(TypeError, match="not iterable"):
                    method(5)
            assert method([2] * comm.size) in (2, [2] * comm.size)


@under_acoll(2)
def test_threads_take_turns_on_one_communicator(comm):
    time.sleep(0.2 * comm.rank)
    for call, expected in ((comm.allreduce, 2 * LONG), (comm.allgather, 2 * LONG), (comm.bcast, LONG)):
        with ThreadPoolExecutor(4) as pool:
            assert [np.sum(got) for got in pool.map(call, [np.ones(LONG)] * 20)] == [expected] * 20


@under_acoll(2, 4)
def test_an_op_that_raises_is_an_error_on_the_ranks_that_wait(world):
    for comm in placements(world):
        culprit, everybody = comm.size - 2, range(comm.size)

        def op(left, right, rank=comm.rank, culprit=culprit):
            return (left + right) / (rank != culprit)

        check_errors(comm, error_of(comm.allreduce, 1, op), culprit, ZeroDivisionError, everybody)
        check_errors(comm, error_of(comm.reduce, 1, op, 1), culprit, ZeroDivisionError, [0, 1])
        check_errors(comm, error_of(comm.scan, 1, op), culprit, ZeroDivisionError, [0])
        check_errors(comm, error_of(comm.allreduce, None if comm.rank == 1 else 1), 0, TypeError, everybody)
        check_errors(comm, error_of(comm.allreduce, np.ones(LONG + (comm.rank == 1))), 0, ValueError, everybody)
        with np.errstate(over="raise"):
            for given in (np.float64(1e308), np.full(LONG, 1e308), np.int8(127)):
                error = error_of(comm.allreduce, given if comm.rank < 2 else given * 0)
                check_errors(comm, error, 0, FloatingPointError, everybody)


@under_acoll(2)
def test_mismatched_calls_are_described(comm):
    cell = np.zeros(1)
    for calls, text in (
        ([lambda c: c.allreduce(1), lambda c: c.allgather(1)], r"allreduce\(objects, SUM\), rank 1 in allgather\(obj"),
        ([lambda c: c.allreduce(1.0), lambda c: c.Allreduce(MPI.IN_PLACE, cell)], r"objects, SUM.* in allreduce\(8 by"),
        ([lambda c: c.allreduce((1, 0), MPI.MINLOC), lambda c: c.allreduce((1, 0), MPI.MAXLOC)], "MINLOC.*MAXLOC"),
        ([lambda c: c.bcast(1, 1), lambda c: c.bcast(1, 0)], r"bcast\(objects, root 1\).*bcast\(objects, root 0\)"),
        ([lambda c: c.gather(1), lambda c: c.barrier()], r"gather\(objects, root 0\), rank 1 in barrier"),
    ):
        with duplicate(comm) as fresh, pytest.raises(acoll.MismatchError, match=text):
            calls[comm.rank](fresh)
        comm.Barrier()
    (comm.barrier if comm.rank else comm.Barrier)()


@under_acoll(2, 4)
def test_a_rank_that_only_gives_a_short_object_doesnt_wait(comm):
    last = comm.size - 1
    comm.barrier()
    # The last rank makes each call before the others start it.
    for name, root in (("bcast", last), ("scatter", last), ("gather", 0), ("reduce", 0)):
        for given, others in ((1.5, 1.5), ([Point(1, 2)], []), (np.ones(256), np.ones((LONG // 256, 256)))):
            if comm.rank != last:
                comm.recv(source=last)
            sent = [1] * comm.size if name == "scatter" else given if comm.rank == last else others
            getattr(comm, name)(sent, root=root)
            for rank in range(last * (comm.rank == last)):
                comm.send(None, rank)
            comm.barrier()


@under_acoll(2, 4)
def test_long_objects_arrive_without_one_copy_mechanisms(comm):
    with duplicate(comm, ACOLL_SINGLE_COPY="none") as limited:
        compare_all(limited, [np.arange(LONG + comm.rank), Point(np.ones(LONG), b"x" * LONG * comm.rank)])


@pytest.mark.slow
@under_acoll(3, 4)
def test_long_arrays_go_by_any_algorithm(comm):
    """The input is memory that can't be written."""
    with tempfile.TemporaryFile() as file:
        (np.arange(20_000.0) + comm.rank).tofile(file)
        given = np.asarray(np.memmap(file, float, "r"))
    methods = {"allgatherv": "allgather"} | {name: name for name in MOVES + REDUCTIONS}
    for collective, name in methods.items():
        for algorithm in catalog.names(collective, "host"):
            for ranks_per_node in (4,) if algorithm in ("shm", "direct") else (4, 2):
                forced = {"ACOLL_ALGORITHM": f"{collective}={algorithm}", "ACOLL_RANKS_PER_NODE": ranks_per_node}
                with duplicate(comm, **forced) as fresh:
                    sent = given if name in REDUCTIONS else given[: 9000 * comm.rank + 300]
                    compare_all(fresh, sent, names=[name], note=str(forced))


def counted(collective):
    records = [record for record in acoll.stats() if record.collective == collective]
    return np.array([sum(record.calls for record in records), sum(record.bytes for record in records)])


@under_acoll(2, 4)
def test_each_call_counts_once_with_its_bytes(world):
    for comm in placements(world):
        for name in MOVES + REDUCTIONS:
            before, every = counted(name), sum(record.calls for record in acoll.stats())
            getattr(comm, name)(items_for(comm, name, np.ones(LONG)))
            calls, nbytes = counted(name) - before
            assert calls == 1 == sum(record.calls for record in acoll.stats()) - every
            blocks = comm.size if name == "alltoall" or (name, comm.rank) == ("scatter", 0) else 1
            assert 0 <= nbytes / blocks - 8 * LONG < 64


@under_acoll(2, 4)
def test_a_long_array_takes_only_the_memory_of_its_result(comm):
    given = np.ones(8 * LONG)
    for name in MOVES + REDUCTIONS:
        getattr(comm, name)(items_for(comm, name, given))
        tracemalloc.start()
        result = getattr(comm, name)(items_for(comm, name, given))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < np.size(result) * 8 + LONG, name


@under_acoll(2, 4)
def test_nothing_leaks(world):
    values = np.ones(9000)
    objects = (1.5, np.float32(1), values[:4], values, values[::2], [values, "a", "a"], [Point(values, 1)], "ab")

    def calls(comm):
        for name in MOVES + REDUCTIONS:
            for given in (*objects, None):
                error_of(getattr(comm, name), items_for(comm, name, given))
            if comm.rank == 0:
                assert error_of(getattr(comm, name), items_for(comm, name, [values, threading.Lock()]))
        gc.collect()
        sys._clear_type_cache()
        return sys.getallocatedblocks(), sys.getrefcount(values), sys.getrefcount(values.dtype)

    for comm in placements(world):
        counts = np.array([calls(comm) for _ in range(4)])
        assert (np.diff(counts, axis=0).min(axis=0) <= [2, 0, 0]).all(), counts  # The counts themselves take 2 blocks.


@pytest.mark.slow
@under_acoll(2, timeout=600)
def test_objects_over_2_gib(world):
    nbytes = 2**31 + 4096

    def given(rank, wrapper):
        """Zero pages that were never written take no memory."""
        values = np.zeros(nbytes if world.rank == rank else 1, np.uint8)
        values[:: 2**20] = values[-1] = 7
        return wrapper(values)

    def check(result):
        values = np.frombuffer(result.x if isinstance(result, Point) else result, np.uint8)
        assert values.size == nbytes and values[-1] == 7 and np.count_nonzero(values) == 2**11 + 2

    for comm in placements(world):
        for wrapper in (lambda values: values, lambda values: Point(values, 0)):
            check(comm.bcast(given(0, wrapper)))
            gathered = comm.gather(given(1, wrapper))
            if comm.rank == 0:
                check(gathered[1])
            del gathered
        check(comm.allgather(given(1, lambda values: values))[1])
        total = comm.reduce(given(comm.rank, lambda values: values), MPI.BOR) if comm == world else None
        if total is not None:
            check(total)
        del total
