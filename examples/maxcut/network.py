"""The network on one rank's part of the graph, with its gradients written out.

Each vertex has a learned input vector. A layer maps a vertex's vector h, and the weighted sum m of its neighbours'
vectors, to tanh(h U + m V + b). The output is p = sigmoid(h w), the probability of side 1. The loss is minus the
relaxed cut: the expected cut if every vertex drew its side independently.
"""

from typing import Any

import numpy as np
from mpi4py import MPI
from scipy import sparse

from .graphs import Graph
from .links import Link

Array = Any  # NumPy's or CuPy's.


class Part:
    """A range of vertices with an even share of the work. Columns are the owned vertices, then the halo."""

    def __init__(self, graph: Graph, rank: int, size: int) -> None:
        work = graph.indptr + 10 * np.arange(len(graph.indptr))  # A vertex costs about as much as ten edges.
        start, stop = np.searchsorted(work, work[-1] * np.array([rank, rank + 1]) // size)
        self.owned = np.arange(start, stop)
        self.halo = np.setdiff1d(graph[start:stop].indices, self.owned)
        columns = np.concatenate([self.owned, self.halo])
        self.edges = graph[start:stop][:, columns]
        # Scaling by the degrees at both ends keeps the sums of hubs and of leaves alike in size.
        scale = np.maximum(abs(graph).sum(axis=1), 1e-300) ** -0.5
        self.mixing = self.edges.multiply(scale[self.owned, None]).multiply(scale[columns])


class Network:
    """Every rank has all `weights`, and the `inputs` of its own vertices. A seed gives the same on any partition."""

    def __init__(
        self,
        comm: MPI.Intracomm,
        graph: Graph,
        seed: int = 0,
        width: int = 16,
        layers: int = 2,
        dtype: str = "float32",
        xp: Any = np,
        plain: bool = False,
    ) -> None:
        part, random = Part(graph, comm.rank, comm.size), np.random.default_rng(seed)
        self.xp, self.width, self.layers = xp, width, layers
        self.owned, self.link = len(part.owned), Link(comm, part.owned, part.halo, plain)
        self.unit = float(abs(graph.data).mean())  # Training goes alike whatever the unit of the edges' weights.
        self.edges, self.mixing, self.mixing_back = (
            _csr(xp, matrix, dtype) for matrix in (part.edges / self.unit, part.mixing, part.mixing.T)
        )
        self.degrees = xp.asarray(part.edges.sum(axis=1) / self.unit, dtype)
        self.strength = xp.asarray(np.sqrt(abs(part.edges).sum(axis=1) / self.unit), dtype)
        self.weights = xp.asarray(
            random.normal(0, (2 * width) ** -0.5, layers * (2 * width + 1) * width + width), dtype
        )
        self.inputs = xp.asarray(random.normal(0, 0.1, (graph.shape[0], width))[part.owned], dtype)
        rows = len(part.owned) + len(part.halo)
        self.states = xp.zeros((layers + 1, rows, width), dtype)
        self.p = xp.zeros(rows, dtype)

    def _layer(self, weights: Array, k: int) -> tuple[Array, Array, Array]:
        """U, V and b. The output's w is the last row of all."""
        rows = weights.reshape(-1, self.width)[k * (2 * self.width + 1) :]
        return rows[: self.width], rows[self.width : 2 * self.width], rows[2 * self.width]

    def forward(self) -> list[Array]:
        """Sets `p`, and returns each layer's neighbour sums."""
        xp, own, sums = self.xp, self.states[:, : self.owned], []
        own[0] = self.inputs
        for k in range(self.layers):
            u, v, b = self._layer(self.weights, k)
            self.link.exchange(self.states[k])
            sums.append(self.mixing @ self.states[k])
            xp.tanh(own[k] @ u + sums[k] @ v + b, out=own[k + 1])
        self.p[: self.owned] = 0.5 + 0.5 * xp.tanh(0.5 * (own[-1] @ self.weights[-self.width :]))  # The sigmoid.
        self.link.exchange(self.p)
        return sums

    def gradients(self, doubt: float = 0.0) -> tuple[float, Array, Array]:
        """The whole graph's loss, and its gradients for `weights` and `inputs`. `doubt` rewards p near one half."""
        xp, own, sums = self.xp, self.states[:, : self.owned], self.forward()
        p, neighbours = self.p[: self.owned], self.edges @ self.p
        totals = xp.zeros(len(self.weights) + 1, p.dtype)  # The loss travels with the weights' gradients.
        totals[-1] = p @ (neighbours - self.degrees - doubt * self.strength * (1 - p))
        by_logit = (2 * neighbours - self.degrees - doubt * self.strength * (1 - 2 * p)) * p * (1 - p)
        by_weights = totals[:-1]
        by_weights[-self.width :] = by_logit @ own[-1]
        by_state = by_logit[:, None] * self.weights[-self.width :]
        for k in reversed(range(self.layers)):
            (u, v, _), (by_u, by_v, by_b) = self._layer(self.weights, k), self._layer(by_weights, k)
            by_sum = by_state * (1 - own[k + 1] ** 2)
            by_u[...], by_v[...], by_b[...] = own[k].T @ by_sum, sums[k].T @ by_sum, by_sum.sum(axis=0)
            spread = xp.ascontiguousarray(self.mixing_back @ (by_sum @ v.T))
            self.link.accumulate(spread)  # What a halo row caused belongs to its owner.
            by_state = spread[: self.owned] + by_sum @ u.T
        self.link.allreduce(totals)
        return float(totals[-1]) * self.unit, by_weights, by_state


def _csr(xp: Any, matrix: Any, dtype: str) -> Any:
    matrix = sparse.csr_matrix(matrix, dtype=dtype).sorted_indices()
    if xp is np:
        return matrix
    from cupyx.scipy.sparse import csr_matrix

    return csr_matrix(matrix)


class Adam:
    def __init__(self, values: Array, rate: float) -> None:
        self.values, self.rate, self.steps = values, rate, 0
        self.mean, self.square = 0 * values, 0 * values

    def step(self, gradient: Array) -> None:
        self.steps += 1
        self.mean += 0.1 * (gradient - self.mean)
        self.square += 0.01 * (gradient * gradient - self.square)
        rate = self.rate * (1 - 0.99**self.steps) ** 0.5 / (1 - 0.9**self.steps)
        self.values -= rate * self.mean / (self.square**0.5 + 1e-8)
