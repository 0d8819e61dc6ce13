"""Identities and division, on raw bytes. Half types become float32, so bfloat16 needs no further package."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from acollpy.model.elements import ELEMENTS, HALVES, OPERATIONS


def _is_half(element: int) -> bool:
    return ELEMENTS[element] in HALVES


def read(raw: NDArray[np.uint8], element: int) -> NDArray[Any]:
    """The numbers in `raw`: a view, or for half types a wider copy."""
    if ELEMENTS[element] == "bfloat16":
        return (raw.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    values = raw.view(ELEMENTS[element])
    return values.astype(np.float32) if _is_half(element) else values


def write(raw: NDArray[np.uint8], element: int, values: NDArray[Any]) -> None:
    """The reverse of `read`. It costs nothing if `values` is the view."""
    if ELEMENTS[element] == "bfloat16":
        bits = values.view(np.uint32)
        nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        raw.view(np.uint16)[:] = np.where(np.isnan(values), bits >> 16 | 0x40, nearest_even)
    else:
        with np.errstate(all="ignore"):
            raw.view(ELEMENTS[element])[:] = values


def identity(nbytes: int, element: int, op: int) -> NDArray[Any]:
    """What `read` would give for that many bytes of the op's identity."""
    dtype: np.dtype[Any] = np.dtype(np.float32 if _is_half(element) else ELEMENTS[element])
    name, zero = OPERATIONS[op], np.zeros((), dtype)
    value: Any = zero
    if name in ("PROD", "LAND"):
        value = 1
    elif name == "BAND":
        value = ~zero
    elif name in ("MIN", "MAX"):
        lowest, highest = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        value = highest if name == "MIN" else lowest
    elif dtype.kind in "fc":
        value = -zero  # Adding a positive zero would turn a negative one positive.
    return np.full(nbytes // (2 if _is_half(element) else dtype.itemsize), value, dtype)


def divide(values: NDArray[Any], divisor: int) -> None:
    """Part by part, as the engine does: complex division would spread an infinity to the other part."""
    parts = values.view(values.real.dtype)
    with np.errstate(all="ignore"):
        parts /= divisor
