"""Runs a Keras 3 model on TensorFlow."""

from collections.abc import Iterable, Set
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .layout import Floats, Ids, Tensors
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
        model(np.zeros((1, *self._input), np.float32))  # A layer makes its weights when it first runs.
        # Named by their place in `get_weights`, since their own names need not differ.
        self._named = {f"weights/{place}": one for place, one in enumerate(model.weights) if "float" in one.dtype}
        self._assigned = self.tensors()
        names = {id(variable): name for name, variable in self._named.items()}
        for layer in self.parts(model):
            if type(layer) is keras.layers.Embedding and layer.built and id(layer.embeddings) in names:
                layer.call = partial(self._embed, layer, names[id(layer.embeddings)])
        steps = self._assign, self._forward, self._backward
        self._assign_graph, self._forward_graph, self._backward_graph = map(tf.function, steps)

    @staticmethod
    def parts(model: keras.Model) -> Iterable[keras.Layer]:
        return model._flatten_layers(include_self=False)  # type: ignore[no-any-return]  # `layers` stops at one level.

    @staticmethod
    def is_trainable(model: keras.Model) -> bool:
        return bool(model.trainable)

    def tensors(self) -> Tensors:
        return {name: np.asarray(variable.numpy()) for name, variable in self._named.items()}

    def statistics(self) -> Set[str]:
        return {name for name, variable in self._named.items() if not variable.trainable}

    def assign(self, tensors: Tensors) -> None:
        self._assigned = tensors
        self._assign_graph(tensors)

    def _assign(self, tensors: Tensors) -> None:
        for name, variable in self._named.items():
            variable.assign(tensors[name])

    def _embed(self, layer: keras.layers.Embedding, name: str, inputs: tf.Tensor) -> tf.Tensor:
        """Calls out of the graph, so that the rows can be pulled before the layer reads them."""

        def fetch(ids: Ids) -> Floats:
            self._lookup(name, ids)
            return self._assigned[name][ids].astype(layer.variable_dtype)

        ids, _ = tf.unique(tf.reshape(tf.cast(inputs, tf.int64), [-1]) % layer.input_dim)
        rows = tf.numpy_function(fetch, [ids], layer.variable_dtype)
        layer.embeddings.value.scatter_update(tf.IndexedSlices(rows, ids))
        return keras.layers.Embedding.call(layer, inputs)

    def _forward(self, images: tf.Tensor, labels: tf.Tensor, training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        scores = self._model(tf.reshape(images, (-1, *self._input)), training=training)
        # Of a model that ends in a softmax, Keras takes the logits from before it.
        return tf.reduce_mean(keras.losses.sparse_categorical_crossentropy(labels, scores, from_logits=True)), scores

    def _backward(self, images: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, dict[str, Any]]:
        with tf.GradientTape() as tape:
            loss = self._forward(images, labels, training=True)[0] + sum(self._model.losses)
        return loss, tape.gradient(loss, {name: one.value for name, one in self._named.items() if one.trainable})

    def predict(self, batch: Batch) -> tuple[float, Floats]:
        self._lookup: Lookup = lambda *_: None
        loss, scores = self._forward_graph(*batch)
        return float(loss), scores.numpy()

    def differentiate(self, batch: Batch, lookup: Lookup) -> tuple[float, Gradients]:
        self._lookup = lookup
        loss, found = self._backward_graph(*batch)
        return float(loss), {name: _array(one) for name, one in found.items() if one is not None}


def _array(gradient: Any) -> Floats | Sparse:
    if isinstance(gradient, tf.IndexedSlices):
        return Sparse(gradient.indices.numpy(), gradient.values.numpy())
    return np.asarray(gradient)
