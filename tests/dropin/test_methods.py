"""Under `acoll run`, a program gets from a communicator's methods what it gets under `python`."""

import array
import ctypes
import inspect
import mmap
import os
import re
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from dropin.probes import Plain, goes_through_acoll, under_acoll
from launch import UNDER_ASAN, duplicate

pytestmark = pytest.mark.portable


class Padded(ctypes.Structure):
    _fields_ = (("flag", ctypes.c_char), ("where", ctypes.c_void_p), ("bits", ctypes.c_int, 3))


def odd_calls(rank, size):
    """Functions that take a communicator and fresh arrays: x of 6 * size numbers, and y of as many zeros."""
    from mpi4py import MPI

    def fortran(a):
        return a.reshape(-1, 3).T

    def frozen(a):
        a.flags.writeable = False
        return a

    def struct_from_bytes(c, x, y):
        c.Bcast([x.tobytes()[:24] if rank == 0 else Padded.from_buffer(y), MPI.BYTE])

    def add(a, b, _):
        np.frombuffer(b)[:] += np.frombuffer(a)

    counts, own_op = [1 + k for k in range(size)], MPI.Op.Create(add, commute=True)
    return [
        lambda c, x, y: c.Alltoall(recvbuf=y, sendbuf=x),
        lambda c, x, y: c.Alltoall(fortran(x), fortran(y)),
        lambda c, x, y: c.Allreduce(fortran(x) if rank else x, y if rank else fortran(y)),
        lambda c, x, y: c.Bcast(buf=fortran(x) if rank else x, root=np.int8(size - 1)),
        lambda c, x, y: c.Reduce(x, y if rank == 1 else None, op=MPI.MAX, root=1),
        lambda c, x, y: c.Reduce(MPI.IN_PLACE if rank == 0 else x, x),
        lambda c, x, y: c.Reduce_scatter_block(x, y[:6], MPI.PROD),
        lambda c, x, y: c.Allgatherv(x[: rank + 1], [y, counts]),
        lambda c, x, y: c.Alltoallv([x, 2, 3, "d"], [y, (2, 4), MPI.DOUBLE]),
        lambda c, x, y: c.Allreduce(frozen(x), memoryview(y)),
        lambda c, x, y: c.Allreduce(array.array("d", x), y, own_op),
        lambda c, x, y: c.Allreduce([x, 2, MPI.TWOINT], [y, 2, MPI.TWOINT], MPI.MINLOC),
        lambda c, x, y: c.Allgather(np.array([b"ab"[rank % 2 :][:1]]), y.view("S1")[:size]),
        lambda c, x, y: c.Allgather(np.float64(rank), y[:size]),
        struct_from_bytes,
        # All of these raise.
        lambda c, x, y: c.Allreduce(x[::2], y[::2]),
        lambda c, x, y: c.Allreduce(x, frozen(y)),
        lambda c, x, y: c.Allreduce(x, bytes(y)),
        lambda c, x, y: c.Allreduce(x, y[1:]),
        lambda c, x, y: c.Allreduce(x, y.view(int)),
        lambda c, x, y: c.Allreduce(x, y, MPI.BXOR),
        lambda c, x, y: c.Allreduce(x, y, MPI.OP_NULL),
        lambda c, x, y: c.Allreduce(x, y, None),
        lambda c, x, y: c.Allreduce(x, y, "sum"),
        lambda c, x, y: c.Allreduce(x, y, algorithm="ring"),
        lambda c, x, y: c.Allreduce(x, y, MPI.SUM, 0),
        lambda c, x, y: c.Allreduce(x, sendbuf=x),
        lambda c, x, y: c.Allreduce(x),
        lambda c, x, y: c.Allreduce(1.0, y),
        lambda c, x, y: c.Allreduce(x.tolist(), y),
        lambda c, x, y: c.Allreduce(x.astype(object), y),
        lambda c, x, y: c.Allreduce(x.astype(">f8"), y.view(">f8")),
        lambda c, x, y: c.Alltoall(x[1:], y[1:]),
        lambda c, x, y: c.Alltoall([x, -1, MPI.DOUBLE], y),
        lambda c, x, y: c.Alltoall([x, "no such type"], y),
        lambda c, x, y: c.Alltoallv([x, [1] * (size + 1)], y),
        lambda c, x, y: c.Alltoallw(x, y),
        lambda c, x, y: c.Bcast(x.view("f4,i4")),
        lambda c, x, y: c.Bcast(x.view("M8[s]")),
        lambda c, x, y: c.Bcast(x.view("S4")),
        lambda c, x, y: c.Bcast(x.view("U2")),
        lambda c, x, y: c.Bcast([x, 1, MPI.DATATYPE_NULL]),
        lambda c, x, y: c.Bcast(x, size),
        lambda c, x, y: c.Bcast(x, 2**40),
        lambda c, x, y: c.Bcast(x, None),
        lambda c, x, y: c.Bcast(x, "0"),
        lambda c, x, y: c.Bcast(None),
        lambda c, x, y: c.Barrier(0),
    ]


