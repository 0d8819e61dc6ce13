"""NCCL's calls by their documented rules, carried by mpi4py among all ranks of the job."""

import os

import numpy as np
from mpi4py import MPI

from cupy.cuda import runtime

available = True
_TYPES = ("int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64", "bfloat16")
_OPS = (np.add, np.multiply, np.fmax, np.fmin, np.add)
_group = []


class NcclError(RuntimeError):
    pass


def get_unique_id():
    return os.urandom(128)


def _read(address, count, datatype, stream):
    data = np.empty(count, _TYPES[datatype])
    _copy(data.ctypes.data, address, data.nbytes, stream)
    return data


def _write(address, data, stream):
    _copy(address, data.ctypes.data, data.nbytes, stream)


def _copy(target, source, nbytes, stream):
    runtime.memcpyAsync(target, source, nbytes, runtime.memcpyDefault, stream)
    runtime.call("cuStreamSynchronize", stream)


def groupStart():
    assert not _group


def groupEnd():
    sends, receives = _group[::2], _group[1::2]
    assert not {call[0] for call in sends} & {call[0] for call in receives}
    arrived = MPI.COMM_WORLD.alltoall([_read(*call) for call in sends])
    for (address, *_, stream), data in zip(receives, arrived, strict=True):
        _write(address, data, stream)
    _group.clear()


class NcclCommunicator:
    made = 0

    def __init__(self, ndev, commId, rank):
        names, devices = zip(*MPI.COMM_WORLD.allgather((commId, runtime.getDevice())), strict=True)
        if len(set(devices)) < ndev or len(set(names)) > 1 or os.environ.get("FAKE_NCCL_FAILS"):
            raise NcclError("NCCL_ERROR_INVALID_USAGE")
        self._rank, self._size = rank, ndev
        NcclCommunicator.made += 1

    def _reduced(self, address, count, datatype, op, stream):
        parts = np.array(MPI.COMM_WORLD.allgather(_read(address, count, datatype, stream)))
        total = _OPS[op].reduce(parts, dtype=parts.dtype)
        return total / self._size if op == 4 else total

    def _check_overlap(self, whole, part, nbytes):
        assert part == whole + self._rank * nbytes or not whole - nbytes < part < whole + self._size * nbytes

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        _write(recvbuf, self._reduced(sendbuf, count, datatype, op, stream), stream)

    def reduceScatter(self, sendbuf, recvbuf, recvcount, datatype, op, stream):
        mine = self._reduced(sendbuf, recvcount * self._size, datatype, op, stream).reshape(self._size, -1)[self._rank]
        self._check_overlap(sendbuf, recvbuf, mine.nbytes)
        _write(recvbuf, mine, stream)

    def allGather(self, sendbuf, recvbuf, count, datatype, stream):
        mine = _read(sendbuf, count, datatype, stream)
        self._check_overlap(recvbuf, sendbuf, mine.nbytes)
        _write(recvbuf, np.array(MPI.COMM_WORLD.allgather(mine)), stream)

    def broadcast(self, sendbuff, recvbuff, count, datatype, root, stream):
        _write(recvbuff, MPI.COMM_WORLD.bcast(_read(sendbuff, count, datatype, stream), root), stream)

    def send(self, sendbuf, count, datatype, peer, stream):
        assert len(_group) == 2 * peer
        _group.append((sendbuf, count, datatype, stream))

    def recv(self, recvbuf, count, datatype, peer, stream):
        assert len(_group) == 2 * peer + 1
        _group.append((recvbuf, count, datatype, stream))
