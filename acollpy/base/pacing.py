"""The pace of waits that Python makes. The engine's have the same in cext/core/wait.c."""

import os
import time
from collections.abc import Iterator

_YIELD_FOR, _NAP = 0.02, 0.0002


def pauses() -> Iterator[float]:
    """The seconds waited so far, without end. Between two, the thread yields, or in a long wait sleeps."""
    started = time.monotonic()
    while True:
        yield (waited := time.monotonic() - started)
        if waited < _YIELD_FOR and hasattr(os, "sched_yield"):
            os.sched_yield()
        else:
            time.sleep(_NAP)
