"""Nonblocking calls and acoll.join with GPU buffers: on the stand-in driver, and with the mark `gpu` on a device."""

import pytest
from cuda_kit import stand_in  # noqa: F401
from launch import python

SOURCE = """
    import cuda_kit, numpy as np, acoll
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    cupy = cuda_kit.cupy_on(comm.rank)
    for algorithm in (None, None, "mpi"):  # The first call sets the communicator up.
        with cupy.cuda.Stream(non_blocking=True):
            values, x = cupy.asarray(np.full(5000, comm.rank + 1, "f4")), cupy.asarray(np.zeros(5000, "f4"))
            cuda_kit.keep_busy()
            cuda_kit.copy(x.data.ptr, values.data.ptr, x.nbytes)
            acoll.iallreduce(comm, None, x, acoll.AVG, algorithm=algorithm).wait(60)
            assert (x.get() == 1.5).all()
            acoll.ibcast(comm, values, 1).wait(60)
            assert (values.get() == 2).all()
        acoll.barrier(comm)
    weights = cupy.asarray(np.zeros(3, "f2"))
    with acoll.join(comm, sync=[weights]):
        for step in range(1 + comm.rank):
            acoll.allreduce(comm, cupy.asarray(np.full(3, 4 * comm.rank, "f2")), weights, acoll.AVG)
            assert (weights.get() == (2, 4)[step]).all()
    assert (weights.get() == 4).all()
"""
at_each_level = pytest.mark.parametrize("level", ["multiple", "serialized"])


@at_each_level
@pytest.mark.usefixtures("stand_in")
def test_on_the_stand_in(level):
    python(2, SOURCE, env={"MPI4PY_RC_THREAD_LEVEL": level}, timeout=180)


@at_each_level
@pytest.mark.gpu
def test_on_a_gpu(level):
    python(2, SOURCE, env={"MPI4PY_RC_THREAD_LEVEL": level}, timeout=180)
