"""What must hold for device buffers, on real GPUs and on the stand-in. Run on each rank: cuda_cases.py CASE..."""

import contextlib
import functools
import gc
import itertools
import os
import sys
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import cuda_kit
import ml_dtypes
import numpy as np
import pytest
from cuda_kit import IS_FAKE, Foreign, OnlyDlpack
from launch import duplicate
from mpi4py import MPI

import acoll
from acollpy.cuda import direct, driver, staged
from acollpy.model.collectives import TABLE
from acollpy.model.reference import Layout
from acollpy.runtime import engine

cupy = cuda_kit.cupy_on(MPI.COMM_WORLD.rank)
COLLECTIVES = ("allreduce", "allgather", "alltoall", "reduce_scatter_block", "bcast")
REDUCTIONS = ("allreduce", "reduce_scatter_block")
FUNCTIONS = {"SUM": np.add, "AVG": np.add, "PROD": np.multiply, "MIN": np.minimum, "MAX": np.maximum}
FUNCTIONS |= {"BXOR": np.bitwise_xor, "LAND": np.logical_and}
GUARD = 16
SEPARATE = int(os.environ.get("TEST_GPUS", "1")) >= MPI.COMM_WORLD.size
if IS_FAKE:  # Smaller chunks, since the stand-in is slow.
    direct._HALF, staged.PINNED_BYTES = 64 << 10, 128 << 10
_seeds = iter(range(10**9))


def inputs_of(comm, count, dtype, exact=False):
    """New data for every rank. Floats are `exact` for libraries that add in their own order."""
    generator, dtype = np.random.default_rng(next(_seeds)), np.dtype(dtype)
    if dtype.kind in "iu":
        return generator.integers(0, 256, (comm.size, count * dtype.itemsize), np.uint8).view(dtype)
    values = generator.integers(0, 3, (comm.size, count)) if exact else generator.normal(size=(comm.size, count))
    return (values > 0 if dtype.kind == "b" else values * (1 + 2j) if dtype.kind == "c" else values).astype(dtype)


def expected(comm, collective, inputs, op="SUM"):
    if collective in REDUCTIONS:
        wide = inputs.astype(np.float32) if inputs.dtype in (np.float16, ml_dtypes.bfloat16) else inputs
        total = wide[0]
        for row in wide[1:]:
            total = FUNCTIONS[op](total, row)
        total = (total / total.dtype.type(comm.size) if op == "AVG" else total).astype(inputs.dtype)
        return total if collective == "allreduce" else np.split(total, comm.size)[comm.rank]
    if collective == "alltoall":
        return np.concatenate([np.split(row, comm.size)[comm.rank] for row in inputs])
    return inputs.ravel() if collective == "allgather" else inputs[-1]


def on_device(values, shift=0, allocate=None):
    """An array between guard bytes, and a function that checks them."""
    raw = np.full(values.nbytes + 2 * GUARD + shift, 0xA5, np.uint8)
    raw[GUARD + shift : -GUARD] = np.ascontiguousarray(values).view(np.uint8)
    whole = Foreign(raw, allocate(raw.nbytes)) if allocate else cupy.asarray(raw)
    if allocate or values.dtype.name in ("bfloat16", np.dtype(np.longdouble).name):
        array = Foreign(values, (whole.address if allocate else whole.data.ptr) + GUARD + shift)
    else:
        array = whole[GUARD + shift : -GUARD].view(values.dtype)

    def guards_hold():
        after = whole.get()
        return (after[: GUARD + shift] == 0xA5).all() and (after[-GUARD:] == 0xA5).all()

    return array, guards_hold


def ran(function):
    """The algorithms for device memory that a function ran."""

    def count():
        transports = ("ipc", "nccl", "pinned", "mpi")
        return Counter({r[:3]: r[3] for r in map(_fields, acoll.stats()) if r[2] in transports})

    before = count()
    function()
    return {algorithm for _, algorithm, _ in count() - before}


def _fields(record):
    return record.collective, record.algorithm, record.transport, record.calls


