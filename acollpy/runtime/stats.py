"""This rank's count of calls, over all communicators."""

from typing import Any

from acollpy.model.enums import TRANSPORTS
from acollpy.runtime.engine import ffi

_counters: dict[tuple[str, str], Any] = {}
_counted_here: dict[tuple[str, str, str], list[int]] = {}


def counter(collective: str, algorithm: str) -> Any:
    """The `struct counter` in which the engine counts."""
    return _counters.setdefault((collective, algorithm), ffi.new("struct counter *"))


def algorithms_by_counter() -> dict[int, str]:
    """The algorithm for the address of each `struct counter`."""
    return {int(ffi.cast("intptr_t", counted)): algorithm for (_, algorithm), counted in list(_counters.items())}


def count(collective: str, algorithm: str, transport: str, nbytes: int) -> None:
    """Count a call that the engine doesn't see."""
    counted = _counted_here.setdefault((collective, algorithm, transport), [0, 0])
    counted[0] += 1
    counted[1] += nbytes


def totals() -> dict[tuple[str, str, str], list[int]]:
    """Calls and bytes, by collective, algorithm and transport."""
    found = {key: list(values) for key, values in list(_counted_here.items())}
    for key, counted in list(_counters.items()):
        for k, calls in enumerate(counted.calls):
            if calls:
                before = found.get((*key, TRANSPORTS[k]), [0, 0])
                found[*key, TRANSPORTS[k]] = [before[0] + calls, before[1] + counted.bytes[k]]
    return found