@under_acoll(2, 3)
def test_results_and_exceptions_are_those_of_mpi4py(comm):
    def outcome(call, which):
        x, y = np.arange(6.0 * comm.size) + 100 * comm.rank, np.zeros(6 * comm.size)
        try:
            returned = call(which, x, y)
        except Exception as error:
            returned = type(error)
        return returned, x.tobytes(), y.tobytes()

    pairs = [(call, outcome(call, Plain(comm)), outcome(call, comm)) for call in odd_calls(comm.rank, comm.size)]
    wrong = [(inspect.getsource(call), theirs[0], ours[0]) for call, theirs, ours in pairs if theirs != ours]
    assert not wrong, wrong


@under_acoll(3)
def test_one_rank_may_gather_less_than_its_block_or_from_within_the_result(comm):
    for gather in (comm.Allgather, comm.Allgatherv):
        result = np.full(6, -1)
        gather(np.full(1 if comm.rank == 2 else 2, comm.rank), result)
        assert result.tolist() == [0, 0, 1, 1, 2, -1]
        result = np.full(6, comm.rank)
        gather(result[:2], result)
        assert result.tolist() == [0, 0, 1, 1, 2, 2]


@under_acoll(2)
def test_a_rank_may_correct_its_arguments_and_call_again(comm):
    comm.Barrier()
    if comm.rank == 1:
        with pytest.raises(ValueError, match="mismatch in send count"):
            comm.Allreduce(np.zeros(2), np.zeros(3))
    assert goes_through_acoll(comm)


@under_acoll(2)
def test_signatures_have_mpi4pys_defaults(comm):
    for name in ("allreduce", "reduce", "scan", "bcast", "barrier", "Allreduce", "Ireduce", "Reduce_scatter"):
        theirs = inspect.signature(getattr(type(comm), name).__wrapped__)
        assert inspect.signature(getattr(type(comm), name)) == theirs
    call = inspect.signature(comm.reduce).bind(1)
    call.apply_defaults()
    assert comm.reduce(*call.args) == (None if comm.rank else 2)


@under_acoll(2, 3)
def test_a_root_may_give_one_array_as_both_buffers(comm):
    for count in (2, 50_000):
        total = np.ones(count)
        comm.Reduce(total, None if comm.rank else total)
        assert (total == (1 if comm.rank else comm.size)).all()
        comm.Ireduce(total, None if comm.rank else total).Wait()
        assert (total == (1 if comm.rank else 2 * comm.size - 1)).all()
        mine = np.ones(count)
        comm.Allreduce(mine, np.empty(count) if comm.rank else mine)
        assert comm.rank or (mine == comm.size).all()
        blocks = np.full((comm.size, count), comm.rank)
        comm.Gather(blocks[0], None if comm.rank else blocks)
        assert comm.rank or (range(comm.size) == blocks.T).all()
        comm.Scatter(None if comm.rank else blocks, blocks[0])
        assert (blocks[0] == comm.rank).all()


@under_acoll(2)
def test_after_ctrl_c_the_call_has_ended_and_the_communicator_works(comm):
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupt():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.05)
        comm.send(None, 1)

    for call in (
        lambda c, x: c.Allreduce(None, x),
        lambda c, x: c.Iallreduce(None, x).Wait(),
        lambda c, x: c.Allreduce(None, [memoryview(x), "d"]),
        lambda c, x: (x.fill(2), c.allgather(x)),
    ):
        for which in (comm, comm.Dup()):
            total = np.ones(1)
            if comm.rank:
                comm.recv()
                call(which, total)
            else:
                with pytest.raises(KeyboardInterrupt):
                    threading.Timer(0.1, interrupt).start()
                    call(which, total)
            assert which.allgather(total[0]) == [2, 2]


