"""Passes the memory of other_gpu.c to every collective. Run on each rank, under `acoll run`."""

import ctypes
import functools
import itertools

import numpy as np
import pytest
from launch import duplicate
from mpi4py import MPI

import acoll
from acollpy.model.collectives import ROWS, TABLE
from acollpy.model.reference import Layout

world, runtime = MPI.COMM_WORLD, ctypes.CDLL(None)
runtime.gpu_allocate.restype = ctypes.c_size_t


class OnGpu:
    def __init__(self, values):
        self.address, self._like = runtime.gpu_allocate(ctypes.c_size_t(values.nbytes)), values
        self.buffer = MPI.buffer.fromaddress(self.address, values.nbytes)
        runtime.gpu_copy(*map(ctypes.c_size_t, (self.address, values.ctypes.data, values.nbytes)))

    def get(self):
        values = np.empty_like(self._like)
        runtime.gpu_copy(*map(ctypes.c_size_t, (values.ctypes.data, self.address, values.nbytes)))
        return values


def method(comm, row):
    return getattr(comm, row.method)


def nonblocking_method(comm, row):
    return lambda *arguments, **root: getattr(comm, f"I{row.name}")(*arguments, **root).Wait()


def function(comm, row):
    return functools.partial(getattr(acoll, row.name), comm)


def nonblocking_function(comm, row):
    return lambda *arguments, **root: getattr(acoll, f"i{row.name}")(comm, *arguments, **root).wait()


def check(comm, entry, row, in_place, on_gpu):
    def data(rank, start, count):
        return np.arange(start, start + count, dtype=np.float32) * (rank + 2)

    def moved(argument):
        memory, *rest = argument if isinstance(argument, list) and argument else (argument, MPI.FLOAT)
        return next(([copy.buffer, *rest] for array, copy in pairs if array is memory), argument)

    counts = 7 if row.regular else np.add.outer(range(comm.size), range(comm.size)) + 2
    layout = Layout(row, comm.rank, comm.size, counts, comm.size - 1, in_place)
    arrays = [np.full(length, -1, np.float32) for length in layout.lengths]
    layout.views(arrays)[0][:] = data(comm.rank, 0, sum(layout.sent))
    pairs = [(array, OnGpu(array)) for array in arrays if on_gpu]
    arguments = map(moved, layout.arguments(arrays, MPI.IN_PLACE, MPI.FLOAT))
    entry(comm, row)(*arguments, **{"root": comm.size - 1} if row.rooted else {})
    result = layout.views([copy.get() for _, copy in pairs] or arrays)[1]
    assert np.array_equal(result, np.concatenate([[], *layout.expected(data)])), (entry, row.name, in_place)


def check_all(comm, entries, on_gpu=True):
    for entry, row, in_place in itertools.product(entries, TABLE, (False, True)):
        if row.moves_data:
            check(comm, entry, row, in_place, on_gpu)


def algorithms_of(call):
    def counts():
        return {(it.algorithm, it.transport, it.calls) for it in acoll.stats() if it.collective == "allreduce"}

    before = counts()
    call()
    return {algorithm for algorithm, *_ in counts() - before}


ALLREDUCE, NEIGHBOR_ALLTOALL = (row for row in ROWS if row.name in ("allreduce", "neighbor_alltoall"))
METHODS, ENTRIES = (method, nonblocking_method), (method, nonblocking_method, function, nonblocking_function)

for first in ENTRIES:
    with duplicate(world) as new:
        check(new, first, ALLREDUCE, False, True)
check_all(world, ENTRIES)
check_all(world, (*METHODS, function), world.rank == 1)
check_all(MPI.COMM_SELF, ENTRIES)
for variables in ({"ACOLL_RANKS_PER_NODE": 2}, {"ACOLL_REPRODUCIBLE": 1, "ACOLL_CHECK": 1}):
    with duplicate(world, **variables) as other:
        for each in ENTRIES:
            check(other, each, ALLREDUCE, False, each not in METHODS or world.rank == 1)
            check(other, each, ALLREDUCE, True, True)

ring, behind = world.Create_cart([world.size], [True]), (world.rank - 1) % world.size
for each in ENTRIES:
    sent, received = OnGpu(np.full(2, world.rank, np.float32)), OnGpu(np.zeros(2, np.float32))
    each(ring, NEIGHBOR_ALLTOALL)([sent.buffer, MPI.FLOAT], [received.buffer, MPI.FLOAT])
    assert received.get()[0] == behind, each
persistent = world.Allreduce_init(MPI.IN_PLACE, [sent.buffer, MPI.FLOAT])
persistent.Start()
persistent.Wait()
persistent.Free()
assert (sent.get() == sum(range(world.size))).all()
pair = OnGpu(np.array([world.rank % 2, world.rank], np.int32))
world.Allreduce(MPI.IN_PLACE, [pair.buffer, MPI.TWOINT], MPI.MAXLOC)
assert pair.get().tolist() == [1, 1]

# A node's calls on host memory stay acoll's.
for each in (method, function, nonblocking_function):
    assert "mpi" not in algorithms_of(functools.partial(check, world, each, ALLREDUCE, False, False)), each


class RocmArray:
    def __dlpack_device__(self):
        return 10, 0


with pytest.raises(TypeError, match="DLPack type 10"):
    acoll.allreduce(world, None, RocmArray())
ones = OnGpu(np.ones(4, np.float32))
with pytest.raises(TypeError, match="AVG"):
    acoll.allreduce(world, None, [ones.buffer, MPI.FLOAT], acoll.AVG)
with acoll.join(world):
    for _ in range(world.rank):
        world.Allreduce(MPI.IN_PLACE, [ones.buffer, MPI.FLOAT])
assert (ones.get() == (world.size - 1 if world.rank else 1)).all()
