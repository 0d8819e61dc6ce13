"""The memory behind acoll.empty, acoll.zeros and acoll.shared_arrays."""

import contextlib
import functools
import os
import random
import resource
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from launch import SUPPORT, UNDER_ASAN, run

import acoll
from acollpy.runtime.engine import ffi, lib

MIB = 1 << 20
HUGE_PAGES = "/sys/kernel/mm/transparent_hugepage"


def is_shared(array):
    return lib.pool_holds(ffi.cast("void *", array.ctypes.data), array.nbytes)


def pool_descriptor():
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if "acoll-arrays" in os.readlink(link):
                return int(link.name)


def pool_bytes():
    return os.fstat(pool_descriptor()).st_blocks * 512


def status_bytes(name):
    return int(Path("/proc/self/status").read_text().split(f"{name}:")[1].split()[0]) << 10


@contextlib.contextmanager
def child(work):
    """Forks now. The child does its work when the block ends, and has to succeed."""
    wait, go = os.pipe()
    if not (pid := os.fork()):
        try:
            os.read(wait, 1)
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    try:
        yield
    finally:
        os.write(go, b".")
        status = os.waitpid(pid, 0)[1]
        os.close(wait), os.close(go)
    assert status == 0


unsanitized = pytest.mark.skipif(UNDER_ASAN, reason="ASan's shadow memory takes addresses and page faults")


def alone(function):
    """The test gets a process of its own, with an unused pool."""

    @functools.wraps(function)
    def test(**fixtures):
        done = run([sys.executable, __file__, function.__name__, *fixtures.values()])
        assert done.returncode == 0, done.stdout

    return test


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


@alone
def test_freed_memory_is_reused_and_zeros_are_zero():
    first = acoll.empty(MIB)
    first[:], address = 1, first.ctypes.data
    del first
    second = acoll.zeros(MIB)
    assert second.ctypes.data == address and not second.any()


@alone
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


def test_an_array_that_keeps_growing_is_seldom_copied():
    explicit, moves = acoll.zeros(8192), 0
    with acoll.shared_arrays():
        automatic = np.zeros(8192)
    while explicit.nbytes < 4 * MIB:
        address = explicit.ctypes.data
        explicit.resize(explicit.size + 512, refcheck=False)
        automatic.resize(explicit.size, refcheck=False)
        moves += explicit.ctypes.data != address
    assert moves < 16 and is_shared(explicit) and not is_shared(automatic)


@unsanitized
@alone
def test_batches_of_temporaries_come_to_keep_their_memory():
    def batch():
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        assert all(map(is_shared, [np.ones(MIB, "u1") for _ in range(60)]))
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults

    with acoll.shared_arrays():
        batch()
        assert pool_bytes() < 16 * MIB
        batch()
        assert pool_bytes() >= 60 * MIB and batch() < 10


@alone
def test_untouched_arrays_take_a_bounded_amount_of_memory():
    with acoll.shared_arrays():
        kept = [np.zeros(1 << 30, "u1"), np.empty(1 << 30, "u1"), acoll.zeros(1 << 30, "u1")]
        kept[0][5] = kept[2][1 << 29] = 1
        assert is_shared(kept[2]) and pool_bytes() < 8 * MIB
        kept += [np.zeros(size, "u1") for size in (100_000, 3 * MIB) for _ in range(200)]
        assert pool_bytes() < 48 * MIB
        empty = [np.empty(20 * MIB, "u1") for _ in range(30)]
        assert pool_bytes() < (48 + 256) * MIB and not is_shared(empty[-1])
        empty[0][:] = empty[1][:] = 0
        assert is_shared(np.empty(20 * MIB, "u1"))


