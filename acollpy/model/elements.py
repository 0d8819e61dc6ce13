"""The engine's numbers for element types and operations, and what is known about their pairings."""

import enum
import importlib
from typing import TYPE_CHECKING, Any

from acollpy.model.enums import ELEMENTS as ELEMENTS
from acollpy.model.enums import OPERATIONS as OPERATIONS

# A program without arrays shouldn't pay for importing NumPy.
if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import DTypeLike

OTHER_ELEMENT, OTHER_OPERATION = ELEMENTS.index("other"), OPERATIONS.index("other")
HALVES = ("float16", "bfloat16")


class Operation(enum.Enum):
    """A reduction that MPI lacks."""

    AVG = "AVG"

    def __repr__(self) -> str:
        return f"acoll.{self.name}"


AVG = Operation.AVG


def element_of(dtype: "DTypeLike") -> int:
    import numpy as np

    if type(dtype).__module__ == "torch":
        name = str(dtype).removeprefix("torch.")
        return ELEMENTS.index(name) if name in ELEMENTS else OTHER_ELEMENT
    if isinstance(dtype, str) and dtype == "bfloat16":  # NumPy knows the name only with ml_dtypes.
        return ELEMENTS.index(dtype)
    found = np.dtype(dtype)
    name = {"g": "longdouble", "G": "clongdouble"}.get(found.char, found.name)
    return ELEMENTS.index(name) if name in ELEMENTS else OTHER_ELEMENT


def size_of(element: int) -> int:
    import numpy as np

    return 2 if ELEMENTS[element] in HALVES else np.dtype(ELEMENTS[element]).itemsize


def dtype_of(element: int) -> "np.dtype[Any] | None":
    """None where NumPy has no such type."""
    import numpy as np

    if element == OTHER_ELEMENT:
        return None
    if ELEMENTS[element] == "bfloat16":
        try:
            importlib.import_module("ml_dtypes")
        except ImportError:
            return None
    return np.dtype(ELEMENTS[element])


def _is_inexact(name: str) -> bool:
    return name not in ("bool", "other") and "int" not in name


def nccl_differs(element: int, op: int, one_node: bool) -> bool:
    """NCCL drops NaNs in MIN and MAX. It also rounds half types at each hop, which acoll allows only between nodes."""
    name = ELEMENTS[element]
    return _is_inexact(name) if OPERATIONS[op] in ("MIN", "MAX") else one_node and name in HALVES


def refuse_pairing(element: int, op: int) -> None:
    if OPERATIONS[op] in ("SUM", "PROD"):
        valid = "integers, floats and complex numbers"
    elif OPERATIONS[op] in ("MIN", "MAX"):
        valid = "integers and floats"
    else:
        valid = "floats and complex numbers" if OPERATIONS[op] == "AVG" else "integers and bool"
    dtype = "a dtype that is no number" if element == OTHER_ELEMENT else f"dtype {ELEMENTS[element]}"
    raise TypeError(f"op {OPERATIONS[op]} is for {valid}, but the buffer has {dtype}")


def refuse_elements(sent: int, received: int) -> None:
    raise TypeError(f"sbuf has dtype {ELEMENTS[sent]} and rbuf has {ELEMENTS[received]}; a reduction needs one dtype")
