"""This rank's count of calls, over all communicators."""

from dataclasses import dataclass
from typing import Any

from acollpy.model.enums import TRANSPORTS
from acollpy.runtime.engine import ffi

_counters: dict[tuple[str, str], Any] = {}
_counted_here: dict[tuple[str, str, str], list[int]] = {}


@dataclass(frozen=True)
class Record:
    """The calls of one collective by one algorithm and transport. `bytes` is the sum of their sizes."""

    collective: str
    algorithm: str
    transport: str
    calls: int
    bytes: int


def counter(collective: str, algorithm: str) -> Any:
    """The `struct counter` in which the engine counts."""
    return _counters.setdefault((collective, algorithm), ffi.new("struct counter *"))


def algorithms_by_counter() -> dict[int, str]:
    """The algorithm for the address of each `struct counter`."""
    return {int(ffi.cast("intptr_t", counted)): algorithm for (_, algorithm), counted in list(_counters.items())}


def count(collective: str, algorithm: str, transport: str, nbytes: int) -> None:
    """Count a call that the engine doesn't see."""
    totals = _counted_here.setdefault((collective, algorithm, transport), [0, 0])
    totals[0] += 1
    totals[1] += nbytes


def stats() -> list[Record]:
    """What this rank has called so far: a record for each collective, algorithm and transport."""
    totals = {key: list(values) for key, values in list(_counted_here.items())}
    for key, counted in list(_counters.items()):
        for k, calls in enumerate(counted.calls):
            if calls:
                before = totals.get((*key, TRANSPORTS[k]), [0, 0])
                totals[*key, TRANSPORTS[k]] = [before[0] + calls, before[1] + counted.bytes[k]]
    # Algorithms with an underscore are those by which ranks with GPU buffers agree.
    return [Record(*key, calls, nbytes) for key, (calls, nbytes) in sorted(totals.items()) if key[1][0] != "_"]
