"""Bare arrays keep acoll's meaning in the calls that go to the MPI library."""

import numpy as np
import pytest
from launch import on_ranks

import acoll
from acollpy.model import elements

LAYOUTS = (np.array, np.asfortranarray, lambda a: np.repeat(a, 2, axis=1)[:, ::2])
VALUES = np.arange(6.0).reshape(2, 3)


def add(source, target, _):
    np.frombuffer(target)[:] += np.frombuffer(source)


@on_ranks(3)
def test_a_users_op_matches_elements_by_index(comm):
    from mpi4py import MPI

    op, laid_out = MPI.Op.Create(add, commute=True), LAYOUTS[comm.rank]
    for reduce in (acoll.allreduce, lambda *arguments: acoll.iallreduce(*arguments).wait()):
        sent, received = laid_out(VALUES), laid_out(VALUES * 0)
        reduce(comm, sent, received, op)
        assert (received == 3 * VALUES).all()
        reduce(comm, sent, sent, op)
        assert (sent == 3 * VALUES).all()
    for root in range(3):
        both = laid_out(VALUES)
        acoll.reduce(comm, both, both, op, root)
        assert (both == VALUES * (3 if comm.rank == root else 1)).all()
    op.Free()


@on_ranks(3)
def test_an_intercommunicator_takes_any_layout_and_dtype(comm):
    from mpi4py import MPI

    side, laid_out = comm.Split(comm.rank > 0), LAYOUTS[comm.rank]
    inter = side.Create_intercomm(0, comm, 0 if comm.rank else 1)
    received = laid_out(VALUES * 0)
    acoll.allreduce(inter, laid_out(VALUES), received)
    assert (received == inter.remote_size * VALUES).all()
    for dtype in ("f8", "f2", "M8[s]", "i4,f8", "U3"):
        expected = VALUES.astype(int).astype(dtype)
        array = laid_out(np.zeros_like(expected) if comm.rank else expected)
        array.flags.writeable = comm.rank > 0
        acoll.bcast(inter, array, 0 if comm.rank else MPI.ROOT)
        assert (array == expected).all()
        gathered = np.zeros((inter.remote_size, 2, 6), dtype)[..., ::2]
        acoll.iallgather(inter, array, gathered).wait()
        assert (gathered == expected).all()
    with pytest.raises(ValueError, match="sbuf is Fortran-ordered"):
        acoll.alltoall(inter, np.asfortranarray(VALUES), VALUES.copy())
    with pytest.raises(ValueError, match="rbuf is read-only"):
        acoll.allreduce(inter, VALUES, np.broadcast_to(0.0, (2, 3)))
    with pytest.raises(TypeError, match="sbuf has dtype object"):
        acoll.allgather(inter, VALUES.astype(object), VALUES.copy())
    inter.Free()
    side.Free()


def test_torch_dtypes_name_their_elements():
    torch = pytest.importorskip("torch")
    for name in ("bool", "int64", "float16", "bfloat16", "complex64"):
        assert elements.ELEMENTS[elements.element_of(getattr(torch, name))] == name
    assert elements.element_of(torch.float8_e5m2) == elements.OTHER_ELEMENT
