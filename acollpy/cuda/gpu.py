"""A GPU as this process sees it: a CUDA context, and the resources that calls borrow from it."""

import contextlib
import ctypes
import functools
import mmap
import os
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from acollpy.cuda import driver
from acollpy.cuda.driver import CONSTANTS, CudaError
from acollpy.runtime import arrays

PINNED_BYTES = 16 << 20
SCRATCH_BYTES = 64 << 20

_IGNORED = driver.ffi.new("uintptr_t *")

T = TypeVar("T")


class Pool(Generic[T]):
    """Things that are never freed, since that would stall the device, and peers may have them mapped."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._idle: list[T] = []

    def take(self) -> T:
        try:
            return self._idle.pop()
        except IndexError:
            return self._make()

    def give_back(self, thing: T) -> None:
        self._idle.append(thing)

    @contextlib.contextmanager
    def lend(self) -> Iterator[T]:
        """After an exception the thing is not used again: the device or a peer may still be writing to it."""
        thing = self.take()
        yield thing
        self.give_back(thing)


class Gpu:
    """Inside `with gpu:` its context is this thread's current one, which most of the driver's calls need."""

    def __init__(self, context: int) -> None:
        self._context, self.identity = context, os.urandom(16)
        with self:
            self.device = driver.fetch("cuCtxGetDevice", kind="int")
        self.events = Pool(lambda: driver.fetch("cuEventCreate", CONSTANTS["CU_EVENT_DISABLE_TIMING"]))
        self.streams = Pool(lambda: driver.fetch("cuStreamCreate", CONSTANTS["CU_STREAM_NON_BLOCKING"]))
        self.scratch = Pool(lambda: driver.fetch("cuMemAlloc_v2", SCRATCH_BYTES))
        self.pinned = Pool(_pin)

    @functools.cached_property
    def beacon(self) -> int:
        """Memory on which peers try CUDA IPC."""
        return driver.fetch("cuMemAlloc_v2", 2 << 20)

    def __enter__(self) -> None:
        driver.call("cuCtxPushCurrent_v2", self._context)

    def __exit__(self, *_error: object) -> None:
        driver.call("cuCtxPopCurrent_v2", _IGNORED)

    def order(self, first: int, then: int) -> None:
        """Make later work on the stream `then` wait for all that is now on `first`."""
        if first == then:
            return
        event = self.events.take()
        driver.call("cuEventRecord", event, first)
        driver.call("cuStreamWaitEvent", then, event, 0)
        self.events.give_back(event)

    @contextlib.contextmanager
    def temporary(self, nbytes: int, stream: int) -> Iterator[int]:
        """Device memory for work on `stream`, which is awaited at the end."""
        pooled = nbytes <= SCRATCH_BYTES
        address = self.scratch.take() if pooled else driver.fetch("cuMemAlloc_v2", nbytes)
        yield address
        driver.finish(stream)
        if pooled:
            self.scratch.give_back(address)
        else:
            driver.call("cuMemFree_v2", address)


def keep_for_good(thing: object) -> None:
    """Even as Python ends, when it frees what modules hold."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def _pin() -> NDArray[np.uint8]:
    """A shared array rather than the driver's own host memory, so that the node's ranks can read it in one copy."""
    whole = arrays.empty(PINNED_BYTES + mmap.PAGESIZE, np.uint8)
    block = whole[-whole.ctypes.data % mmap.PAGESIZE :][:PINNED_BYTES]
    keep_for_good(block)
    with contextlib.suppress(CudaError):  # Pageable memory gives the same results, more slowly.
        driver.call("cuMemHostRegister_v2", block.ctypes.data, block.nbytes, CONSTANTS["CU_MEMHOSTREGISTER_PORTABLE"])
    return block


_by_context: dict[int, Gpu] = {}


def _in_context(context: int) -> Gpu:
    return _by_context.get(context) or _by_context.setdefault(context, Gpu(context))


@functools.cache
def numbered(ordinal: int) -> Gpu:
    """The device's primary context, which CuPy, torch and the CUDA runtime share."""
    return _in_context(driver.fetch("cuDevicePrimaryCtxRetain", driver.fetch("cuDeviceGet", ordinal, kind="int")))


def holding(pointer: driver.Pointer) -> Gpu:
    """Memory from an async pool or from VMM belongs to no context."""
    return _in_context(pointer.context) if pointer.context else numbered(pointer.ordinal)


def current() -> Gpu:
    context = driver.fetch("cuCtxGetCurrent")
    return _in_context(context) if context else numbered(0)
