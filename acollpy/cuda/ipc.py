"""Caches of CUDA IPC handles and mappings. One process has one of each for a GPU, whatever its communicators.

The owner of the memory steers both. It numbers its exports by *generation*, and starts a new one when an exported
allocation has been freed or there are too many. A peer that sees a new number closes all that it has mapped of that
owner. So a freed allocation is unmapped before one at its address is opened, and the mappings are bounded.
"""

import functools
import threading
from collections.abc import Sequence
from typing import NamedTuple

from acollpy.cuda import driver
from acollpy.cuda.driver import CudaError, Pointer
from acollpy.cuda.gpu import Gpu

MOST_EXPORTS = 128


class Loan(NamedTuple):
    """A place in an allocation. Addresses are reused, and buffer ids are not. `buffer_id` is the driver's plus 1."""

    buffer_id: int
    offset: int
    handle: bytes


NOTHING = Loan(0, 0, b"")


class Exports:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._generation = 0
        self._known: dict[int, tuple[int, bytes]] = {}

    def lend(self, places: Sequence[tuple[int, Pointer] | None]) -> tuple[int, list[Loan]] | None:
        """The generation, and a loan for each address. None if one of them can't be exported."""
        if not all(place is None or (place[1].exportable and place[1].on_device) for place in places):
            return None
        with self._lock:
            wanted = {place[1].buffer_id: place[0] for place in places if place}
            self._forget_freed(wanted)
            try:
                for buffer_id in wanted.keys() - self._known.keys():
                    self._known[buffer_id] = driver.export(wanted[buffer_id])
            except CudaError:
                return None
            return self._generation, [self._loan(*place) if place else NOTHING for place in places]

    def _loan(self, address: int, pointer: Pointer) -> Loan:
        base, handle = self._known[pointer.buffer_id]
        return Loan(pointer.buffer_id + 1, address - base, handle)

    def _forget_freed(self, wanted: dict[int, int]) -> None:
        """Before a new export all are checked. Otherwise one is, in turn, so that peers let go of freed memory."""
        if wanted.keys() <= self._known.keys():
            suspects = [next(iter(self._known))] if self._known else []
        elif len(self._known) < MOST_EXPORTS:
            suspects = list(self._known)
        else:
            self._known.clear()
            self._generation += 1
            return
        for buffer_id in suspects:
            export = self._known.pop(buffer_id)
            if buffer_id in wanted or driver.pointer(export[0]).buffer_id == buffer_id:
                self._known[buffer_id] = export
            else:
                self._generation += 1


class Imports:
    """Hold `lock` from `address` until the kernels that use the addresses have ended."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._owners: dict[bytes, tuple[int, dict[int, int]]] = {}

    def address(self, owner: bytes, generation: int, buffer_id: int, offset: int, handle: bytes) -> int:
        """Where this process sees a loan."""
        known, mapped = self._owners.get(owner) or (None, {})
        if known != generation:
            while mapped:
                driver.call("cuIpcCloseMemHandle", mapped.popitem()[1])
            self._owners[owner] = generation, mapped
        if buffer_id not in mapped:
            mapped[buffer_id] = driver.open_handle(handle)
        return mapped[buffer_id] + offset


@functools.cache
def _caches(_gpu: Gpu) -> tuple[Exports, Imports]:
    return Exports(), Imports()


_making = threading.Lock()


def caches(gpu: Gpu) -> tuple[Exports, Imports]:
    with _making:
        return _caches(gpu)