def check(comm, collective, count, dtype, algorithm, op="SUM", in_place=False, inputs=None, **placement):
    """`count` is a block's. The root is the last rank."""
    cut = collective in ("alltoall", "reduce_scatter_block")
    if inputs is None:
        exact = algorithm in ("nccl", "mpi", None) or "ACOLL_RANKS_PER_NODE" in os.environ
        inputs = inputs_of(comm, count * (comm.size if cut else 1), dtype, exact)
    mine, wanted = inputs[comm.rank], expected(comm, collective, inputs, op)
    start = np.zeros_like(wanted)
    if in_place and collective == "allgather":
        np.split(start, comm.size)[comm.rank][:] = mine
    elif in_place or collective == "bcast":
        start = mine
    (sbuf, sbuf_guarded), (rbuf, rbuf_guarded) = on_device(mine, **placement), on_device(start, **placement)
    arguments = [rbuf, comm.size - 1] if collective == "bcast" else [MPI.IN_PLACE if in_place else sbuf, rbuf]
    if collective in REDUCTIONS:
        arguments.append(acoll.AVG if op == "AVG" else getattr(MPI, op))
    call = functools.partial(getattr(acoll, collective), comm, *arguments, algorithm=algorithm)
    if algorithm == "direct":  # Peers map an array from its second call.
        call()
        rbuf.set(start)
    names = ran(call)
    title = (collective, count, dtype, algorithm, op, in_place, placement)
    result = rbuf.get()[: len(wanted)]
    assert result.tobytes() == wanted.tobytes() or np.array_equal(result, wanted, equal_nan=True), title
    assert sbuf.get().tobytes() == mine.tobytes() and sbuf_guarded() and rbuf_guarded(), title
    assert algorithm is None or algorithm in names or not count, (names, title)
    cupy.get_default_memory_pool().free_all_blocks()  # Each block slows the stand-in down.
    return names


def algorithms(comm, collective="allreduce"):
    return acoll.algorithms(collective, comm, memory="cuda")


def every_algorithm_gives_numpys_result(comm):
    for collective in COLLECTIVES:
        for algorithm in algorithms(comm, collective):
            check(comm, collective, 0, "float32", algorithm)
            check(comm, collective, 1, "float32", algorithm)
            check(comm, collective, 2500, "float32", algorithm, in_place=True)
            check(comm, collective, 1031, "float32", algorithm, shift=comm.rank % 2 * 4)
            if algorithm != "mpi":
                check(comm, collective, 4111, "uint8", algorithm, in_place=comm.size % 2, shift=comm.rank)


