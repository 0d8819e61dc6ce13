"""A model's tensors lie in one flat vector, so that a step is one allreduce or one line of arithmetic."""

import math
from collections.abc import Set
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ids = NDArray[np.int64]
Tensors = dict[str, Floats]


@dataclass(frozen=True)
class Layout:
    shapes: dict[str, tuple[int, ...]]
    tables: Set[str] = frozenset()  # Embedding tables, which are read only by looking up rows.
    # Such as batch norm's means. They have no gradient: its place holds their new values, which replace the old.
    statistics: Set[str] = frozenset()

    def zeros(self) -> Floats:
        return np.zeros(sum(map(math.prod, self.shapes.values())), np.float32)

    def tensors(self, vector: Floats) -> Tensors:
        """Views of the vector."""
        views, end = {}, 0
        for name, shape in self.shapes.items():
            start, end = end, end + math.prod(shape)
            views[name] = vector[start:end].reshape(shape)
        return views

    def vector(self, tensors: Tensors) -> Floats:
        return np.concatenate([tensors[name] for name in self.shapes], axis=None, dtype=np.float32)

    def descend(self, weights: Floats, gradient: Floats, rate: float, velocity: Floats | None = None) -> None:
        """One step of gradient descent, or along the velocity if there is one."""
        weights -= rate * (gradient if velocity is None else velocity)
        old, new = self.tensors(weights), self.tensors(gradient)
        for name in self.statistics:
            old[name][...] = new[name]