@under_acoll(2)
def test_memory_that_the_kernel_cannot_pin_is_copied_another_way(comm):
    memfd_secret, nbytes = 447, 1 << 20
    if (file := ctypes.CDLL(None).syscall(memfd_secret, 0)) >= 0:
        os.ftruncate(file, nbytes)
    secret = np.frombuffer(mmap.mmap(max(file, -1), nbytes))  # Without that call, any memory can be pinned.
    forced = ";".join(f"{name}=direct" for name in ("allreduce", "alltoall", "bcast", "gather"))
    for settings in ({}, {"ACOLL_ALGORITHM": forced}):
        with duplicate(comm, **settings) as fresh:
            for sent, got in ((secret, np.empty_like(secret)), (np.empty_like(secret), secret)):
                sent[:] = comm.rank + 1
                fresh.Allreduce(sent, got)
                assert (got == 3).all()
                fresh.Alltoall(sent, got)
                assert (got.reshape(2, -1).T == [1, 2]).all()
                fresh.Gather(sent[: nbytes // 16], got, 1)
                assert (got.reshape(2, -1).T == [1, 2]).all()
                assert (fresh.bcast(sent) == 1).all()
                fresh.Bcast(sent, 1)
                assert (sent == 2).all()


def peak_mib():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10


@under_acoll(2)
def test_records_with_padding_are_packed_in_pieces(comm):
    from mpi4py import MPI

    rows, record = 16384, MPI.DOUBLE.Create_contiguous(500).Create_resized(0, 512 * 8).Commit()  # 64 MiB
    sent, got, half = np.full((rows, 512), comm.rank + 1.0), np.full((rows, 512), -1.0), rows // 2
    every, one, uneven = [sent, record], [sent[:half], record], [got, [half, half], record]
    typed = [[half, half], [0, got.nbytes // 2], [record, record]]
    calls = {
        "Alltoall": (every, [got, record]),
        "Ialltoall": (every, [got, record]),
        "Alltoallv": ([sent, [half, half], record], uneven),
        "Alltoallw": ([sent, *typed], [got, *typed]),
        "Allgather": (one, [got, record]),
        "Allgatherv": (one, uneven),
        "Gather": (one, [got, record]),
        "Gatherv": (one, uneven),
        "Scatter": (every, [got[:half], record]),
        "Scatterv": ([sent, [half, half], record], [got[:half], record]),
        "Bcast": ([got if comm.rank else sent, record],),
        "Allreduce": (every, [got, record]),
        "Reduce": (every, [got, record]),
        "Scan": (every, [got, record]),
        "Reduce_scatter_block": (every, [got[:half], record]),
    }
    comm.Barrier()
    for name, arguments in [*calls.items(), ("Alltoall", (MPI.IN_PLACE, [sent, record]))]:
        Path("/proc/self/clear_refs").write_text("5")
        got[0, 0], before = -1, peak_mib()
        if request := getattr(comm, name)(*arguments):
            request.Wait()
        assert peak_mib() - before < 24 or UNDER_ASAN, name
        idle = comm.rank == 1 if name in ("Gather", "Gatherv", "Reduce") else comm.rank == 0 and name == "Bcast"
        assert (got[0, 0] > 0) != (idle or MPI.IN_PLACE in arguments) and (got[:, -1] == -1).all(), name


@under_acoll(2, hosts=2)
def test_across_hosts_a_receiver_may_have_far_more_room_than_is_sent(comm):
    room = 3 << 29  # Pages that are never written take no memory.
    mine, got = np.full(4, comm.rank + 1, np.uint8), np.zeros(4 + room, np.uint8)
    for finish, prefix in ((lambda _: None, ""), (lambda request: request.Wait(), "I")):

        def call(name, *arguments, finish=finish, prefix=prefix):
            got[:9] = 0
            finish(getattr(comm, (prefix + name).capitalize())(*arguments))
            return got[:9].tolist()

        assert call("gatherv", mine, [got, [4, room]]) == ([0] * 9 if comm.rank else [1] * 4 + [2] * 4 + [0])
        assert (
            call("scatterv", [mine, [3, 1]], got[:1] if comm.rank else got, 1)[:4]
            == [[2, 2, 2, 0], [2, 0, 0, 0]][comm.rank]
        )
        assert call("alltoallv", mine, [got, [2, 2 if comm.rank else room]]) == [1, 1, 2, 2, 0, 0, 0, 0, 0]


@under_acoll(4, hosts=2)
def test_objects_keep_the_order_of_reordered_ranks_across_hosts(world):
    for order in ((3, 0, 1, 2), (0, 2, 1, 3), (2, 0, 3, 1)):
        comm = world.Split(0, order[world.rank])
        for root in range(4):
            for objects in (list(range(4)), [bytes([k]) * 5000 for k in range(4)]):
                assert comm.gather(objects[comm.rank], root) == (objects if comm.rank == root else None)
                assert comm.scatter(objects, root) == objects[comm.rank]
        assert (
            comm.allgather(comm.rank) == comm.allreduce([comm.rank]) == comm.alltoall([comm.rank] * 4) == [0, 1, 2, 3]
        )
        comm.Free()
