"""A model as the three ways see it: functions of a flat vector, whatever framework computes them."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from .layout import Floats, Ids, Layout, Tensors
from .mnist import CLASSES, Batch

Lookup = Callable[[str, Ids], None]  # Is told of a tensor's rows just before they are read, and may rewrite them.


class Sparse(NamedTuple):
    """A gradient that is zero but for these rows. A row may come several times."""

    ids: Ids
    rows: Floats


Gradients = Mapping[str, Floats | Sparse]


class Network(ABC):
    """What a framework must supply. Its tensors have the names that they have in a checkpoint."""

    @abstractmethod
    def tensors(self) -> Tensors: ...

    def statistics(self) -> Set[str]:
        return frozenset()

    @abstractmethod
    def assign(self, tensors: Tensors) -> None: ...

    @abstractmethod
    def predict(self, batch: Batch) -> tuple[float, Any]:
        """The mean cross-entropy, and an array of each image's score for each class."""

    @abstractmethod
    def differentiate(self, batch: Batch, lookup: Lookup) -> tuple[float, Gradients]:
        """The loss, and the gradient of each tensor that has one."""


class Model:
    def __init__(self, network: Network, sample: Batch) -> None:
        """A trial step tells which tensors are tables. One that is also read whole, as tied weights are, is not."""
        self._network = network
        _, scores = network.predict(sample)  # Also makes the tensors of layers that wait for their first input.
        if scores.shape != (len(sample.labels), CLASSES):
            raise ValueError(f"it returns shape {scores.shape} for {len(sample.labels)} images")
        first = {name: tensor.copy() for name, tensor in network.tensors().items()}
        used: defaultdict[str, set[int]] = defaultdict(set)
        _, gradients = network.differentiate(sample, lambda name, ids: used[name].update(ids.ravel().tolist()))
        tables = {
            name
            for name, ids in used.items()
            if (found := gradients.get(name)) is None or (isinstance(found, Sparse) and ids.issuperset(found.ids))
        }
        self.layout = Layout({name: first[name].shape for name in first}, tables, network.statistics() - tables)
        self.initial = self.layout.vector(first)

    def evaluate(self, weights: Floats, batch: Batch) -> tuple[float, float]:
        """The mean cross-entropy, and the accuracy."""
        self._network.assign(self.layout.tensors(weights))
        loss, scores = self._network.predict(batch)
        return loss, float(np.mean(scores.argmax(axis=1) == batch.labels))

    def gradient(self, weights: Floats, batch: Batch, lookup: Lookup = lambda *_: None) -> tuple[float, Floats]:
        """The loss, and its gradient."""
        self._network.assign(self.layout.tensors(weights))
        loss, gradients = self._network.differentiate(batch, lookup)
        vector = self.layout.zeros()
        places = self.layout.tensors(vector)
        for name, gradient in gradients.items():
            if isinstance(gradient, Sparse):
                np.add.at(places[name], gradient.ids, gradient.rows)
            else:
                places[name][...] = gradient
        if self.layout.statistics:
            tensors = self._network.tensors()
            for name in self.layout.statistics:
                places[name][...] = tensors[name]
        return loss, vector
