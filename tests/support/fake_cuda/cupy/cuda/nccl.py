"""NCCL by its documented rules. A call only queues a kernel, which waits for its peers' until it is aborted.

Kernels pass their data in files. A GPU has room for one at a time, so launches in different orders deadlock, and so do
those on streams that nothing orders. Threads that launch at once get an error, as by NCCL_LAUNCH_RACE_FATAL. Setting
up a communicator blocks the host, and so does its first launch. FAKE_NCCL names a fault: refuses, stalls or breaks.
"""

import ctypes
import itertools
import os
import pickle
import threading
import time
from pathlib import Path

import numpy as np

from cupy.cuda import runtime

available = True
_TYPES = ("int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64", "bfloat16")
_OPS = (np.add, np.multiply, np.fmax, np.fmin, np.add)
_launching, _thread, _kernels = threading.Lock(), threading.local(), []


class NcclError(RuntimeError):
    pass


def get_unique_id():
    return os.urandom(128)


def _at(address, count, datatype):
    dtype = np.dtype(_TYPES[datatype])
    return np.frombuffer((ctypes.c_char * (count * dtype.itemsize)).from_address(address), dtype)


def groupStart():
    _thread.sends, _thread.receives = {}, {}


def groupEnd():
    sends, receives, (communicator, stream) = _thread.sends, _thread.receives, _thread.launcher
    assert not any(np.shares_memory(sent, received) for sent in sends.values() for received in receives.values())

    def store(parts):
        for peer, received in receives.items():
            received[:] = parts[peer][communicator.rank]

    communicator.launch(stream, sends, store)


class NcclCommunicator:
    made = 0

    def __init__(self, ndev, commId, rank):
        self.rank, self.size, self.aborted = rank, ndev, False
        self._name, self._turns, self._connected = commId[:8].hex(), itertools.count(), False
        devices = None if os.environ.get("FAKE_NCCL") == "stalls" else self._exchange(runtime.getDevice())
        if devices is None:
            threading.Event().wait()
        if len(set(devices)) < ndev or os.environ.get("FAKE_NCCL") == "refuses":
            raise NcclError("NCCL_ERROR_INVALID_USAGE")
        NcclCommunicator.made += 1

    def abort(self):
        self.aborted = True

    def check_async_error(self):
        assert not self.aborted
        if os.environ.get("FAKE_NCCL") == "breaks":
            raise NcclError("NCCL_ERROR_REMOTE_ERROR")

    def _exchange(self, mine):
        """Every rank's, or None after an abort."""
        stem = Path(os.environ["FAKE_CUDA_FOLDER"], f"nccl-{self._name}-{next(self._turns)}")
        paths = [stem.with_suffix(f".{rank}-{self.rank}") for rank in range(self.size)]
        for rank in range(self.size):
            (draft := stem.with_suffix(f".{self.rank}")).write_bytes(pickle.dumps(mine))
            draft.rename(stem.with_suffix(f".{self.rank}-{rank}"))
        while not all(map(Path.exists, paths)):
            if self.aborted:
                return None
            time.sleep(0.001)
        parts = [pickle.loads(path.read_bytes()) for path in paths]
        for path in paths:
            path.unlink()
        return parts

    def launch(self, stream, mine, store):
        if not _launching.acquire(blocking=False):
            raise NcclError("NCCL_ERROR_INVALID_USAGE: two threads launch on one device at once")
        try:
            time.sleep(0.001)
            self._launch(stream, mine, store)
        finally:
            _launching.release()

    def _launch(self, stream, mine, store):
        assert not self.aborted
        if not self._connected and self._exchange(None) is None:
            raise NcclError("NCCL_ERROR_INTERNAL_ERROR")
        self._connected = True

        @ctypes.CFUNCTYPE(None)
        def kernel():
            if parts := self._exchange(mine):
                store(parts)

        _kernels.append(kernel)
        runtime.call("fake_launch", stream, kernel)

    def _reduced(self, parts, op):
        total = _OPS[op].reduce(parts, dtype=parts[0].dtype)
        return total / self.size if op == 4 else total

    def _check_overlap(self, whole, part):
        assert part.ctypes.data == whole.ctypes.data + self.rank * part.nbytes or not np.shares_memory(whole, part)

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        sent, received = _at(sendbuf, count, datatype), _at(recvbuf, count, datatype)
        self.launch(stream, sent, lambda parts: np.copyto(received, self._reduced(parts, op)))

    def reduceScatter(self, sendbuf, recvbuf, recvcount, datatype, op, stream):
        sent, received = _at(sendbuf, recvcount * self.size, datatype), _at(recvbuf, recvcount, datatype)
        self._check_overlap(sent, received)
        blocks = sent.reshape(self.size, -1)
        self.launch(stream, blocks, lambda parts: np.copyto(received, self._reduced(parts, op)[self.rank]))

    def allGather(self, sendbuf, recvbuf, count, datatype, stream):
        sent, received = _at(sendbuf, count, datatype), _at(recvbuf, count * self.size, datatype)
        self._check_overlap(received, sent)
        self.launch(stream, sent, lambda parts: np.concatenate(parts, out=received))

    def broadcast(self, sendbuff, recvbuff, count, datatype, root, stream):
        sent, received = _at(sendbuff, count, datatype), _at(recvbuff, count, datatype)
        self.launch(stream, sent, lambda parts: np.copyto(received, parts[root]))

    def send(self, sendbuf, count, datatype, peer, stream):
        _thread.sends[peer], _thread.launcher = _at(sendbuf, count, datatype), (self, stream)

    def recv(self, recvbuf, count, datatype, peer, stream):
        _thread.receives[peer] = _at(recvbuf, count, datatype)
