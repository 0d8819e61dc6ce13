"""An alltoallv across nodes in which only the pairs that have data take part."""

import math
import os
import time
import warnings
from typing import Any

import numpy as np
from mpi4py import MPI

from acollpy.model.errors import CollectiveTimeout, Error, MismatchError
from acollpy.runtime import failures, stats
from acollpy.runtime.context import context_of
from acollpy.runtime.engine import calls

_TAG = 72
_PIECE = 1 << 30
_YIELD_FOR = 0.02
# The library may still use the buffers of an exchange that was given up.
_abandoned: list[object] = []


def spans_nodes(comm: MPI.Comm) -> bool:
    return comm.Get_size() > 1 and len(context_of(comm).topology.nodes) > 1


class Neighbours:
    def __init__(self) -> None:
        self._failure: str | None = None

    def alltoallv(self, comm: MPI.Comm, sbuf: list[Any], rbuf: list[Any]) -> None:
        """Each buffer is [contiguous array, counts, displacements, MPI.BYTE]."""
        context = context_of(comm)
        calls.duplicate(context)
        if self._failure:
            raise Error(f"this halo failed earlier: {self._failure}")
        network = MPI.Intracomm.fromhandle(context.status.own_comm)
        receives, sends = _messages(*rbuf), _messages(*sbuf)
        requests = [network.Irecv(piece, rank, _TAG) for rank, piece in receives]
        requests += [network.Isend(piece, rank, _TAG) for rank, piece in sends]
        try:
            for number, (request, (rank, piece)) in enumerate(zip(requests, receives + sends, strict=True)):
                _wait(request, rank, len(piece) if number < len(receives) else None, context.status.settings.timeout)
        except BaseException as error:
            _abandoned.append(requests)
            self._failure = str(error) or type(error).__name__
            raise
        stats.count("alltoallv", "halo", "mpi", sum(sbuf[1]))


def _messages(array: Any, counts: list[int], offsets: list[int], _type: object) -> list[tuple[int, memoryview]]:
    data = np.asarray(array).reshape(-1).view(np.uint8).data
    return [
        (rank, data[start : min(start + _PIECE, offset + count)])
        for rank, (count, offset) in enumerate(zip(counts, offsets, strict=True))
        if count
        for start in range(offset, offset + count, _PIECE)
    ]


def _wait(request: MPI.Request, rank: int, expected: int | None, timeout: float) -> None:
    """Polls, as the library's own wait knows neither Ctrl-C nor a time limit."""
    status, started, warn_after = MPI.Status(), time.monotonic(), math.inf if timeout else failures.WARN_AFTER
    try:
        while not request.Test(status):
            waited = time.monotonic() - started
            if timeout and waited >= timeout:
                raise CollectiveTimeout(f"a halo exchange: {failures.timed_out([rank], timeout)}.")
            if waited >= warn_after:
                warn_after = math.inf
                warnings.warn(f"a halo exchange: {failures.waiting([rank])}", RuntimeWarning, stacklevel=1)
            if waited < _YIELD_FOR:
                os.sched_yield()
            else:
                time.sleep(0.0002)
    except MPI.Exception as error:
        if error.Get_error_class() != MPI.ERR_TRUNCATE:
            raise
        sent = "more"
    else:
        if expected in (None, status.Get_count()):
            return
        sent = f"{status.Get_count()} bytes"
    raise MismatchError(
        f"a halo exchange expects {expected} bytes from rank {rank}, which sends {sent}. "
        "Every rank must make the same call, with rows of the same shape and dtype."
    )