def large_buffers_go_in_chunks(comm):
    for collective in COLLECTIVES:
        count = (staged.PINNED_BYTES * 9 // 16) // 4 // (1 if collective in ("allreduce", "bcast") else comm.size)
        check(comm, collective, count + 3, "float32", "staged", in_place=collective != "allgather")
    for algorithm in sorted(set(algorithms(comm)) & {"direct", "two_shot"}):
        check(comm, "allreduce", (comm.size << 18) + 1001, "float32", algorithm)


def kernels_follow_numpy_for_every_type(comm):
    floats, integers = ("SUM", "AVG", "PROD", "MIN", "MAX"), ("SUM", "PROD", "MIN", "MAX", "BXOR", "LAND")
    kinds = dict.fromkeys(("float32", "float16", "bfloat16"), floats) | dict.fromkeys(("int16", "uint64"), integers)
    kinds |= {"bool": ("LAND", "BXOR"), "complex64": ("SUM",)}
    if not IS_FAKE:  # Each type is compiled apart.
        kinds |= {"float64": floats} | dict.fromkeys(("int8", "uint8", "uint16", "int32", "uint32", "int64"), integers)
    for dtype, ops in kinds.items():
        for op in ops:
            inputs = inputs_of(comm, 67 * comm.size, dtype)
            if ops is floats:
                inputs[0, 3] = inputs[-1, 5] = np.nan
                inputs[:, 7] = ml_dtypes.finfo(inputs.dtype).smallest_subnormal
            for algorithm in sorted({"direct", "staged", "two_shot", "packet"} & set(algorithms(comm))):
                check(comm, "allreduce", 67, dtype, algorithm, op, inputs=inputs)
            check(comm, "reduce_scatter_block", 67, dtype, "direct", op, inputs=inputs)


def the_table_prefers_what_suits_the_gpus(comm):
    found = set(algorithms(comm))
    assert found >= {"direct", "staged"} and (found >= {"packet", "two_shot"}) == SEPARATE
    best = next(name for name in ("nccl", "mpi", "direct") if name in found) if SEPARATE else "direct"
    for collective in COLLECTIVES:
        assert acoll.explain(comm, collective, 4096, "float32", "cuda").algorithm == best
        assert check(comm, collective, 100, "float32", None) == {best}
    assert check(comm, "allreduce", 100, "float32", None, "MAX") == {"direct"}
    assert check(comm, "allreduce", 100, "longdouble", None, "MAX") == {"staged"}
    assert acoll.explain(comm, "allreduce", 4096, "float16", "cuda").algorithm == "direct"
    acoll.set_selector(comm, lambda call: "staged")
    assert check(comm, "allreduce", 100, "float32", None) == {"staged"}
    for variables in ({"ACOLL_ALGORITHM": "allreduce=staged"}, {"ACOLL_REPRODUCIBLE": 1}):
        with duplicate(comm, **variables) as other:
            assert check(other, "allreduce", 9, "float32", None) == {
                "staged" if "ACOLL_ALGORITHM" in variables else "direct"
            }


def a_forced_algorithm_says_why_it_cannot_run(comm):
    x = cupy.asarray(np.ones(1 << 17, np.complex64))
    refusals = [("packet", MPI.SUM, "up to 262144 bytes" if SEPARATE else "a GPU for each rank")]
    for algorithm, op, reason in [*refusals, ("direct", MPI.PROD, "no kernel"), ("ring", MPI.SUM, "not for cuda")]:
        with pytest.raises(ValueError, match=reason):
            acoll.allreduce(comm, x, x, op, algorithm=algorithm)
    check(comm, "allreduce", 5, "float32", "direct")


def wrong_buffers_are_refused_as_on_the_host(comm):
    x, frozen = cupy.asarray(np.ones(8 * comm.size, np.float32)), Foreign(np.ones(8 * comm.size, np.float32))
    frozen.__cuda_array_interface__["data"] = (frozen.address, True)
    wrong = {"too small": (x, x[:3]), "overlap": (x[:4], x[2:6]), "read-only": (x, frozen)}
    wrong["beyond the array"] = (None, [x, 10**6, MPI.FLOAT])
    for cause, buffers in wrong.items():
        with pytest.raises(ValueError, match=cause):
            acoll.allreduce(comm, *buffers)
    with pytest.raises(ValueError, match="beyond the array"):
        acoll.wrap(comm).Allreduce(None, [x, 10**6, MPI.FLOAT])
    with pytest.raises(BufferError, match="contiguous"):
        acoll.wrap(comm).Allreduce(None, x[::2])
    with pytest.raises(TypeError, match="BAND"):
        acoll.allreduce(comm, x, x, MPI.BAND)
    with pytest.raises(ValueError, match="Fortran"):
        acoll.alltoall(comm, None, cupy.asarray(np.ones((comm.size, 3))).T)
    acoll.allreduce(comm, frozen, x)
    assert (x.get() == comm.size).all()


def every_form_of_buffer_means_what_it_does_on_the_host(comm):
    every_other = MPI.FLOAT.Create_vector(12, 1, 2).Commit()
    forms = [
        lambda a: a[:4, ::2],
        lambda a: a[::-2, :][:2].T,
        lambda a: a[:2].T,
        lambda a: [a, 1, every_other],
        lambda a: [a, (12, 5), MPI.FLOAT],
        lambda a: [a[1:3], "f"],
        lambda a: a[3:5] if isinstance(a, np.ndarray) else OnlyDlpack(a[3:5]),
        lambda a: a[1:5, 1:4] if isinstance(a, np.ndarray) else OnlyDlpack(a[1:5, 1:4]),
        lambda a: [a[:2] if isinstance(a, np.ndarray) else MPI.buffer.fromaddress(a.data.ptr, 48), MPI.FLOAT],
    ]
    for turn in range(len(forms)):
        for algorithm in algorithms(comm):
            values = inputs_of(comm, 72, "float32", exact=True)[comm.rank].reshape(2, 6, 6)
            sbuf, rbuf = cupy.asarray(values[0]), cupy.asarray(values[1])
            sent, received = forms[(turn + comm.rank) % len(forms)], forms[turn]
            acoll.allreduce(comm, sent(sbuf), received(rbuf), algorithm=algorithm)
            results = [sbuf.get(), rbuf.get()]  # First: the stand-in runs a kernel only when it is awaited.
            acoll.allreduce(comm, sent(values[0]), received(values[1]))
            assert np.array_equal(results, values), (turn, algorithm)
    values = inputs_of(comm, 6, "float32")[comm.rank].reshape(2, 3)
    x = cupy.asarray(values)
    acoll.wrap(comm).Bcast(x.T if comm.rank else x)
    assert np.array_equal(x.get(), comm.bcast(values))


def the_other_calls_are_staged(comm):
    size, rank = comm.size, comm.rank
    counts, places = [k % 3 for k in range(size)], [4 * k + 1 for k in range(size)]
    own = MPI.Op.Create(lambda a, b, _: np.add(*(np.frombuffer(v, "f") for v in (a, b, b))), commute=True)
    between = comm.Split(rank % 2).Create_intercomm(0, comm, 1 - rank % 2)
    bytes_apart = ([2] * size, [16 * k for k in range(size)])
    calls = [
        lambda a, b: acoll.reduce(comm, a, b, root=size - 1),
        lambda a, b: acoll.allgatherv(comm, a[: counts[rank]], [b, (counts, places)]),
        lambda a, b: acoll.alltoallv(comm, [a, (counts, places)], [b, ([counts[rank]] * size, places)]),
        lambda a, b: acoll.alltoallw(comm, [a, bytes_apart, [MPI.FLOAT] * size], [b, bytes_apart, [MPI.FLOAT] * size]),
        lambda a, b: acoll.allreduce(comm, a, b, own),
        lambda a, b: acoll.allreduce(between, a, b),
        lambda a, b: acoll.allreduce(MPI.COMM_SELF, a, b),
        lambda a, b: acoll.allreduce(MPI.COMM_SELF, a[::2], b[1::2], algorithm="packet"),
    ]
    for number, call in enumerate(calls):
        values = inputs_of(comm, 8 * size, "float32", exact=True)[rank].reshape(2, -1)
        both = cupy.asarray(values)
        call(both[0], both[1])
        call(values[0], values[1])
        assert np.array_equal(both.get(), values), number


def every_collective_takes_device_buffers(comm):
    def data(rank, start, count):
        return np.arange(start, start + count, dtype=np.float32) * (rank + 2)

    uneven = np.add.outer(range(comm.size), range(comm.size)) % 3 * 5
    for row, in_place, wrapped in itertools.product(TABLE, (False, True), (False, True)):
        if not row.moves_data:
            continue
        layout = Layout(row, comm.rank, comm.size, 7 if row.regular else uneven, comm.size - 1, in_place)
        on_host = [np.full(length, -1, np.float32) for length in layout.lengths]
        layout.views(on_host)[0][:] = data(comm.rank, 0, sum(layout.sent))
        arrays = list(map(cupy.asarray, on_host))
        method = getattr(acoll.wrap(comm), row.method) if wrapped else functools.partial(getattr(acoll, row.name), comm)
        method(*layout.arguments(arrays, MPI.IN_PLACE, MPI.FLOAT), **{"root": comm.size - 1} if row.rooted else {})
        layout.views(on_host)[1][:] = np.concatenate([np.empty(0), *layout.expected(data)])
        end = sum(layout.received) if in_place and row.reduces else None  # MPI leaves the rest undefined.
        for array, wanted in zip(arrays, on_host, strict=True):
            assert np.array_equal(array.get()[:end], wanted[:end]), (row.name, in_place, wrapped)


def ranks_may_mix_host_and_device_buffers(comm):
    for turn in range(24):
        collective, count = COLLECTIVES[turn % 5], comm.size * (3 if turn % 2 else 9000)
        inputs = inputs_of(comm, count, "float32", exact=True)
        wanted = expected(comm, collective, inputs)
        on_host = turn % 3 and turn % comm.size == comm.rank
        sbuf = inputs[comm.rank] if on_host else cupy.asarray(inputs[comm.rank])
        rbuf = np.zeros_like(wanted) if on_host or (turn == 21 and comm.rank) else cupy.asarray(np.zeros_like(wanted))
        if collective == "bcast":
            acoll.bcast(comm, rbuf := sbuf, comm.size - 1)
        else:
            getattr(acoll, collective)(comm, sbuf, rbuf)
        assert np.array_equal(rbuf if isinstance(rbuf, np.ndarray) else rbuf.get(), wanted), turn


def calls_that_are_always_staged_meet_those_on_host_buffers(comm):
    ring, behind = comm.Create_cart([comm.size], [True]), (comm.rank - 1) % comm.size
    calls = [
        (lambda x, y: acoll.allreduce(comm, [x, MPI.TWOINT], [y, MPI.TWOINT], MPI.MAXLOC), comm.size - 1),
        (lambda x, y: acoll.ineighbor_alltoall(ring, x, y).wait(), behind),
        (lambda x, y: acoll.neighbor_alltoall(ring, x, y), behind),
        (lambda x, y: acoll.ineighbor_alltoall(ring, x, y).wait(), behind),
        (lambda x, y: acoll.wrap(ring).Neighbor_alltoall(x, y), behind),
        (lambda x, y: acoll.wrap(ring).Ineighbor_alltoall(x, y).Wait(), behind),
    ]
    for on_host, (number, (call, wanted)) in itertools.product((False, comm.rank == 1), enumerate(calls)):
        x, y = (np.full(2, value, np.int32) for value in (comm.rank, -1))
        call(x, y) if on_host else call(cupy.asarray(x), y := cupy.asarray(y))
        assert (y if on_host else y.get())[0] == wanted, number
    ring.Free()


def ranks_that_disagree_get_an_error(comm):
    x = cupy.asarray(np.ones(8, np.float32))
    disagreements = {
        r"allreduce\(20 bytes, float32, SUM\).*allreduce\(32 bytes": lambda c: acoll.allreduce(c, None, x[:5]),
        "allreduce.*allreduce.*'staged'": lambda c: acoll.allreduce(c, x, x, algorithm="staged"),
        "bcast.*allreduce": lambda c: acoll.bcast(c, x),
        "barrier.*allreduce": acoll.barrier,
    }
    for words, odd_call in disagreements.items():
        with duplicate(comm) as other:
            with pytest.raises(acoll.MismatchError, match=words):
                odd_call(other) if comm.rank == 0 else acoll.allreduce(other, x, x)
            with pytest.raises(acoll.MismatchError, match="failed earlier"):
                acoll.allreduce(other, x, x)
            comm.Barrier()
    assert (x.get() == 1).all()


def calls_follow_the_stream_that_fills_the_input(comm):
    stream, side = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    for algorithm in algorithms(comm):
        for way in ("current stream", "own stream", "nonblocking"):
            inputs = inputs_of(comm, 1000, "float32", exact=True)
            with side if way == "own stream" else stream:
                late, sbuf = Foreign(inputs[comm.rank]), Foreign(np.zeros(1000, np.float32))
                with stream:
                    rbuf = Foreign(np.zeros(1000, np.float32))
                cuda_kit.keep_busy()
                cuda_kit.copy(sbuf.address, late.address, 4000)
            if way == "nonblocking":
                acoll.iallreduce(comm, sbuf, rbuf, algorithm=None if algorithm == "mpi" else algorithm).wait()
            else:
                acoll.allreduce(comm, sbuf, rbuf, algorithm=algorithm)
            with stream:
                assert np.array_equal(rbuf.get(), inputs.sum(0)), (algorithm, way)


def a_result_is_complete_on_return_if_mpi_promises_it_or_the_stream_is_a_guess(comm):
    def nameless(x):
        array = Foreign(x.get(), x.data.ptr)
        del array.__cuda_array_interface__["stream"]
        return array

    calls = [
        lambda x: acoll.wrap(comm).Allreduce(MPI.IN_PLACE, x),
        lambda x: acoll.wrap(comm).Iallreduce(MPI.IN_PLACE, x).Wait(),
        lambda x: acoll.allreduce(comm, None, nameless(x)),
        lambda x: acoll.allreduce(comm, None, [MPI.buffer.fromaddress(x.data.ptr, x.nbytes), MPI.FLOAT]),
        lambda x: acoll.allreduce(comm, None, OnlyDlpack(x)),
    ]
    stream, other = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    for algorithm in algorithms(comm):
        for number, call in enumerate(calls):
            acoll.set_selector(comm, None if number == 1 else lambda _, name=algorithm: name)
            with stream:
                x = cupy.asarray(np.ones(100, np.float32))
                cuda_kit.keep_busy()
                call(x)
            with other:
                assert (x.get() == comm.size).all(), (algorithm, number)


def nonblocking_calls_may_start_in_any_order(comm):
    """One rank is slow to start the first."""
    with duplicate(comm, ACOLL_RANKS_PER_NODE=1, ACOLL_TIMEOUT=30) as first, duplicate(comm) as second:
        pairs = [(other, cupy.asarray(np.ones(100, np.float32))) for other in (first, second)]
        for other, x in pairs:
            acoll.allreduce(other, x, x)
            x.get()
        for last_blocks in (False, True):
            for k, (other, _) in enumerate(pairs):
                acoll.set_selector(other, lambda _, k=k: time.sleep(0.2 * (k == 0 == comm.rank)))
            requests = [acoll.iallreduce(other, x, x) for other, x in pairs[: 2 - last_blocks]]
            if last_blocks:
                acoll.allreduce(second, None, pairs[1][1])
                pairs[1][1].get()
            for request in reversed(requests):
                request.wait()
        assert all((x.get() == comm.size**3).all() for _, x in pairs)


@contextlib.contextmanager
def _two_communicators(comm, names, calls, connect=True):
    """Each with an array and one of the algorithms. The block makes `calls` sums of each. NCCL's first spans nodes."""
    with duplicate(comm, ACOLL_TIMEOUT=20) as second:
        acoll.barrier(second)
        with duplicate(comm, **{"ACOLL_RANKS_PER_NODE": 1} if names[0] == "nccl" else {}) as first:
            acoll.barrier(first)
            arrays = [cupy.asarray(np.ones(100, np.float32)) for _ in names]
            both = list(zip((first, second), arrays, names, strict=True))
            for other, _, name in both * connect:
                check(other, "allreduce", 1, "float32", name)
            cupy.cuda.get_current_stream().synchronize()
            yield both
            assert all((x.get() == comm.size**calls).all() for x in arrays), names


def _for_kernels_that_wait(case):
    def run(comm):
        for names in (("nccl", "nccl"), ("packet", "two_shot"), ("nccl", "packet")):
            case(comm, names)

    return run


def _on_a_thread_each(comm, function):
    def run(k):
        cuda_kit.cupy_on(comm.rank)
        function(k)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(run, range(2)))


