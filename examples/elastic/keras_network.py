"""Runs a Keras 3 model on TensorFlow. It runs eagerly, so that an embedding can wait for its rows."""

from collections.abc import Iterable, Set
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .layout import Floats, Tensors
from .mnist import SIDE, Batch
from .model import Gradients, Lookup, Network, Sparse


class KerasNetwork(Network):
    BASE = keras.Model
    INPUT = (SIDE, SIDE, 1)

    def __init__(self, model: keras.Model) -> None:
        if (backend := keras.backend.backend()) != "tensorflow":
            raise ValueError(f"Keras runs on {backend}: set KERAS_BACKEND=tensorflow")
        self._model = model
        declared = getattr(model, "input_shape", (None, None))[1:]
        self._input = self.INPUT if None in declared else declared
        self._assigned: Tensors = {}
        self._lookup: Lookup | None = None

    @staticmethod
    def parts(model: keras.Model) -> Iterable[keras.Layer]:
        return model._flatten_layers(include_self=False)  # type: ignore[no-any-return]  # `layers` stops at one level.

    @staticmethod
    def is_trainable(model: keras.Model) -> bool:
        return bool(model.trainable)

    def _named(self) -> dict[str, keras.Variable]:
        """By their place in `get_weights`, since their own names need not differ."""
        return {f"weights/{place}": one for place, one in enumerate(self._model.weights) if "float" in one.dtype}

    def tensors(self) -> Tensors:
        return {name: np.asarray(variable.numpy()) for name, variable in self._named().items()}

    def statistics(self) -> Set[str]:
        return {name for name, variable in self._named().items() if not variable.trainable}

    def assign(self, tensors: Tensors) -> None:
        self._assigned = tensors
        for name, variable in self._named().items():
            variable.assign(tensors[name])

    def _embed(self, layer: keras.layers.Embedding, name: str, inputs: tf.Tensor) -> tf.Tensor:
        if self._lookup:
            ids = np.unique(np.asarray(inputs, np.int64) % layer.input_dim)
            self._lookup(name, ids)
            if self._assigned:
                rows = tf.cast(self._assigned[name][ids], layer.variable_dtype)
                layer.embeddings.value.scatter_update(tf.IndexedSlices(rows, ids))
        return keras.layers.Embedding.call(layer, inputs)

    def _watch_embeddings(self) -> None:
        names = {id(variable): name for name, variable in self._named().items()}
        for layer in self.parts(self._model):
            if type(layer) is keras.layers.Embedding and layer.built and id(layer.embeddings) in names:
                layer.call = partial(self._embed, layer, names[id(layer.embeddings)])

    def _forward(self, batch: Batch, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        scores = self._model(batch.images.reshape(-1, *self._input), training=training)
        # Of a model that ends in a softmax, Keras takes the logits from before it.
        losses = keras.losses.sparse_categorical_crossentropy(batch.labels.astype(np.int32), scores, from_logits=True)
        return tf.reduce_mean(losses), scores

    def predict(self, batch: Batch) -> tuple[float, Floats]:
        self._lookup = None
        loss, scores = self._forward(batch, training=False)
        return float(loss), scores.numpy()

    def differentiate(self, batch: Batch, lookup: Lookup) -> tuple[float, Gradients]:
        if not self._assigned:  # The trial step, before which the layers may have had no weights.
            self._watch_embeddings()
        self._lookup = lookup
        with tf.GradientTape() as tape:
            loss = self._forward(batch, training=True)[0] + sum(self._model.losses)
        found = tape.gradient(loss, {name: one.value for name, one in self._named().items() if one.trainable})
        return float(loss), {name: _array(one) for name, one in found.items() if one is not None}


def _array(gradient: Any) -> Floats | Sparse:
    if isinstance(gradient, tf.IndexedSlices):
        return Sparse(gradient.indices.numpy(), gradient.values.numpy())
    return np.asarray(gradient)
