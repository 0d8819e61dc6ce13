"""Average each layer's gradient while the next one is computed: mpiexec -n 2 python overlap.py"""

import numpy as np
from mpi4py import MPI

import acoll

comm = MPI.COMM_WORLD
gradients, requests = [], []
for _layer in range(8):
    activations = np.ones((512, 512), np.float32)
    gradient = activations.T @ activations * (comm.rank + 1) / 512  # Stands for a layer's backward pass.
    gradients.append(gradient)
    requests.append(acoll.iallreduce(comm, MPI.IN_PLACE, gradient, op=acoll.AVG))

for request in requests:
    request.wait(timeout=60)
if comm.rank == 0:
    print(f"mean gradient {np.mean(gradients):g}")
