"""A classifier with one hidden layer. Its weights are one flat vector, so that they travel in one message."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SIDE, HIDDEN, CLASSES = 28, 64, 10
PIXELS = SIDE * SIDE
SIZE = (PIXELS + 1) * HIDDEN + (HIDDEN + 1) * CLASSES

Floats = NDArray[np.float32]


class Batch(NamedTuple):
    images: Floats
    labels: NDArray[np.uint8]


def _layers(weights: Floats) -> tuple[Floats, Floats]:
    """Views of the two matrices. The last row of each is its bias."""
    cut = (PIXELS + 1) * HIDDEN
    return weights[:cut].reshape(-1, HIDDEN), weights[cut:].reshape(-1, CLASSES)


def _forward(weights: Floats, images: Floats) -> tuple[Floats, Floats]:
    """The hidden activations, and each class's log-probability."""
    first, second = _layers(weights)
    hidden = np.maximum(images @ first[:-1] + first[-1], 0)
    logits = hidden @ second[:-1] + second[-1]
    logits -= logits.max(axis=1, keepdims=True)
    return hidden, logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def initial(seed: int) -> Floats:
    rng = np.random.default_rng(seed)
    weights = np.zeros(SIZE, np.float32)
    for layer in _layers(weights):
        layer[:-1] = rng.normal(scale=len(layer) ** -0.5, size=layer[:-1].shape)
    return weights


def evaluate(weights: Floats, batch: Batch) -> tuple[float, float]:
    """The mean cross-entropy, and the accuracy."""
    _, log_p = _forward(weights, batch.images)
    loss = -log_p[np.arange(len(log_p)), batch.labels].mean()
    return float(loss), float(np.mean(log_p.argmax(axis=1) == batch.labels))


def gradient(weights: Floats, batch: Batch) -> tuple[float, Floats]:
    """The mean cross-entropy, and its gradient."""
    hidden, log_p = _forward(weights, batch.images)
    right = np.arange(len(log_p)), batch.labels
    d_logits = np.exp(log_p)
    d_logits[right] -= 1
    d_logits /= len(log_p)
    d_hidden = d_logits @ _layers(weights)[1][:-1].T * (hidden > 0)
    parts = batch.images.T @ d_hidden, d_hidden.sum(axis=0), hidden.T @ d_logits, d_logits.sum(axis=0)
    return float(-log_p[right].mean()), np.concatenate(parts, axis=None)
