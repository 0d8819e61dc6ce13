"""The host messages by which ranks with device buffers agree. They go through the engine, and share its waits."""

import pickle
import struct
import weakref
import zlib
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from acollpy.base import pacing
from acollpy.cuda.job import Job
from acollpy.model import elements
from acollpy.model.errors import CollectiveTimeout, Error, MismatchError, PeerLostError
from acollpy.runtime import failures
from acollpy.runtime.context import Context
from acollpy.runtime.engine import calls, lib
from acollpy.runtime.selection import ACROSS_NODES, ON_NODE

T = TypeVar("T")

# The fields of `struct signature`, but for its history.
_FIELDS = ("bytes", "algorithm", "root", "collective", "element", "op")
_SIGNATURE = struct.Struct("QIiBBB5x")
# Seconds. A peer that has failed since may have done its part first.
_GRACE = 1.0
_HEADER_BYTES = _SIGNATURE.size + 184  # The rest is for a note.


class Link:
    def __init__(self, context: Context) -> None:
        self._context = weakref.ref(context)
        self.rank, self.size, self.one_node = context.rank, context.size, len(context.topology.nodes) == 1
        self.name = context.name
        self._compares = self.one_node or context.status.settings.check
        self._mine, self._all = bytearray(_HEADER_BYTES), bytearray(_HEADER_BYTES * self.size)
        self._arrays = np.frombuffer(self._mine, np.uint8), np.frombuffer(self._all, np.uint8)
        # Where each rank's note starts in the result of `agree`.
        self.notes = range(_SIGNATURE.size, len(self._all), _HEADER_BYTES)

    @property
    def context(self) -> Context:
        context = self._context()
        assert context
        return context

    def agree(self, job: Job, note: bytes = b"", meets: bool = False) -> bytearray:
        """Check that all ranks make this call, and pass a note to all.

        Across nodes this does nothing unless it `meets`, or the engine would check a host call too.
        """
        if not (self._compares or meets):
            return self._all
        reduction = (job.element, job.op) if job.row.reduces else (elements.OTHER_ELEMENT, 0)
        signature = _SIGNATURE.pack(job.block, zlib.crc32(job.algorithm.encode()), job.root, job.row.number, *reduction)
        self._mine[: len(signature) + len(note)] = signature + note
        self._allgather(*self._arrays)
        for start in range(0, len(self._all), _HEADER_BYTES):
            if not self._all.startswith(signature, start):
                self._fail(start // _HEADER_BYTES)
        return self._all

    def barrier(self) -> None:
        """On one node."""
        calls.barrier(self.context, algorithm=ON_NODE)

    def gather(self, mine: bytes) -> list[bytes]:
        """Every rank's bytes, which are of one length."""
        self._allgather(np.frombuffer(mine, np.uint8), everybody := np.empty((self.size, len(mine)), np.uint8))
        return [row.tobytes() for row in everybody]

    def share(self, item: T) -> list[T]:
        """Every rank's item."""
        data = pickle.dumps(item)
        longest = int.from_bytes(max(self.gather(len(data).to_bytes(8))))
        return list(map(pickle.loads, self.gather(data.ljust(longest))))

    def objection(self, reason: str | None) -> str | None:
        """The first rank's reason, if any has one."""
        reasons = self.share(reason)
        if len(set(reasons)) == 1:
            return reason
        return next(f"on rank {rank}, {reason}" for rank, reason in enumerate(reasons) if reason)

    @property
    def timeout(self) -> float:
        return float(self.context.status.settings.timeout)

    def pauses(self) -> Iterator[float]:
        """For a wait outside the engine. A peer may be blocked in a message to this rank."""
        for waited in pacing.pauses():
            yield waited
            lib.mpi_progress()

    def trouble(self, what: str, waited: float, timeout: float) -> Error | None:
        """Why a wait outside the engine has to end, if it has to. Any thread may ask."""
        if waited >= _GRACE and (rank := self.context.lost_rank()) >= 0:
            return PeerLostError(
                f"{what} on {self.name}: rank {rank} has died or given up. See its own output for why."
            )
        if timeout and waited >= timeout:
            return CollectiveTimeout(f"{what} on {self.name}: {failures.timed_out([], timeout)}.")
        return None

    def _allgather(self, mine: Any, everybody: Any) -> None:
        try:
            calls.allgather(self.context, mine, everybody, algorithm=ON_NODE if self.one_node else ACROSS_NODES)
        except MismatchError as error:
            raise MismatchError(
                f"rank {self.rank} has GPU buffers, but some rank is in another call or has host buffers; across nodes "
                f"all must pass the same kind. Its allgather compares the calls: {error}"
            ) from None

    def _fail(self, peer: int) -> None:
        """Every rank has seen the same headers, so each breaks its own context."""
        status = self.context.status
        failure = status.failure
        failure.fault, failure.call, failure.ranks = lib.FAULT_MISMATCH, status.calls, [self.rank, peer]
        for call, rank in zip(failure.calls, failure.ranks, strict=True):
            for field, value in zip(_FIELDS, _SIGNATURE.unpack_from(self._all, rank * _HEADER_BYTES), strict=True):
                setattr(call, field, value)
        self.context.check()
