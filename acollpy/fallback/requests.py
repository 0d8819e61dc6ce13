"""Nonblocking calls through mpi4py."""

import math
import numbers
from collections.abc import Callable, Sequence

from mpi4py import MPI

from acollpy import catalog
from acollpy.base.pacing import pauses
from acollpy.fallback.calls import for_library
from acollpy.fallback.methods import original
from acollpy.model.arguments import Arguments
from acollpy.model.elements import AVG
from acollpy.model.errors import CollectiveTimeout

_LOOK_EVERY = 0.5


def read_timeout(timeout: object) -> float:
    if timeout is None:
        return math.inf
    if not isinstance(timeout, numbers.Real):
        raise TypeError(f"timeout must be a number of seconds or None, not {timeout!r}")
    if not float(timeout) >= 0:
        raise ValueError(f"timeout is {timeout}; it can't be negative")
    return float(timeout)


def timed_out(name: str, seconds: float, absent: Sequence[int] = ()) -> CollectiveTimeout:
    delay = f"; waiting for {', '.join(f'rank {rank}' for rank in absent[:32])}" if absent else ""
    return CollectiveTimeout(f"{name} is not complete after {seconds:g} s{delay}. It goes on; wait for it again.")


class LibraryRequest:
    """A Request for one of the library's. When that is complete, `conclude` runs, which holds the buffers until then.

    A long wait calls `look` now and then, which may raise.
    """

    def __init__(
        self, name: str, request: MPI.Request, conclude: Callable[[], object], look: Callable[[], None] | None = None
    ) -> None:
        self._name, self._request, self._look, self.status = name, request, look, MPI.Status()
        self._conclude: Callable[[], object] | None = conclude
        self._error: Exception | None = None
        _unfinished.add(self)

    def test(self) -> bool:
        if self._conclude:
            try:
                if not self._request.Test(self.status):
                    return False
                self._conclude()
            except Exception as error:
                self._error = error
            self._conclude = None
            _unfinished.discard(self)
        if self._error:
            raise self._error
        return True

    def wait(self, timeout: float | None = None) -> None:
        seconds, looked, pace = read_timeout(timeout), 0.0, pauses()
        while not self.test():
            if (waited := next(pace)) >= seconds:
                raise timed_out(self._name, seconds)
            if self._look and waited - looked > _LOOK_EVERY:
                looked = waited
                self._look()


# The library uses a call's buffers even if the caller drops the request.
_unfinished: set[LibraryRequest] = set()


def insist_on_library(call: Arguments, why: str) -> None:
    """`why` tells a caller who insists on something else why that can't be."""
    if call.algorithm is not None and (forced := catalog.parse(call.collective, call.algorithm, None)).name != "mpi":
        raise ValueError(f"i{call.collective} can't run {str(forced)!r} here: {why}")


def start(comm: MPI.Comm, call: Arguments, why: str) -> tuple[MPI.Request, Callable[[], object]]:
    """mpi4py's request, and what holds the buffers and delivers the result."""
    insist_on_library(call, why)
    if call.op is AVG:
        raise TypeError(f"op can't be acoll.AVG here: {why}")
    values, deliver = for_library(comm, call)
    return original(f"I{call.collective}")(comm, *values), lambda: (deliver(), call, values)


def post(comm: MPI.Comm, call: Arguments, why: str) -> LibraryRequest:
    return LibraryRequest(f"i{call.collective}", *start(comm, call, why))
