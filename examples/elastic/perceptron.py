"""The built-in model: a classifier with one hidden layer, in NumPy."""

import numpy as np

from .layout import Floats, Tensors
from .mnist import CLASSES, PIXELS, Batch
from .model import Gradients, Lookup, Network

HIDDEN = 64
CUT = (PIXELS + 1) * HIDDEN


class Perceptron(Network):
    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.assign({"weights": np.zeros(CUT + (HIDDEN + 1) * CLASSES, np.float32)})
        for layer in self._first, self._second:
            layer[:-1] = rng.normal(scale=len(layer) ** -0.5, size=layer[:-1].shape)

    def tensors(self) -> Tensors:
        return self._tensors

    def assign(self, tensors: Tensors) -> None:
        """The one tensor holds two matrices. The last row of each is its bias."""
        self._tensors: Tensors = tensors
        self._first: Floats = tensors["weights"][:CUT].reshape(-1, HIDDEN)
        self._second: Floats = tensors["weights"][CUT:].reshape(-1, CLASSES)

    def predict(self, batch: Batch) -> tuple[float, Floats]:
        self._hidden = np.maximum(batch.images @ self._first[:-1] + self._first[-1], 0)
        logits = self._hidden @ self._second[:-1] + self._second[-1]
        logits -= logits.max(axis=1, keepdims=True)
        log_p = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
        return float(-log_p[np.arange(len(log_p)), batch.labels].mean()), log_p

    def differentiate(self, batch: Batch, lookup: Lookup) -> tuple[float, Gradients]:
        loss, log_p = self.predict(batch)
        d_logits = np.exp(log_p)
        d_logits[np.arange(len(log_p)), batch.labels] -= 1
        d_logits /= len(log_p)
        d_hidden = d_logits @ self._second[:-1].T * (self._hidden > 0)
        parts = batch.images.T @ d_hidden, d_hidden.sum(axis=0), self._hidden.T @ d_logits, d_logits.sum(axis=0)
        return loss, {"weights": np.concatenate(parts, axis=None)}