@_for_kernels_that_wait
def threads_may_come_in_any_order(comm, names):
    """Neighbours hold back different threads, and then all threads race."""

    def work(k):
        other, x, name = both[k]
        for call in range(5):
            time.sleep(0.1 * (call == 0 and k == comm.rank % 2))
            acoll.allreduce(other, x, x, algorithm=name)

    for connect in (False, True):
        with _two_communicators(comm, names, 5, connect) as both:
            _on_a_thread_each(comm, work)


@_for_kernels_that_wait
def a_thread_does_not_wait_for_anothers_nonblocking_calls(comm, names):
    def work(k):
        other, x, name = both[k]
        time.sleep(0.1 * (k == comm.rank % 2))
        acoll.iallreduce(other, x, x, algorithm=name).wait(20)

    with _two_communicators(comm, names, 1) as both:
        _on_a_thread_each(comm, work)


@_for_kernels_that_wait
def one_rank_may_use_threads_where_the_others_use_none(comm, names):
    """Its thread for the second call comes first, and must not keep the GPU while it waits."""

    def work(k):
        other, x, name = both[k]
        time.sleep(0.1 * (k == 0))
        acoll.allreduce(other, x, x, algorithm=name)
        x.get()

    with _two_communicators(comm, names, 1) as both:
        _on_a_thread_each(comm, work) if comm.rank == 0 else (work(0), work(1))


