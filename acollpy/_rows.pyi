"""The functions of cext/python/arrays/rows.c. `packed` is bytes, whose row k goes with row `index[k]` of `array`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

def view(x: object, /) -> tuple[NDArray[Any], int, int] | None:
    """x as an array, its element type, and the bytes of a row or -1 if those have gaps. None if x is on a GPU."""

def gather(array: NDArray[Any], index: NDArray[np.int64], packed: NDArray[np.uint8], /) -> None: ...
def scatter(array: NDArray[Any], index: NDArray[np.int64], packed: NDArray[np.uint8], /) -> None: ...
def add(array: NDArray[Any], index: NDArray[np.int64], packed: NDArray[np.uint8], element: int, /) -> None: ...