@alone
def test_lazy_zeros_are_zero_wherever_others_wrote_before():
    draw, live = random.Random(17), {}
    for _ in range(60):
        array = acoll.zeros(draw.choice([5000, 3 * MIB, 40 * MIB]) + draw.randrange(MIB), "u1")
        assert not array[::1021].any()
        array[::99_991] = array[-1] = array[: MIB // 4] = 1
        live[draw.randrange(4)] = array
        assert all(other[0] and other[-1] and other[::99_991].all() for other in live.values())


@pytest.mark.skipif(
    tuple(map(int, os.uname().release.split(".")[:2])) < (6, 1) or not os.path.exists(HUGE_PAGES),
    reason="the kernel can't collapse shared memory",
)
@unsanitized
@alone
def test_a_new_array_has_huge_pages():
    with acoll.shared_arrays():
        array = np.empty(64 * MIB, "u1")
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    array[:] = 1
    assert is_shared(array) and resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 100


@alone
def test_exhaustion_falls_back_to_ordinary_memory():
    resource.setrlimit(resource.RLIMIT_FSIZE, (8 * MIB, 8 * MIB))
    arrays = [acoll.zeros(3 * MIB, "u1") for _ in range(4)]
    assert list(map(is_shared, arrays)) == [True, True, False, False]
    assert not any(array.any() for array in arrays)
    del arrays
    assert is_shared(acoll.empty(7 * MIB, "u1"))


@unsanitized
@alone
def test_a_limit_on_addresses_is_left_to_the_program():
    before = status_bytes("VmSize")
    with acoll.shared_arrays():
        kept = [np.ones(MIB)]
        assert is_shared(kept[0]) and status_bytes("VmSize") - before < 80 * MIB
        resource.setrlimit(resource.RLIMIT_AS, (limit := before + 1024 * MIB,) * 2)
        kept += [np.empty(16 * MIB, "u1") for _ in range((1024 * MIB - limit // 8) // (16 * MIB))]
    with child(lambda: kept[0].fill(2)):
        assert not is_shared(kept[-1])
    assert (kept[0] == 1).all()


@alone
def test_across_a_fork_automatic_arrays_are_like_ordinary_ones():
    def holds(value):
        def work():
            assert all((array == value).all() for array in arrays)
            for array in arrays:
                array[:] = 9
            arrays[0].resize(MIB, refcheck=False)
            with child(lambda: arrays[1].fill(8)):
                del arrays[2]
            assert (arrays[1] == 9).all() and not is_shared(arrays[1]) and not is_shared(np.ones(MIB))

        return work

    with acoll.shared_arrays():
        arrays = [np.full(size, 1.0) for size in (5000, 100_000, MIB, 3 * MIB)]
        with child(holds(1)):
            for array in arrays:
                array[:] = 2
            with child(holds(2)):
                del array, arrays[2:]
                arrays += [np.full(MIB, 3.0)]
    assert all(map(is_shared, arrays)) and [set(np.unique(array)) for array in arrays] == [{2}, {2}, {3}]


def test_a_fork_survives_a_hook_on_mremap_that_drops_the_new_address(tmp_path):
    hook = tmp_path / "hook.so"
    built = run(["cc", "-shared", "-fPIC", SUPPORT / "doubles/mremap_hook.c", "-o", hook])
    assert built.returncode == 0, built.stdout
    forks = [sys.executable, __file__, test_across_a_fork_automatic_arrays_are_like_ordinary_ones.__name__]
    done = run(forks, env={"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {hook}"})
    assert done.returncode == 0, done.stdout


@alone
def test_forks_in_a_row_share_one_copy():
    def private_bytes():
        return int(Path("/proc/self/smaps_rollup").read_text().split("Private_Dirty:")[1].split()[0]) << 10

    def owns_little():
        assert array.all() and private_bytes() < 16 * MIB

    with acoll.shared_arrays():
        array, before = np.ones(64 * MIB, "u1"), status_bytes("RssAnon")
        with child(owns_little), child(owns_little), child(owns_little):
            pass
        np.ones(MIB)
    assert status_bytes("RssAnon") - before < 16 * MIB


@alone
def test_a_child_shares_explicit_arrays_and_keeps_those_that_the_parent_frees():
    def work():
        assert all(array.all() for array in kept)
        shared[:] = 5
        kept.clear()
        assert not is_shared(acoll.zeros(MIB, "u1"))

    shared, kept = acoll.zeros(10), [acoll.empty(MIB, "u1") for _ in range(40)]
    for array in kept:
        array[:] = 1
    with child(work):
        del kept[1:], array
        assert not any(array.any() for array in [acoll.zeros(MIB // 2, "u1") for _ in range(40)])
    assert (shared == 5).all() and kept[0].all()
    acoll.empty(1)
    assert pool_bytes() < 24 * MIB


@alone
def test_explicit_arrays_last_as_long_as_a_grandchild_that_closed_its_descriptors():
    array, signals = acoll.empty(MIB), acoll.zeros(2, "u1")
    array[:] = 1
    if not (pid := os.fork()):
        os.closerange(3, 256)
        if not os.fork():
            wait_for(signals[:1])
            signals[1] = 1 + array.all()
        os._exit(0)
    os.waitpid(pid, 0)
    del array
    assert not acoll.zeros(MIB).any()
    signals[0] = 1
    assert wait_for(signals[1:]) == 2


def wait_for(signal):
    deadline = time.monotonic() + 30
    while not signal[0] and time.monotonic() < deadline:
        time.sleep(0.005)
    return signal[0]


@alone
def test_files_that_get_the_pools_descriptor_are_left_alone(tmp_path):
    with acoll.shared_arrays():
        old, kept = [np.ones(20 * MIB, "u1"), acoll.zeros(50 * MIB, "u1")], [np.ones(MIB), acoll.zeros(MIB)]
        number = pool_descriptor()
        os.closerange(3, 256)
        paths = [Path(tmp_path, str(k)) for k in range(3, number + 1)]
        files = [path.open("w+b", buffering=0) for path in paths]
        assert files[-1].fileno() == number and all(file.write(b"result") for file in files)
        with child(lambda: (kept[0].fill(7), files[-1].write(b"!"))):
            del old
            kept += [make(40 * MIB, "u1") for make in (np.ones, np.zeros, acoll.empty, acoll.zeros)]
            kept[-1][:] = kept[-2][:] = 1
    assert (kept[0] == 1).all()
    assert [path.read_bytes() for path in paths] == [b"result"] * (len(paths) - 1) + [b"result!"]


if __name__ == "__main__":
    globals()[sys.argv[1]].__wrapped__(*sys.argv[2:])
