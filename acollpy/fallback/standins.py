"""Gives a bare array acoll's meaning in a call that mpi4py makes: elements in index order, and odd dtypes as bytes."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
        raise TypeError(
            f"{name} has dtype {array.dtype}, which holds Python objects; those mean nothing in another process"
        )
    if written and not array.flags.writeable:
        raise ValueError(f"{name} is read-only, and the result has to go there")
    if cut and array.flags.fnc:
        raise ValueError(
            f"{name} is Fortran-ordered, so its blocks are ambiguous. To cut it in memory order, as mpi4py does, "
            "pass a.T or [a, type]; for index order, pass a C-ordered copy"
        )
    dense = array if array.flags.c_contiguous else array.copy(order="C")

    def deliver() -> None:
        if written and dense is not array:
            array[...] = dense

    if opaque and (dense.dtype.kind in "VMmSU" or dense.dtype == np.float16):
        return dense.reshape(-1).view(np.uint8), deliver
    return dense, deliver
