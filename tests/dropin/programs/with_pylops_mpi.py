"""Solves a block-diagonal least-squares problem, and applies stacked and differencing operators."""

import numpy as np
import pylops
import pylops_mpi
from mpi4py import MPI


def results():
    comm = MPI.COMM_WORLD
    block = pylops.MatrixMult(np.random.default_rng(comm.rank).normal(size=(120, 40)))
    operator = pylops_mpi.MPIBlockDiag([block])
    truth = pylops_mpi.DistributedArray.to_dist(np.linspace(-1, 1, 40 * comm.size))
    data = operator @ truth
    estimate = pylops_mpi.cgls(operator, data, x0=truth.zeros_like(), niter=10, tol=0)[0]
    return {
        "estimate": estimate.asarray(),
        "norms": [estimate.norm(order) for order in (1, 2, np.inf)],
        "stacked": (pylops_mpi.MPIVStack([block]).H @ data).asarray(),
        "slope": (pylops_mpi.MPIFirstDerivative(40 * comm.size) @ estimate).asarray(),
    }
