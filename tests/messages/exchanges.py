"""What two ranks may expect of messages, whichever of them runs under acoll.

Usage: exchanges.py FOLDER. Each check that a rank has passed leaves a file there.
"""

import copyreg
import gc
import inspect
import os
import pickle
import random
import sys
import threading
import warnings
import weakref
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI
from mpi4py.util import pkl5
from objects import samples
from objects.samples import describe

SEEDS = int(os.environ.get("TEST_SEEDS", "150"))
LONG = 300_000  # Numbers that go from their own memory.
ROOM = 16 << 20
CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def by_pickle(thing):
    return describe(pickle.loads(pickle.dumps(thing, 5)))


def raised(function, *arguments, **keywords):
    with pytest.raises(Exception) as caught:
        function(*arguments, **keywords)
    return caught.value.Get_error_class() if caught.type is MPI.Exception else caught.type


def _by_irecv(comm, peer):
    return comm.irecv(ROOM, peer).wait()


def _by_counting(comm, peer):
    comm.Probe(peer, status=(status := MPI.Status()))
    comm.Recv(stream := bytearray(status.Get_count(MPI.BYTE)), peer)
    return pickle.loads(stream)


SENDS = (
    lambda comm, thing, peer: comm.send(thing, peer),
    lambda comm, thing, peer: comm.ssend(obj=thing, tag=3, dest=np.int32(peer)),
    lambda comm, thing, peer: comm.bsend(thing, peer, 4),
    lambda comm, thing, peer: comm.isend(thing, peer).wait(),
    lambda comm, thing, peer: comm.issend(thing, dest=peer).Wait(),
    lambda comm, thing, peer: comm.sendrecv(thing, peer, source=MPI.PROC_NULL),
)
RECEIVES = (
    lambda comm, peer: comm.recv(),
    lambda comm, peer: comm.recv(None, peer, MPI.ANY_TAG, None),
    lambda comm, peer: comm.mprobe(peer).recv(),
    lambda comm, peer: comm.mprobe(peer).irecv().wait(),
    lambda comm, peer: MPI.Request.waitall([comm.irecv(bytearray(ROOM), peer)])[0],
    lambda comm, peer: comm.sendrecv(None, MPI.PROC_NULL, source=peer),
    _by_irecv,
    _by_counting,
)


def pass_both_ways(comm, peer, thing, send, receive):
    """Both ranks have the same `thing`."""
    before, expected = describe(thing), by_pickle(thing)
    for sender in range(2):
        if comm.rank == sender:
            send(comm, thing, peer)
        else:
            assert describe(receive(comm, peer)) == expected
    assert describe(thing) == before


@check
def random_objects_arrive_as_by_pickle(comm, peer):
    for seed in range(SEEDS):
        rng = random.Random(seed)
        pass_both_ways(comm, peer, samples.anything(rng), rng.choice(SENDS), rng.choice(RECEIVES))


@check
def long_objects_arrive_by_every_route(comm, peer):
    long = np.arange(float(LONG))
    matrix = samples.frozen(long.reshape(100, -1).copy("F"))
    things = (long, matrix, long[::2], ("x", long, 1j, long), {"a": long, "b": long + 1, "c": long.tobytes()})
    for number, thing in enumerate(things):
        for turn, receive in enumerate(RECEIVES):
            pass_both_ways(comm, peer, thing, SENDS[(number + turn) % len(SENDS)], receive)


