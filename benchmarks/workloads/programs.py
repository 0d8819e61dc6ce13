"""Steps of programs. The last six need schwimmbad, pylops-mpi, mpi4py-fft and Heat: see `make bench-programs`."""

import contextlib
import functools
import sys
from typing import Any
from unittest import mock

import numpy as np
from mpi4py import MPI

from workloads import Step

comm = MPI.COMM_WORLD


def _own(*shape: int) -> Any:
    return np.random.default_rng(comm.rank).random(shape)


def lanczos() -> Step:
    spectrum, start = _own(2000), _own(2000)

    def step() -> float:
        before, current, beta = np.zeros(2000), start / np.sqrt(comm.allreduce(start @ start)), 0.0
        for _ in range(15):
            ahead = spectrum * current - beta * before
            ahead -= comm.allreduce(ahead @ current) * current
            beta = np.sqrt(comm.allreduce(ahead @ ahead))
            before, current = current, ahead / beta
        return beta

    return step


def k_means() -> Step:
    points, centres = _own(1000, 16), np.random.default_rng(99).random((8, 16))

    def step() -> Any:
        nearest = np.eye(8)[(points @ centres.T - (centres**2).sum(1) / 2).argmax(1)]
        return comm.allreduce(nearest.T @ points) / comm.allreduce(nearest.sum(0))[:, None].clip(1)

    return step


def logistic_regression() -> Step:
    features, labels, weights = _own(8, 50_000) - 0.5, _own(8).round(), np.zeros(50_000)

    def step() -> Any:
        error = 1 / (1 + np.exp(-features @ weights)) - labels
        weights[:] -= 1e-4 * comm.allreduce(error @ features)
        return comm.allreduce(error @ error)

    return step


def parameter_sweep() -> Step:
    cases = list(np.random.default_rng(0).random((comm.size, 200, 100)))

    def step() -> Any:
        options = comm.bcast({"power": 2, "label": "sweep"} if comm.rank == 0 else None)
        results = comm.gather(comm.scatter(cases if comm.rank == 0 else None) ** options["power"])
        return results[-1] if results else 0

    return step


def sample_sort() -> Step:
    keys = _own(20_000)

    def step() -> Any:
        ordered, samples = np.sort(keys), np.empty(16 * comm.size)
        comm.Allgather(ordered[625::1250].copy(), samples)
        sent = np.diff(ordered.searchsorted(np.sort(samples)[16::16]), prepend=0, append=len(keys))
        received = np.empty_like(sent)
        comm.Alltoall(sent, received)
        mine = np.empty(received.sum())
        comm.Alltoallv([ordered, sent], [mine, received])
        return np.sort(mine)

    return step


def stencil() -> Step:
    field, ahead, behind = _own(66, 256), (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size

    def step() -> Any:
        comm.Sendrecv(field[-2], ahead, recvbuf=field[0], source=behind)
        comm.Sendrecv(field[1], behind, recvbuf=field[-1], source=ahead)
        field[1:-1] = (field[:-2] + field[2:]) / 2
        return field[1]

    return step


def matrix_product() -> Step:
    left, right, whole = _own(256, 256 * comm.size), _own(256, 512), np.empty((256 * comm.size, 512))

    def step() -> Any:
        comm.Allgather(right, whole)
        return left @ whole

    return step


def schwimmbad_map() -> Step:
    from schwimmbad import MPIPool

    # A worker serves within the constructor, and exits once the pool is closed. Here it lives on, for the next step.
    pool, points = MPIPool.__new__(MPIPool), list(_own(50, 6))
    with mock.patch("atexit.register"), contextlib.suppress(SystemExit):
        pool.__init__()
        pool.close()

    def step() -> Any:
        results = pool.map(np.negative, points)
        pool.close()
        return results[-1] if results else 0

    return step


def pylops_cgls() -> Step:
    import pylops
    import pylops_mpi

    operator = pylops_mpi.MPIBlockDiag([pylops.MatrixMult(_own(150, 120))])
    truth, guess = pylops_mpi.DistributedArray(120 * comm.size), pylops_mpi.DistributedArray(120 * comm.size)
    truth[:], guess[:] = 2, 0
    data = operator @ truth
    return lambda: pylops_mpi.cgls(operator, data, x0=guess.copy(), niter=8, tol=0)[0].local_array


def fft(edge: int) -> Step:
    import mpi4py_fft

    transform = mpi4py_fft.PFFT(comm, (edge,) * 3, dtype=float, planner_effort="FFTW_ESTIMATE")
    field = mpi4py_fft.newDistArray(transform, False)
    field[:] = _own(*field.shape)
    return lambda: np.asarray(transform.backward(transform.forward(field)))


def _heat() -> Any:
    # Only Heat's data sets need torchvision, which has no build for every torch.
    stand_in = mock.MagicMock(**{"MNIST": object, "datasets.MNIST": object})
    for name in ("torchvision", "torchvision.datasets", "torchvision.transforms"):
        sys.modules.setdefault(name, stand_in)
    import heat

    return heat


def heat_resplit() -> Step:
    matrix = _heat().array(np.random.default_rng(0).random((600, 400), "f4"), split=0)
    return lambda: matrix.resplit(1).larray.numpy()


def heat_standardise() -> Step:
    matrix = _heat().array(np.random.default_rng(0).random((2000, 20), "f4"), split=0)
    return lambda: ((matrix - matrix.mean(axis=0)) / matrix.std(axis=0)).larray.numpy()


WORKLOADS = {
    "Lanczos: dot products by `allreduce`": lanczos,
    "k-means: short arrays by `allreduce`": k_means,
    "logistic regression: a gradient of 400 kB by `allreduce`": logistic_regression,
    "parameter sweep: `bcast`, `scatter`, `gather`": parameter_sweep,
    "sample sort: `Allgather`, `Alltoall`, `Alltoallv`": sample_sort,
    "stencil: only `Sendrecv`": stencil,
    "matrix product: mostly computing": matrix_product,
    "schwimmbad: `map` over short arrays": schwimmbad_map,
    "pylops-mpi: CGLS": pylops_cgls,
    "mpi4py-fft: 32³ and back": functools.partial(fft, 32),
    "mpi4py-fft: 128³ and back": functools.partial(fft, 128),
    "Heat: `resplit`": heat_resplit,
    "Heat: mean and deviation": heat_standardise,
}
