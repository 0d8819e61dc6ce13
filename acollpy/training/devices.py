"""Device buffers: their order on streams when another thread makes the call, and host copies of them."""

import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from mpi4py import MPI

from acollpy import elements
from acollpy.arguments import Arguments, Buffer, Op
from acollpy.training.flat import Flat, flatten


class Order:
    """Made when the call is posted. The call runs after the work that the buffers' current streams have by then."""

    def __init__(self, *buffers: Buffer) -> None:
        from acollpy.cuda.streams import Mark

        self._posted = Mark(*buffers)

    def aside(self) -> AbstractContextManager[None]:
        return self._posted.aside()


def kind_of(array: Any, op: Op) -> tuple[int, int]:
    """The engine's numbers for a device array's elements and for a predefined op."""
    name = str(getattr(array, "dtype", "")).removeprefix("torch.")
    ops = (name for name in elements.OPERATIONS if op is not None and op == getattr(MPI, name, elements.AVG))
    element = elements.ELEMENTS.index(name) if name in elements.ELEMENTS else elements.OTHER_ELEMENT
    return element, elements.OPERATIONS.index(next(ops, "SUM"))


def _mirror(buffer: Buffer) -> tuple[Buffer, Callable[[], object] | None]:
    """The buffer with its array on the host, and what copies that back."""
    if isinstance(buffer, list | tuple) and buffer:
        memory, copy_back = _mirror(buffer[0])
        return [memory, *buffer[1:]], copy_back
    if getattr(buffer, "is_cuda", False):
        tensor = buffer.detach().cpu()
        return tensor, lambda: buffer.detach().copy_(tensor)
    has_interface = hasattr(buffer, "__cuda_array_interface__")
    if not has_interface and not (hasattr(buffer, "__dlpack_device__") and buffer.__dlpack_device__()[0] in (2, 13)):
        return buffer, None
    cupy = importlib.import_module("cupy")
    array = cupy.asarray(buffer) if has_interface else cupy.from_dlpack(buffer)
    host: Any = np.asarray(array.get(order="A"))
    return host, lambda: cupy.copyto(array, cupy.asarray(host))


def on_host(call: Arguments, rank: int, size: int) -> Flat:
    """Like `flatten`, with host copies of device buffers."""
    if flat := flatten(call, rank, size):
        return flat
    rbuf, copy_back = _mirror(call.rbuf)
    sbuf = rbuf if call.sbuf is call.rbuf else _mirror(call.sbuf)[0]
    flat = flatten(call._replace(sbuf=sbuf, rbuf=rbuf), rank, size)
    if flat is None or flat.by_library:
        raise TypeError(f"this {call.collective} takes CUDA buffers only as arrays, and only with a predefined op")
    flat.copy_back = copy_back
    return flat
