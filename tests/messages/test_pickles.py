"""acoll's pickles are valid and short, and its reader agrees with pickle's on any bytes that it accepts."""

import os
import pickle
import pickletools
import random
import sys
import tracemalloc

import numpy as np
import pytest
from launch import on_ranks
from messages.streams import LONGEST, REFUSED, damaged, is_read_as_by_pickle, read, sent
from mpi4py import MPI
from objects import samples
from objects.samples import describe

import acoll

pytestmark = pytest.mark.portable
SEEDS = int(os.environ.get("TEST_SEEDS", "400"))
ALONE = on_ranks(1)


def common_objects():
    """Those that acoll must take itself, with the ones on which its pickles save least."""
    shared = [[(k,) for k in range(80)], [[] for _ in range(100)], [str(k) for k in range(100)], [()] * 100]
    return [
        *(None, True, 0.1, 1 - 2j, "", "naïve ☃", "x" * 255, "x" * 256, b"", b"y" * 256, (), [], {}, {1: [2]}),
        *(sign * 2**bits + step for bits in range(63) for sign in (1, -1) for step in (-1, 0)),
        *(2**63 - 1, -(2**63), [[[[[[[[0]]]]]]]], list(range(254)), *(items + items for items in shared)),
        *([np.dtype(code).type(1) for _ in range(count)] for code in samples.NUMBERS for count in (1, 200)),
        *([np.ones(shape, "?") for _ in range(200)] for shape in ((), (0,), (1,), (1, 1, 1, 1))),
        [samples.frozen(np.ones((2, 2), "D", order="F")) for _ in range(200)],
        [np.ones(1, code) for code in samples.NUMBERS],
        *(("x" * k, np.float32(1), np.ones(1000)) for k in range(16)),
        np.ones((1,) * 32),
    ]


def check_stream(thing):
    stream, theirs = sent(thing), pickle.dumps(thing, 5)
    assert len(stream) <= len(theirs) and describe(pickle.loads(stream)) == describe(pickle.loads(theirs))
    assert [position for _, _, position in pickletools.genops(stream)][-1] == len(stream) - 1
    return len(stream) <= LONGEST and is_read_as_by_pickle(stream)


@ALONE
def test_common_objects_need_no_pickle(comm):
    acoll.install()
    for thing in common_objects():
        assert check_stream(thing), thing


@ALONE
def test_any_object_gives_a_valid_pickle_no_longer_than_pickles_own(comm):
    acoll.install()
    assert sum(check_stream(samples.anything(random.Random(seed))) for seed in range(SEEDS)) > SEEDS / 3


@ALONE
def test_objects_at_the_limit_of_the_memo_arrive(comm):
    acoll.install()
    served = set()
    for count in range(210, 230):
        parts = [*(np.ones(1, code) for code in samples.NUMBERS), np.int8(1), 1j, *map(str, range(count))]
        served.add(check_stream([*parts, parts[-1]]))
    assert served == {True, False}


@ALONE
def test_pickles_own_streams_are_read_alike_or_refused(comm):
    for seed in range(SEEDS // 4):
        thing = samples.anything(random.Random(seed))
        for protocol in (2, 4, 5) if seed % 4 == 0 and b"Buffer" not in repr(thing).encode() else (5,):
            is_read_as_by_pickle(pickle.dumps(thing, protocol)[:LONGEST])
    assert read(pickle.dumps(7, 5)) == 7 and read(pickle.dumps([1, 2, 3], 5)) is REFUSED


@ALONE
def test_damaged_streams_are_read_alike_or_refused(comm):
    acoll.install()
    rng, text = random.Random(0), "shared"
    arrays = [np.ones((2, 1), "f", order="F"), samples.frozen(np.ones(2, "B")), np.int16(3), np.ones(0)]
    streams = [sent(thing) for thing in (arrays, [text, {text: (1, 2.0, 3j)}, (2**40, b"b", None, [], 300)], arrays[0])]
    assert all(read(stream[:end]) is REFUSED for stream in streams for end in range(len(stream)))
    accepted = sum(is_read_as_by_pickle(damaged(rng, *rng.choices(streams, k=2))) for _ in range(SEEDS * 50))
    assert accepted > SEEDS


@ALONE
def test_streams_beyond_the_readers_tables_are_refused(comm):
    shape = b"(" + b"K\x01" * 65 + b"t"
    deep = sent(np.ones(1)).replace(b"(K\x01t", shape)
    for body in (b"(" + b"N" * 300 + b"l", b"(" * 9 + b"l" * 9, b"N" + b"\x94" * 300, b"Nh\x00\x86", deep[2:-1]):
        assert read(b"\x80\x05" + body + b".") is REFUSED


@ALONE
def test_a_long_array_needs_memory_only_where_it_arrives(comm):
    acoll.install()
    array = np.ones(1 << 20)
    for thing in (array, ("odd", samples.frozen(array.copy()))):
        tracemalloc.start()
        comm.sendrecv(thing, 0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert array.nbytes < peak < 1.1 * array.nbytes


@ALONE
def test_irecv_reads_without_pickle(comm):
    acoll.install()
    request = comm.irecv()
    comm.send(np.ones(3), 0)
    assert request.wait().base is None and MPI.pickle.loads(MPI.pickle.dumps(np.ones(3))).base is not None


@ALONE
def test_messages_leave_no_references_behind(comm):
    acoll.install()
    array, got = np.ones(40_000), np.zeros(40_000)

    def exchange():
        comm.sendrecv([array, array, "text", 1.5], 0)
        comm.Sendrecv(array, 0, recvbuf=[got, MPI.DOUBLE])
        comm.Sendrecv(array, 0, recvbuf=[got, MPI.BYTE])
        MPI.Request.waitall([comm.isend(array, 0), comm.mprobe().irecv(), comm.Irecv(got), comm.Isend(array, 0)])
        read(b"\x80\x05(]\x94}(]Nd.")

    def counts():
        for _ in range(100):
            exchange()
        mortal = (array, got, array.dtype) + (None,) * (sys.version_info < (3, 12))
        return np.array([sys.getallocatedblocks(), *map(sys.getrefcount, mortal)])

    counts()
    assert abs(counts() - counts()).max() < 50


@ALONE
def test_a_pending_isend_holds_little_more_than_its_message(comm):
    acoll.install()
    thing = list(range(200))
    tracemalloc.start()
    request = comm.isend(thing, 0)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert comm.recv() == thing and request.wait() is None and held < 2 * len(pickle.dumps(thing))
