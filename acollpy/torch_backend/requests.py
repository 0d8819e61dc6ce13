"""A Request for what a thread does."""

import concurrent.futures
import math
import time
from collections.abc import Callable

from acollpy.fallback.requests import read_timeout, timed_out


class ThreadRequest:
    def __init__(
        self, name: str, future: concurrent.futures.Future[None], absent: Callable[[], list[int]] = list
    ) -> None:
        self._name, self.future, self._absent = name, future, absent

    def test(self) -> bool:
        if not self.future.done():
            time.sleep(0)  # A loop around test() would keep the GIL from the thread that it waits for.
            return False
        self.future.result()
        return True

    def wait(self, timeout: float | None = None) -> None:
        seconds = read_timeout(timeout)
        if not concurrent.futures.wait([self.future], None if seconds == math.inf else seconds).done:
            raise timed_out(self._name, seconds, self._absent())
        self.future.result()
