"""This rank's count of calls, over all communicators."""

from acollpy.model.collectives import NAMES
from acollpy.model.enums import TRANSPORTS
from acollpy.runtime.engine import ffi, lib

_counted_here: dict[tuple[str, str, str], list[int]] = {}


def count(collective: str, algorithm: str, transport: str, nbytes: int) -> None:
    """Count a call that the engine doesn't see."""
    counted = _counted_here.setdefault((collective, algorithm, transport), [0, 0])
    counted[0] += 1
    counted[1] += nbytes


def totals() -> dict[tuple[str, str, str], list[int]]:
    """Calls and bytes, by collective, algorithm and transport."""
    found = {key: list(values) for key, values in list(_counted_here.items())}
    counter = lib and lib.counter_newest()
    while counter:
        for transport, calls, nbytes in zip(TRANSPORTS, counter.calls, counter.bytes, strict=True):
            if calls:
                key = NAMES[counter.collective], ffi.string(counter.algorithm).decode(), transport
                before = found.get(key, [0, 0])
                found[key] = [before[0] + calls, before[1] + nbytes]
        counter = counter.next
    return found
