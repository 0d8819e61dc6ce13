"""Caches of CUDA IPC handles and mappings. One process has one of each for a GPU, whatever its communicators.

Mapping takes far longer than a call, so mappings stay, and CUDA forbids freeing memory that a peer has mapped. So the
owner holds on to an exported array's memory. When the program drops the array, the owner starts a new *generation*. A
peer that sees a new number closes all that it has mapped of that owner, and once all have, the owner lets go.

An array is exported at its second call. Temporaries would each be mapped for one use, and be kept from their pool.
"""

import functools
import threading
import weakref
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from acollpy.cuda import driver
from acollpy.cuda.driver import CudaError
from acollpy.cuda.gpu import Gpu, keep_for_good
from acollpy.cuda.views import View

_MOST_DERIVED = 1024


class Loan(NamedTuple):
    """A place in an allocation. Addresses are reused, and buffer ids are not."""

    buffer_id: int
    offset: int
    handle: bytes


@functools.cache
def lasting(address: int) -> Loan:
    """For memory of acoll's own that is never freed."""
    base, handle = driver.export(address)
    return Loan(driver.pointer(address).buffer_id, address - base, handle)


class _Export(NamedTuple):
    memory: object
    buffer_id: int
    base: int
    handle: bytes
    borrowers: set[bytes]


class Exports:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.generation = 0
        # By the id of an array that is no view of another. None after its first call.
        self._arrays: dict[int, _Export | None] = {}
        self._dropped: list[int] = []
        # Each with the first generation that lacks it.
        self._retired: list[tuple[int, _Export]] = []

    def lend(self, places: Sequence[tuple[int, View | None]], borrowers: Iterable[bytes]) -> list[Loan] | None:
        """A loan for each address in an array. None if one of them can't be exported, or not yet."""
        with self._lock:
            while self._dropped:
                self._retire(key := self._dropped.pop())
                del self._arrays[key]
            new: set[int] = set()
            exports = [export for _, view in places if view and (export := self._export(view, new))]
            if len(exports) < len(places):
                return None
            for export in exports:
                export.borrowers.update(borrowers)
            return [Loan(e.buffer_id, at - e.base, e.handle) for (at, _), e in zip(places, exports, strict=True)]

    def _export(self, view: View, new: set[int]) -> _Export | None:
        """`new` has the arrays whose first call this is."""
        if not (view.pointer.exportable and view.pointer.on_device and (roots := view.roots())):
            return None
        (array, memory), buffer_id = roots, view.pointer.buffer_id
        if (key := id(array)) not in self._arrays:
            self._arrays[key] = None
            weakref.finalize(array, self._dropped.append, key).atexit = False
            new.add(key)
        if key in new:
            return None
        if (export := self._arrays[key]) is None or export.buffer_id != buffer_id:
            # A torch storage can be resized, which gives its memory back whoever holds it.
            for other, old in self._arrays.items():
                if old and (other == key or driver.pointer(old.base).buffer_id != old.buffer_id):
                    self._retire(other)
            try:
                self._arrays[key] = _Export(memory, buffer_id, *driver.export(view.address), set())
            except CudaError:
                return None
        return self._arrays[key]

    def _retire(self, key: int) -> None:
        export, self._arrays[key] = self._arrays[key], None
        if export and export.borrowers:
            self.generation += 1
            self._retired.append((self.generation, export))

    def seen(self, generation: int, borrowers: Iterable[bytes]) -> None:
        """These peers have been in a call that named this generation."""
        with self._lock:
            for since, export in self._retired:
                export.borrowers.difference_update(borrowers if since <= generation else ())
            self._retired = [entry for entry in self._retired if entry[1].borrowers]


class Imports:
    """Hold `lock` from `refresh` until the kernels that use the addresses have ended."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._owners: dict[bytes, tuple[int, dict[int, int]]] = {}
        # What has been worked out from the addresses. It goes when they may have changed.
        self.derived: dict[Hashable, Any] = {}

    def remember(self, key: Hashable, value: object) -> None:
        if len(self.derived) >= _MOST_DERIVED:
            self.derived.clear()
        self.derived[key] = value

    def refresh(self, owner: bytes, generation: int) -> None:
        known, mapped = self._owners.get(owner) or (generation, {})
        if known != generation:
            self.derived.clear()
        while mapped and known != generation:
            driver.call("cuIpcCloseMemHandle", mapped.popitem()[1])
        self._owners[owner] = generation, mapped

    def address(self, owner: bytes, buffer_id: int, offset: int, handle: bytes) -> int:
        """Where this process sees a loan."""
        mapped = self._owners[owner][1]
        if buffer_id not in mapped:
            mapped[buffer_id] = driver.open_handle(handle)
        return mapped[buffer_id] + offset


_caches: dict[Gpu, tuple[Exports, Imports]] = {}
keep_for_good(_caches)


def caches(gpu: Gpu) -> tuple[Exports, Imports]:
    return _caches.get(gpu) or _caches.setdefault(gpu, (Exports(), Imports()))