@_for_kernels_that_wait
def kernels_on_two_streams_run_in_one_order(comm, names):
    """The stand-in starts the stream that is awaited first."""
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
    with _two_communicators(comm, names, 1) as both:
        for stream, (other, x, name) in zip(streams, both, strict=True):
            with stream:
                acoll.allreduce(other, x, x, algorithm=name)
        for stream in streams[:: -1 if comm.rank else 1]:
            stream.synchronize()


def nonblocking_calls_see_the_results_of_those_before(comm):
    """Also before the communicator is set up, when they are the library's."""
    for _ in range(2):
        x, y = cupy.asarray(np.ones(4, np.float32)), np.zeros(4, np.float32)
        requests = [acoll.iallreduce(comm, x, result) for result in (x, x, y)]
        for request in reversed(requests):
            request.wait()
        assert (x.get() == comm.size**2).all() and (y == comm.size**3).all()
        acoll.barrier(comm)


def a_nonblocking_calls_arguments_are_read_once(comm):
    x = OnlyDlpack(cupy.asarray(np.ones(4, np.float32)))
    acoll.allreduce(comm, None, x)
    with (
        mock.patch.object(x, "__dlpack__", wraps=x.__dlpack__) as exports,
        mock.patch.object(engine.calls, "describe", wraps=engine.calls.describe) as readings,
    ):
        acoll.iallreduce(comm, None, [x, 3, MPI.FLOAT]).wait()
    assert (exports.call_count, readings.call_count) == (1, 1)
    assert x.get().tolist() == [comm.size**2] * 3 + [comm.size]


