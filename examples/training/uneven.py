"""Fit a line when rank r has 10 + r batches: mpiexec -n 2 python uneven.py"""

import numpy as np
from mpi4py import MPI

import acoll

comm = MPI.COMM_WORLD
batches = np.random.default_rng(comm.rank).normal(size=(10 + comm.rank, 32, 3))
truth, weights = np.array([1.0, -2.0, 3.0]), np.zeros(3)

for _epoch in range(5):
    with acoll.join(comm, sync=[weights]) as joined:
        for x in batches:
            gradient = x.T @ (x @ weights - x @ truth) / len(x)
            acoll.allreduce(comm, MPI.IN_PLACE, gradient, op=acoll.AVG)
            weights -= 0.2 * gradient

if comm.rank == 0:
    print(f"weights {weights.round(3)}, from the last rank {joined.last_rank}")
