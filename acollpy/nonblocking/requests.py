"""What a nonblocking call returns."""

import abc
import concurrent.futures
import numbers
import os
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from acollpy.model.errors import CollectiveTimeout

if TYPE_CHECKING:
    from mpi4py import MPI

_YIELD_FOR, _NAP, _LOOK_EVERY = 0.02, 0.0001, 0.5


class Request(abc.ABC):
    """A call in flight. It holds its buffers, which are the caller's again once `test` or `wait` finds it complete."""

    def __init__(self, name: str) -> None:
        self._name = name

    def test(self) -> bool:
        """Whether the call is complete. If it has failed, raise what went wrong."""
        return self._complete_within(0)

    def wait(self, timeout: float | None = None) -> None:
        """Wait for the call, and raise what went wrong. After a CollectiveTimeout for `timeout` seconds it goes on."""
        if timeout is not None and not isinstance(timeout, numbers.Real):
            raise TypeError(f"timeout must be a number of seconds or None, not {timeout!r}")
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout is {timeout}; it can't be negative")
        if not self._complete_within(None if timeout is None or timeout > threading.TIMEOUT_MAX else float(timeout)):
            raise CollectiveTimeout(
                f"{self._name} is not complete after {timeout:g} s{self._delay()}. It goes on; wait for it again."
            )

    @abc.abstractmethod
    def _complete_within(self, seconds: float | None) -> bool: ...

    def _delay(self) -> str:
        return ""


class ThreadRequest(Request):
    """A call that another thread makes. `absent` gives the ranks for which it is waiting."""

    def __init__(
        self,
        name: str,
        future: concurrent.futures.Future[None],
        absent: Callable[[], list[int]] = list,
    ) -> None:
        super().__init__(name)
        self.future, self._absent = future, absent

    def _complete_within(self, seconds: float | None) -> bool:
        if seconds == 0 and not self.future.done():
            time.sleep(0)  # A loop around test() would keep the GIL from the thread that it waits for.
        try:
            error = self.future.exception(seconds)
        except TimeoutError:
            return False
        if error:
            raise error
        return True

    def _delay(self) -> str:
        absent = self._absent()
        return f"; waiting for {', '.join(f'rank {rank}' for rank in absent[:32])}" if absent else ""


class LibraryRequest(Request):
    """The MPI library's own requests. When all are complete the `steps` run, which hold the buffers until then.

    A long wait calls `look` now and then, which may raise.
    """

    def __init__(
        self,
        name: str,
        parts: list["MPI.Request"],
        steps: list[Callable[[], object]],
        look: Callable[[], None] | None = None,
    ) -> None:
        from mpi4py import MPI

        super().__init__(name)
        self._parts, self.status = parts, MPI.Status()
        self._error: Exception | None = None
        self._steps, self._look = steps, look
        self.being_tested = False
        if parts:
            unfinished.add(self)

    def _complete_within(self, seconds: float | None) -> bool:
        started, looks = time.monotonic(), 1
        while not self.advance():
            waited = time.monotonic() - started
            if seconds is not None and waited >= seconds:
                return False
            if self._look and waited > looks * _LOOK_EVERY:
                looks = int(waited / _LOOK_EVERY) + 1
                self._look()
            os.sched_yield() if waited < _YIELD_FOR else time.sleep(_NAP)
        if self._error:
            raise self._error
        return True

    def advance(self) -> bool:
        """Like `test`, but a failure is kept for whoever waits."""
        if self._steps:
            self.being_tested = True
            try:
                while self._parts:
                    if not self._parts[-1].Test(self.status):
                        return False
                    self._parts.pop()
                for step in self._steps:
                    step()
            except Exception as error:
                self._error = error
            finally:
                self.being_tested = False
            self._steps = []
            unfinished.discard(self)
        return True


# The library uses a call's buffers even if the caller drops the request.
unfinished: set[LibraryRequest] = set()