def mpis_nonblocking_calls_may_be_posted_in_any_order(comm):
    with duplicate(comm, ACOLL_TIMEOUT=30) as first, duplicate(comm, ACOLL_TIMEOUT=30) as second:
        pairs = [(acoll.wrap(other), cupy.asarray(np.ones(100, np.float32))) for other in (first, second)]
        for other, x in pairs:
            other.Allreduce(MPI.IN_PLACE, x)
        MPI.Request.Waitall([other.Iallreduce(MPI.IN_PLACE, x) for other, x in pairs[:: -1 if comm.rank else 1]])
        assert all((x.get() == comm.size**2).all() for _, x in pairs)


def memory_may_be_freed_after_any_call(comm):
    """The stand-in ends a process that frees what a peer has mapped."""
    runtime, pool, before = cupy.cuda.runtime, cupy.get_default_memory_pool(), 0
    for turn in range(30 if IS_FAKE else 1000):
        address, values = runtime.malloc(4 << 20), np.full(1 << 20, turn, np.float32)
        x = Foreign(values[:9], address) if turn % 3 == comm.rank else cupy.asarray(values)[:9]
        for _ in range(1 + turn % 4):
            acoll.allreduce(comm, x, x, algorithm="direct")
        assert (x.get() == turn * comm.size ** (1 + turn % 4)).all()
        del x
        runtime.free(address)
        pool.free_all_blocks()
        comm.Barrier()
        before = cuda_kit.used_bytes() if turn == 5 else before
    assert cuda_kit.used_bytes() - before < comm.size * 12 << 20


