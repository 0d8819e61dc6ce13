"""Statistics, linear algebra and sorting on Heat's distributed arrays."""

import importlib.util
import sys
from unittest import mock

import numpy as np

# Heat imports torchvision for its sample data only, and a build that suits this torch may not exist.
if not importlib.util.find_spec("torchvision"):
    stand_in = mock.Mock(datasets=mock.Mock(MNIST=object))
    sys.modules |= {f"torchvision{name}": stand_in for name in ("", ".datasets", ".transforms")}

import heat


def results():
    matrix = heat.array(np.random.default_rng(0).normal(size=(301, 64)), split=0)
    centred = matrix - heat.mean(matrix, axis=0)
    found = {
        "turned": heat.resplit(matrix, 1),
        "deviation": heat.std(matrix, axis=0),
        "gram": centred.T @ centred,
        "running": heat.cumsum(matrix, 0),
        "largest": heat.argmax(matrix, axis=0),
        "sorted": heat.sort(matrix[:, :3], axis=0)[0],
        "triangle": heat.abs(heat.linalg.qr(matrix, mode="r").R),
        "reshaped": heat.reshape(matrix, (64, 301)),
    }
    return {name: value.numpy() for name, value in found.items()}
