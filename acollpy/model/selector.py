"""A program's own way to choose algorithms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Call:
    """What a selector knows of a call. `dtype` is None for elements that are no numbers."""

    collective: str
    nbytes: int
    dtype: np.dtype[Any] | None
    memory: str
    ranks: int
    nodes: int


Selector = Callable[[Call], str | None]