def an_array_that_is_used_again_is_not_copied(comm):
    x = cupy.asarray(np.ones(5000, np.float32))
    acoll.allreduce(comm, x, x, algorithm="direct")
    with mock.patch.object(driver, "copy", side_effect=AssertionError):
        acoll.allreduce(comm, None, x[:], algorithm="direct")
    assert (x.get() == comm.size**2).all()


def memory_of_an_async_pool_goes_through_scratch(comm):
    def pooled(nbytes):
        return cupy.cuda.runtime.mallocAsync(nbytes, cupy.cuda.get_current_stream().ptr)

    for collective in COLLECTIVES:
        check(comm, collective, 1001, "float32", "direct", allocate=pooled)
        check(comm, collective, 1001, "float32", "direct", in_place=True, allocate=pooled if comm.rank % 2 else None)
        count = direct._HALF // 4 // (1 if collective in ("allreduce", "bcast") else comm.size) + 9
        if IS_FAKE or comm.size == 2:
            check(comm, collective, count, "float32", "direct", in_place=True, allocate=comm.rank and pooled)


def communicators_leave_no_memory_behind(comm):
    used = []
    for _ in range(8):
        with duplicate(comm) as other:
            gc.collect()
            for algorithm in algorithms(other):
                check(other, "allreduce", 5, "float32", algorithm)
        comm.Barrier()
        used.append(cuda_kit.used_bytes())
    assert used[-1] - used[3] < 4 << 20
    assert not IS_FAKE or not SEPARATE or cupy.cuda.nccl.NcclCommunicator.made <= 4


