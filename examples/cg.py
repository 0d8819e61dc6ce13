"""Conjugate gradients in plain mpi4py, with no word of acoll. Run it under `python`, and then under `acoll run`."""

import time

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

comm = MPI.COMM_WORLD
ROWS, SOLVES = 1000, 200


def solve(diagonal: NDArray[np.float64], b: NDArray[np.float64]) -> NDArray[np.float64]:
    """This rank's rows of x, where (D + 1 1ᵀ / n) x = b."""
    x, residual, direction = np.zeros_like(b), b.copy(), b.copy()
    squared = comm.allreduce(residual @ residual)
    while squared > 1e-16:
        image = diagonal * direction + comm.allreduce(direction.sum()) / (ROWS * comm.size)
        step = squared / comm.allreduce(direction @ image)
        x += step * direction
        residual -= step * image
        squared, before = comm.allreduce(residual @ residual), squared
        direction = residual + squared / before * direction
    return x


diagonal = np.linspace(1, 20, ROWS) + comm.rank
comm.barrier()
started = time.perf_counter()
total = comm.reduce(sum(solve(diagonal, np.full(ROWS, k + 1.0)).sum() for k in range(SOLVES)))
if comm.rank == 0:
    print(f"{SOLVES} solves on {comm.size} ranks: checksum {total:.6e}, {time.perf_counter() - started:.2f} s")
