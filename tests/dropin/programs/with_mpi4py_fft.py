"""Lets a random field diffuse in Fourier space."""

import numpy as np
from mpi4py import MPI
from mpi4py_fft import PFFT, newDistArray


def results():
    comm = MPI.COMM_WORLD
    fft = PFFT(comm, (48, 35, 64), dtype=float, planner_effort="FFTW_ESTIMATE")
    field = newDistArray(fft, False)
    field[:] = np.random.default_rng(comm.rank).random(field.shape)
    damping = np.exp(-0.01 * np.arange(fft.global_shape(True)[2]) ** 2)[fft.local_slice(True)[2]]
    energies = []
    for _ in range(5):
        field[:] = fft.backward(fft.forward(field) * damping)
        energies.append(comm.allreduce(float(np.sum(np.asarray(field) ** 2))))
    return {"field": np.array(field), "turned": np.array(field.redistribute(0)), "energies": energies}
