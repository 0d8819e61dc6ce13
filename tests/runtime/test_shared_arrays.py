"""The memory behind acoll.empty, acoll.zeros and acoll.shared_arrays."""

import contextlib
import os
import random
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from launch import on_ranks, run

import acoll
from acollpy.runtime.engine import ffi, lib

MIB = 1 << 20


def is_shared(array):
    return lib.pool_holds(ffi.cast("void *", array.ctypes.data), array.nbytes)


def pool_bytes():
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if "acoll-arrays" in os.readlink(link):
                return link.stat().st_blocks * 512


def alone(source):
    done = run(
        [sys.executable, "-c", "from test_shared_arrays import *\n" + textwrap.dedent(source)],
        cwd=Path(__file__).parent,
    )
    assert done.returncode == 0, done.stdout


def test_only_large_arrays_inside_the_block_are_shared():
    with acoll.shared_arrays():
        with acoll.shared_arrays():
            small = np.ones(10)
        large = np.ones(MIB) * 2
    assert is_shared(large) and large.flags.owndata and large.sum() == 2 * MIB
    assert not is_shared(small) and not is_shared(large + 1)
    assert is_shared(acoll.empty(1)) and acoll.zeros((0, 3)).shape == (0, 3)
    assert acoll.zeros((2, 3), "i2", order="F").strides == (2, 4)
    assert acoll.empty(3, object).tolist() == [None] * 3
    with pytest.raises(MemoryError):
        acoll.empty(2**59, "u1")


def test_freed_memory_is_reused_and_zeros_are_zero():
    first = acoll.empty(MIB)
    first[:], address = 1, first.ctypes.data
    del first
    second = acoll.zeros(MIB)
    assert second.ctypes.data == address and not second.any()


def test_freed_memory_is_returned_and_descriptors_do_not_grow():
    acoll.empty(1)
    descriptors = len(os.listdir("/proc/self/fd"))
    arrays = [acoll.empty(100_000, "u1") for _ in range(2000)]
    assert all(map(is_shared, arrays)) and pool_bytes() >= 200_000_000
    assert len(os.listdir("/proc/self/fd")) == descriptors
    del arrays
    assert pool_bytes() < 16 * MIB


def test_resizing_keeps_the_data():
    with acoll.shared_arrays():
        x, grown = np.arange(10_000), np.fromiter(iter(range(100_000)), int)
    for size in (10_001, 500_000, 6000, 10):
        x.resize(size, refcheck=False)
        assert np.array_equal(x[:10_000], np.arange(min(size, 10_000))) and not x[10_000:].any()
    assert np.array_equal(grown, np.arange(100_000))


def test_threads_never_get_overlapping_arrays():
    def churn(seed):
        draw, live = random.Random(seed), {}
        for turn in range(500):
            array = acoll.zeros(draw.randrange(1, 30_000), int)
            assert not array.any()
            array[:] = mark = 1000 * seed + turn + 1
            live[draw.randrange(40)] = (array, mark)
        return all((array == mark).all() for array, mark in live.values())

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(churn, range(4)))


def test_exhaustion_falls_back_to_ordinary_memory():
    alone("""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (8 * MIB, 8 * MIB))
        arrays = [acoll.zeros(3 * MIB, "u1") for _ in range(4)]
        assert list(map(is_shared, arrays)) == [True, True, False, False]
        assert not any(array.any() for array in arrays)
        del arrays
        assert is_shared(acoll.empty(7 * MIB, "u1"))
    """)


def test_a_forked_child_shares_old_arrays_and_leaves_the_pool_alone():
    alone("""
        shared, kept = acoll.zeros(10), [acoll.zeros(MIB, "u1") for _ in range(40)]
        for array in kept:
            array += 1
        if not os.fork():
            shared[:] = 5
            del kept, array
            own = acoll.zeros(MIB, "u1")
            os._exit(is_shared(own))
        assert os.wait()[1] == 0
        assert (shared == 5).all() and all(array.all() for array in kept)
    """)


@pytest.mark.portable
@on_ranks(3, env={"ACOLL_SINGLE_COPY": "mapped"}, timeout=30)
def test_peers_map_them_with_no_help_from_the_kernel(comm):
    wrapped = acoll.wrap(comm)
    for turn in range(3):
        with acoll.shared_arrays():
            x = np.full(3 * 50_000 * (turn + 1), comm.rank + turn)
            y = np.empty_like(x)
        wrapped.Alltoall(x, y)
        assert (y.reshape(3, -1) == np.arange(3)[:, None] + turn).all()
    assert [(r.algorithm, r.transport, r.calls) for r in acoll.stats()] == [("direct", "mapped", 3)]
