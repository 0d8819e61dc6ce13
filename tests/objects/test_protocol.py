"""Who waits for whom in a lower-case call, what it costs, and what happens when a rank can't do its part."""

import gc
import sys
import tempfile
import threading
import tracemalloc

import numpy as np
import pytest
from launch import duplicate, on_ranks
from mpi4py import MPI
from objects.samples import MOVES, REDUCTIONS, Point, compare_all

import acoll
from acollpy import catalog

LONG = 1 << 17


def placements(comm):
    yield acoll.wrap(comm)
    with duplicate(comm, ACOLL_RANKS_PER_NODE=comm.size // 2) as spread:
        yield acoll.wrap(spread)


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


@on_ranks(2, 4)
def test_an_object_that_cant_be_pickled_is_an_error_on_the_ranks_that_wait(plain):
    for comm in placements(plain):
        last, everybody = comm.size - 1, range(comm.size)
        for name in MOVES + REDUCTIONS:
            for other in (1, np.ones(LONG)):
                culprit = 0 if name in ("bcast", "scatter", "scan", "exscan") else last
                given = items_for(comm, name, other)
                if comm.rank == culprit:
                    bad = Point(np.ones(LONG), threading.Lock())
                    given = [*given[1:], bad] if isinstance(given, list) else bad
                waiting = [0] if name in ("gather", "reduce") else everybody
                check_errors(comm, error_of(getattr(comm, name), given), culprit, TypeError, waiting)


@on_ranks(2, 4)
def test_so_is_an_op_that_raises(plain):
    for comm in placements(plain):
        culprit, everybody = comm.size - 2, range(comm.size)

        def op(left, right, rank=comm.rank, culprit=culprit):
            return (left + right) / (rank != culprit)

        check_errors(comm, error_of(comm.allreduce, 1, op), culprit, ZeroDivisionError, everybody)
        check_errors(comm, error_of(comm.reduce, 1, op, 1), culprit, ZeroDivisionError, [0, 1])
        check_errors(comm, error_of(comm.scan, 1, op), culprit, ZeroDivisionError, [0])
        check_errors(comm, error_of(comm.allreduce, None if comm.rank == 1 else 1), 0, TypeError, everybody)
        check_errors(comm, error_of(comm.allreduce, Unloadable() if comm.rank == 1 else 1), 1, ValueError, everybody)
        check_errors(comm, error_of(comm.allreduce, np.ones(LONG + (comm.rank == 1))), 0, ValueError, everybody)
        with np.errstate(over="raise"):
            for given in (np.float64(1e308), np.full(LONG, 1e308), np.int8(127)):
                error = error_of(comm.allreduce, given if comm.rank < 2 else given * 0)
                check_errors(comm, error, 0, FloatingPointError, everybody)


@on_ranks(2, 4)
def test_and_a_list_of_the_wrong_length(plain):
    for comm in placements(plain):
        for method in (comm.scatter, comm.alltoall):
            error = error_of(method, [1] * (comm.size + (comm.rank == 0)))
            check_errors(comm, error, 0, ValueError, range(comm.size))
            assert f"expecting {comm.size} items, got {comm.size + 1}" in str(error)
        check_errors(comm, error_of(comm.scatter, 5), 0, TypeError, range(comm.size))


@on_ranks(2)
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
            calls[comm.rank](acoll.wrap(fresh))
        comm.Barrier()
    (acoll.wrap(comm).barrier if comm.rank else acoll.wrap(comm).Barrier)()


@on_ranks(2, 4)
def test_a_rank_that_only_gives_a_short_object_doesnt_wait(plain):
    comm, last = acoll.wrap(plain), plain.size - 1
    comm.barrier()
    # The last rank makes each call before the others start it.
    for name, root in (("bcast", last), ("scatter", last), ("gather", 0), ("reduce", 0)):
        for given, others in ((1.5, 1.5), ([Point(1, 2)], []), (np.ones(256), np.ones((LONG // 256, 256)))):
            if comm.rank != last:
                plain.recv(source=last)
            sent = [1] * comm.size if name == "scatter" else given if comm.rank == last else others
            getattr(comm, name)(sent, root=root)
            for rank in range(last * (comm.rank == last)):
                plain.send(None, rank)
            comm.barrier()


@on_ranks(2, 4)
def test_long_objects_arrive_without_one_copy_mechanisms(comm):
    with duplicate(comm, ACOLL_SINGLE_COPY="none") as limited:
        compare_all(limited, [np.arange(LONG + comm.rank), Point(np.ones(LONG), b"x" * LONG * comm.rank)])


@pytest.mark.slow
@on_ranks(3, 4)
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


@on_ranks(2, 4)
def test_each_call_counts_once_with_its_bytes(plain):
    for comm in placements(plain):
        for name in MOVES + REDUCTIONS:
            before, every = counted(name), sum(record.calls for record in acoll.stats())
            getattr(comm, name)(items_for(comm, name, np.ones(LONG)))
            calls, nbytes = counted(name) - before
            assert calls == 1 == sum(record.calls for record in acoll.stats()) - every
            blocks = comm.size if name == "alltoall" or (name, comm.rank) == ("scatter", 0) else 1
            assert 0 <= nbytes / blocks - 8 * LONG < 64


@on_ranks(2, 4)
def test_a_long_array_takes_only_the_memory_of_its_result(comm):
    given, wrapped = np.ones(8 * LONG), acoll.wrap(comm)
    for name in MOVES + REDUCTIONS:
        getattr(wrapped, name)(items_for(comm, name, given))
        tracemalloc.start()
        result = getattr(wrapped, name)(items_for(comm, name, given))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < np.size(result) * 8 + LONG, name


@on_ranks(2, 4)
def test_nothing_leaks(plain):
    values = np.ones(9000)
    objects = (1.5, np.float32(1), values[:4], values, values[::2], [values, "a", "a"], [Point(values, 1)], "ab")

    def calls(comm):
        for name in MOVES + REDUCTIONS:
            for given in (*objects, [values, threading.Lock()], None):
                error_of(getattr(comm, name), items_for(comm, name, given))
        gc.collect()
        sys._clear_type_cache()
        return sys.getallocatedblocks(), sys.getrefcount(values), sys.getrefcount(values.dtype)

    for comm in placements(plain):
        counts = np.array([calls(comm) for _ in range(4)])
        assert (np.diff(counts, axis=0).min(axis=0) <= [2, 0, 0]).all(), counts  # The counts themselves take 2 blocks.


@pytest.mark.slow
@on_ranks(2, timeout=600)
def test_objects_over_2_gib(plain):
    nbytes = 2**31 + 4096

    def given(rank, wrapper):
        """Zero pages that were never written take no memory."""
        values = np.zeros(nbytes if plain.rank == rank else 1, np.uint8)
        values[:: 2**20] = values[-1] = 7
        return wrapper(values)

    def check(result):
        values = np.frombuffer(result.x if isinstance(result, Point) else result, np.uint8)
        assert values.size == nbytes and values[-1] == 7 and np.count_nonzero(values) == 2**11 + 2

    for comm in placements(plain):
        for wrapper in (lambda values: values, lambda values: Point(values, 0)):
            check(comm.bcast(given(0, wrapper)))
            gathered = comm.gather(given(1, wrapper))
            if comm.rank == 0:
                check(gathered[1])
            del gathered
        check(comm.allgather(given(1, lambda values: values))[1])
        total = comm.reduce(given(comm.rank, lambda values: values), MPI.BOR) if comm == plain else None
        if total is not None:
            check(total)
        del total