@check
def sendrecv_swaps_objects_of_any_size(comm, peer):
    for seed in range(SEEDS // 5):
        things = [samples.anything(random.Random(f"{seed} {rank}")) for rank in range(2)]
        assert describe(comm.sendrecv(things[comm.rank], peer, source=peer)) == by_pickle(things[peer])
    assert (comm.sendrecv(np.full(LONG, comm.rank), peer) == peer).all()


@check
def a_status_tells_source_tag_and_length(comm, peer):
    for thing in (7, np.zeros(LONG), {1, 2}):
        for receive in (comm.recv, lambda status: comm.mprobe().recv(status=status)):
            request, probed, status = comm.isend(thing, peer, 11 + comm.rank), MPI.Status(), MPI.Status()
            comm.Probe(status=probed)
            receive(status=status)
            assert (status.source, status.tag, status.count) == (peer, 11 + peer, probed.count)
            assert 0 < status.count <= len(pickle.dumps(thing, 5))
            request.wait()


@check
def a_matched_message_is_used_up(comm, peer):
    request = comm.isend(np.zeros(LONG), peer)
    message = comm.mprobe(peer)
    assert message.recv().shape == (LONG,) and message == MPI.MESSAGE_NULL
    assert request.wait() is None and type(request) is MPI.Request and not request


@check
def nobody_sends_none(comm, peer):
    status, untouched = MPI.Status(), np.ones(2)
    comm.send(np.zeros(LONG), MPI.PROC_NULL)
    comm.send(threading.Lock(), MPI.PROC_NULL)
    assert comm.recv(source=MPI.PROC_NULL, status=status) is None and status.source == MPI.PROC_NULL
    assert comm.isend(1, MPI.PROC_NULL).wait() is None and MPI.MESSAGE_NO_PROC.recv() is None
    comm.Sendrecv(np.zeros(2), MPI.PROC_NULL, 0, untouched, MPI.PROC_NULL)
    assert untouched.all()


@check
def an_empty_message_is_none(comm, peer):
    request = comm.Isend(np.zeros(0), peer)
    assert comm.recv(source=peer) is None
    request.Wait()


@check
def isend_takes_a_snapshot(comm, peer):
    for length in (3, LONG):
        array = np.ones(length)
        request = comm.issend([array], peer)
        array[:] = 0
        comm.Barrier()
        assert comm.recv(source=peer)[0].all()
        request.wait()


@check
def results_do_not_share_memory(comm, peer):
    results = [comm.sendrecv(np.full(length, float(k)), peer) for k, length in enumerate((9, 9, 900, 900, LONG, LONG))]
    gc.collect()
    for k, result in enumerate(results):
        assert (result == k).all() and result.flags.aligned
        result.flags.writeable = False
        result.flags.writeable = True
        result[:] = -1


@check
def a_request_keeps_its_array_until_it_ends(comm, peer):
    sent, got = np.full(LONG, comm.rank + 1.0), np.zeros(LONG)
    request, alive = comm.Isend(sent, peer), weakref.ref(sent)
    del sent
    assert alive() is not None
    assert MPI.Request.waitall([request, comm.Irecv(got, peer)]) == [None, None]
    assert alive() is None and (got == peer + 1).all()


@check
def arrays_go_as_their_memory_and_datatype(comm, peer):
    for code in "?bBhHiIlLqQfdgFDG":
        datatype = MPI.Datatype.fromcode(code)
        for form in (lambda a: a, lambda a: [a, datatype], lambda a: (a, MPI.BYTE), lambda a: a.T):  # noqa: B023
            sent, expected = (samples.numbers(random.Random(rank), (3, 4), code) for rank in (comm.rank, peer))
            got, status = np.zeros((3, 15), code), MPI.Status()
            comm.Sendrecv(form(samples.frozen(sent)), peer, 5, form(got[0]), status=status)
            MPI.Request.Waitall([comm.Irecv(form(got[1]), tag=6), comm.Isend(form(sent), peer, 6)])
            for sender in range(2):
                comm.Send(form(sent), peer) if comm.rank == sender else comm.Recv(buf=form(got[2]))
            assert (got[:, :12] == expected.ravel()).all() and not got[:, 12:].any()
            assert (status.source, status.tag, status.Get_count(datatype)) == (peer, 5, 12)


@check
def wrong_calls_raise_what_mpi4py_raises(comm, peer):
    array, frozen = np.zeros(4), samples.frozen(np.zeros(4))
    assert raised(comm.send, 1) is raised(comm.send, 1, peer, 0, 0) is raised(comm.send, 1, peer, dest=0) is TypeError
    assert raised(comm.send, 1, "0") is raised(comm.recv, status=1) is raised(comm.recv, dest=0) is TypeError
    assert raised(comm.send, 1, 2**32) is raised(comm.Recv, array, peer, 2**64) is OverflowError
    assert raised(comm.send, threading.Lock(), peer) is raised(comm.Recv) is raised(comm.Irecv, None) is TypeError
    assert raised(comm.sendrecv, threading.Lock(), peer) is raised(comm.isend, threading.Lock(), peer) is TypeError
    assert raised(comm.Send, array[::2], peer) is raised(comm.Bsend, array[::2], peer)
    assert (
        raised(comm.Recv, frozen)
        is raised(comm.Sendrecv, array, peer, recvbuf=frozen)
        is raised(comm.Recv_init, frozen)
    )
    for method in (comm.send, comm.isend, comm.sendrecv, comm.Send, comm.Isend):
        assert raised(method, array, 9) == raised(method, np.zeros(LONG), 9) == MPI.ERR_RANK
        assert raised(method, array, peer, -9) == MPI.ERR_TAG
    assert raised(comm.recv, source=9) == raised(comm.Irecv, array, 9) == MPI.ERR_RANK
    assert raised(MPI.COMM_NULL.send, 1, 0) == MPI.ERR_COMM
    assert raised(comm.Sendrecv, array, peer, recvbuf=np.zeros(1)) == MPI.ERR_TRUNCATE


@check
def sendrecv_sends_although_its_receive_fails(comm, peer):
    assert raised(comm.sendrecv, "sent", peer, source=9) == MPI.ERR_RANK
    assert comm.recv(source=peer) == "sent"


@check
def bytes_that_are_no_pickle_raise(comm, peer):
    for stream in (b"\x80\x05K", b"\x80\x05(]Nd.", b"\xff" * 9000):
        request = comm.Isend(stream, peer)
        assert raised(comm.recv) is raised(pickle.loads, stream)
        request.Wait()


@check
def a_buffer_for_recv_still_warns(comm, peer):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert comm.sendrecv([1], peer, recvbuf=bytearray(99)) == [1]
    assert [warning.category for warning in caught] == [UserWarning]


@check
def a_reducer_from_copyreg_applies(comm, peer):
    copyreg.pickle(np.ndarray, lambda array: (list, (array.tolist(),)))
    assert comm.sendrecv((np.arange(2),), peer) == ([0, 1],)
    del copyreg.dispatch_table[np.ndarray]


@check
def pkl5_and_intercommunicators_work(comm, peer):
    thing, alone = {"long": np.arange(LONG), "short": np.ones(2)}, comm.Split(comm.rank)
    assert describe(pkl5.Intracomm(comm).sendrecv(thing, peer)) == by_pickle(thing)
    between = alone.Create_intercomm(0, comm, peer)
    assert between.sendrecv(comm.rank, 0) == peer
    between.Free()
    alone.Free()


@check
def threads_wait_for_messages_side_by_side(comm, peer):
    def receive():
        results.extend(int(comm.recv(source=peer)[0]) for _ in range(10))

    results, threads = [], [threading.Thread(target=receive) for _ in range(2)]
    for thread in threads:
        thread.start()
    for k in range(20):
        comm.send(np.full(1 + k % 2 * 2000, k), peer)
    for thread in threads:
        thread.join()
    assert sorted(results) == list(range(20))


@check
def an_object_is_pickled_once(comm, peer):
    class Counted:
        def __reduce__(self):
            calls.append(self)
            return int, ()

    calls = []
    for send in SENDS:
        for sender in range(2):
            send(comm, [0.5] * 20 + [Counted()], peer) if comm.rank == sender else comm.recv()
    assert len(calls) == len(SENDS) and comm.sendrecv([0.5] * 21, peer) == [0.5] * 21


@check
def methods_keep_their_parameters_and_texts(comm, peer):
    assert str(inspect.signature(comm.send)) in (
        "(obj, dest, tag=0)",
        "(obj: 'Any', dest: 'int', tag: 'int' = 0) -> 'None'",
    )
    assert "Send in standard mode" in comm.send.__doc__ and comm.Irecv.__name__ == "Irecv"


@check
def a_custom_pickler_sees_every_object(comm, peer):
    MPI.pickle.__init__(lambda thing: repr(thing).encode(), lambda stream: f"got {bytes(stream).decode()}")
    for send in SENDS:
        for receive in RECEIVES[:-1]:
            for sender in range(2):
                assert send(comm, 7, peer) in (None, True) if comm.rank == sender else receive(comm, peer) == "got 7"
    MPI.pickle.__init__(protocol=2)
    request = comm.isend(7, peer)
    comm.Recv(stream := bytearray(5), peer)
    assert stream == pickle.dumps(7, 2)
    request.wait()
    MPI.pickle.__init__()
    assert comm.sendrecv(7, peer) == 7


if __name__ == "__main__":
    world = MPI.COMM_WORLD
    MPI.Attach_buffer(bytearray(3 * ROOM))
    for name, function in CHECKS.items():
        function(world, 1 - world.rank)
        world.Barrier()
        Path(sys.argv[1], f"{name}-{world.rank}").touch()
    MPI.Detach_buffer()
