"""Gives a bare array acoll's meaning in a call that mpi4py makes: elements in index order, and odd dtypes as bytes."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from acollpy.model import refusals

_DLPACK_CPU = 1


def _as_array(buffer: Any) -> NDArray[Any] | None:
    if isinstance(buffer, np.ndarray):
        return np.asarray(buffer)
    if hasattr(buffer, "__dlpack_device__") and buffer.__dlpack_device__()[0] == _DLPACK_CPU:
        with contextlib.suppress(BufferError, RuntimeError):  # NumPy lacks some of DLPack's types.
            array = np.from_dlpack(buffer)
            return None if array.flags.c_contiguous else array
    return None


def stand_in(buffer: Any, name: str, *, written: bool, cut: bool, opaque: bool) -> tuple[Any, Callable[[], None]]:
    """What to give mpi4py for `buffer`, and what to call when the library is done with that.

    `cut` says that the call divides the buffer into blocks, and `opaque` that it needn't know the elements.
    """
    array = _as_array(buffer)
    if array is None:
        return buffer, lambda: None
    if array.dtype.hasobject:
        refusals.refuse_objects(name, array.dtype)
    if written and not array.flags.writeable:
        refusals.refuse_read_only(name)
    if cut and array.flags.fnc:
        refusals.refuse_fortran_order(name)
    dense = array if array.flags.c_contiguous else array.copy(order="C")

    def deliver() -> None:
        if written and dense is not array:
            array[...] = dense

    if opaque and (dense.dtype.kind in "VMmSU" or dense.dtype == np.float16):
        return dense.reshape(-1).view(np.uint8), deliver
    return dense, deliver


def scratch_like(buffer: Any) -> Any:
    """A buffer of the same form, in new memory."""
    if isinstance(buffer, list | tuple):
        return [scratch_like(buffer[0]), *buffer[1:]]
    if not isinstance(buffer, np.ndarray):
        buffer = np.from_dlpack(buffer) if hasattr(buffer, "__dlpack__") else memoryview(buffer or b"")
    return np.empty_like(buffer)
