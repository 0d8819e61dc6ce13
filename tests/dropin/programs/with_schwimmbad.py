"""Sorts arrays of many lengths in a pool of workers."""

import numpy as np
from mpi4py import MPI
from schwimmbad import MPIPool


def results():
    arrays, found = [np.random.default_rng(k).random(4**k) for k in range(10)], None
    try:
        with MPIPool() as pool:
            found = {"sorted": np.concatenate(pool.map(np.sort, arrays)), "sums": pool.map(np.sum, arrays)}
    except SystemExit:  # That is how a worker leaves the pool.
        pass
    return MPI.COMM_WORLD.bcast(found)