def flagged_kernels_leave_the_host_free_and_replay_in_graphs(comm):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for algorithm in ("packet", "two_shot"):
            x = cupy.asarray(np.ones(3000, np.float32))
            acoll.allreduce(comm, x, x, algorithm=algorithm)
            cuda_kit.keep_busy()
            acoll.allreduce(comm, x, x, algorithm=algorithm)
            assert not stream.done
            stream.begin_capture()
            with pytest.raises(ValueError, match="can't capture"):
                acoll.allreduce(comm, x, x, algorithm="direct")
            acoll.allreduce(comm, x, x, algorithm=algorithm)
            graph = stream.end_capture()
            for _ in range(3):
                graph.launch(stream)
            assert (x.get() == comm.size**5).all()


def torch_tensors_are_buffers(comm):
    import torch

    device, total = torch.device("cuda", cupy.cuda.runtime.getDevice()), sum(range(comm.size))
    with torch.cuda.stream(torch.cuda.Stream(device)):
        for dtype in (torch.float32, torch.bfloat16, torch.int64):
            for algorithm in ("direct", "staged", None):
                torch.cuda._sleep(10_000_000)
                x = torch.full((50, 6), comm.rank, dtype=dtype, device=device)
                acoll.allreduce(comm, None, x[:, ::2], algorithm=algorithm)
                acoll.allreduce(comm, None, x[0], MPI.MAX, algorithm=algorithm)
                assert (x[:, ::2] == total).all() and (x[1:, 1::2] == comm.rank).all() and x[0, 1] == comm.size - 1


def nodes_are_joined_by_nccl_or_staging(comm):
    with duplicate(comm, ACOLL_RANKS_PER_NODE=2, ACOLL_CHECK=1) as other:
        found = algorithms(other)
        assert "direct" not in found and (not IS_FAKE or ("nccl" in found) == SEPARATE)
        for collective in COLLECTIVES:
            for algorithm in found:
                check(other, collective, 1001, "float32", algorithm, in_place=True)
        x = np.ones(4, np.float32)
        with pytest.raises(acoll.MismatchError):
            acoll.allreduce(other, None, cupy.asarray(x) if comm.rank < 2 else x)
        comm.Barrier()


def main(cases):
    try:
        for case in cases:
            with duplicate(MPI.COMM_WORLD) as comm:
                case(comm)
                MPI.COMM_WORLD.Barrier()
    except BaseException:
        print(f"rank {MPI.COMM_WORLD.rank}: {traceback.format_exc()}", flush=True)
        threading.Event().wait(0.3)  # Lets the launcher pass on the output.
        MPI.COMM_WORLD.Abort(1)


if __name__ == "__main__":
    main([globals()[name] for name in sys.argv[1:]])
