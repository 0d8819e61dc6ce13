"""A wrapped communicator behaves as mpi4py's own, which is the oracle here."""

import copy
import ctypes
import inspect
import pickle
import weakref

import numpy as np
import pytest
from dropin.probes import goes_through_acoll
from launch import on_ranks

import acoll

pytestmark = pytest.mark.portable


@on_ranks(3, timeout=20)
def test_it_is_the_same_communicator(comm):
    from mpi4py import MPI

    wrapped = acoll.wrap(comm)
    assert isinstance(wrapped, MPI.Intracomm) and type(wrapped).__name__ == "Intracomm"
    assert type(wrapped).__module__ == "mpi4py.MPI"  # petsc4py goes by that.
    assert wrapped == comm and comm == wrapped and wrapped != MPI.COMM_WORLD
    assert (wrapped.handle, wrapped.py2f(), wrapped.rank) == (comm.handle, comm.py2f(), comm.rank)
    assert wrapped.Compare(comm) == MPI.IDENT
    assert acoll.wrap(wrapped) is wrapped and weakref.ref(wrapped)() is wrapped
    assert {name for name in dir(wrapped) if name[0] != "_"} == {name for name in dir(comm) if name[0] != "_"}
    assert list(inspect.signature(wrapped.Reduce).parameters) == ["sendbuf", "recvbuf", "op", "root"]
    key = MPI.Comm.Create_keyval()
    wrapped.Set_attr(key, "kept")
    assert comm.Get_attr(key) == "kept"
    assert wrapped.allgather(comm.rank) == [0, 1, 2]
    assert goes_through_acoll(wrapped) and not goes_through_acoll(comm)
    for refused, error in (
        (hash, TypeError),
        (pickle.dumps, ValueError),
        (lambda c: setattr(c, "x", 1), AttributeError),
    ):
        for which in (comm, wrapped):
            with pytest.raises(error):
                refused(which)
    with pytest.raises(TypeError, match="must be an mpi4py communicator"):
        acoll.wrap("world")


@on_ranks(3, timeout=20)
def test_compiled_code_reads_its_handle(comm):
    from mpi4py import MPI

    capsule, api = MPI.__pyx_capi__["PyMPIComm_Get"], ctypes.pythonapi
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))(capsule)
    address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", api))
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(address(capsule, name))
    wrapped = acoll.wrap(comm)
    assert ctypes.string_at(get(wrapped), MPI._sizeof(comm)) == ctypes.string_at(get(comm), MPI._sizeof(comm))


@on_ranks(3, timeout=20)
def test_predefined_communicators_can_be_copied_and_not_freed(comm):
    from mpi4py import MPI

    for predefined in (MPI.COMM_WORLD, MPI.COMM_SELF):
        wrapped = acoll.wrap(predefined)
        wrapped.free()
        for twin in (wrapped, copy.copy(wrapped), pickle.loads(pickle.dumps(wrapped))):
            assert twin == predefined and goes_through_acoll(twin)
    null = acoll.wrap(comm).Split(MPI.UNDEFINED)
    assert null == MPI.COMM_NULL and not null and not acoll.wrap(MPI.COMM_NULL)
    with pytest.raises(MPI.Exception):
        null.Barrier()


@on_ranks(3, timeout=20)
def test_every_constructor_carries_acoll_along(comm):
    from mpi4py import MPI

    def started(pair):
        pair[1].Wait()
        return pair[0]

    def merged(parent):
        side = parent.Split(comm.rank > 0)
        between = side.Create_intercomm(0, parent, int(comm.rank == 0))
        theirs = np.zeros(1)
        between.Allreduce(np.ones(1), theirs)
        assert theirs[0] == between.remote_size
        return between.Dup().Merge(high=comm.rank > 0)

    ahead, behind = (comm.rank + 1) % 3, (comm.rank - 1) % 3
    for make in (
        lambda c: c.Dup(),
        lambda c: c.Clone(),
        lambda c: c.Dup_with_info(MPI.Info.Create()),
        lambda c: started(c.Idup()),
        lambda c: c.Split(color=comm.rank % 2, key=0),
        lambda c: c.Split_type(MPI.COMM_TYPE_SHARED),
        lambda c: c.Create(c.group),
        lambda c: c.Create_group(c.group),
        lambda c: c.Create_cart([3, 1], periods=[True, False]),
        lambda c: c.Create_cart([3, 1]).Dup().Sub([True, False]),
        lambda c: c.Create_cart([3, 1]).Sub([False, True]),
        lambda c: c.Create_graph([1, 2, 3], [1, 2, 0]),
        lambda c: c.Create_dist_graph_adjacent([behind], [ahead]),
        lambda c: c.Create_dist_graph([comm.rank], [1], [ahead]),
        merged,
    ):
        plain, made = make(comm), make(acoll.wrap(comm))
        assert isinstance(made, type(plain)) and made.Compare(plain) in (MPI.CONGRUENT, MPI.IDENT)
        assert goes_through_acoll(made) and goes_through_acoll(acoll.wrap(plain))
        made.free()
        plain.Free()
        assert made == MPI.COMM_NULL


@on_ranks(3, timeout=20)
def test_a_programs_own_subclass_keeps_its_methods_and_state(comm):
    from mpi4py import MPI

    class Counting(MPI.Intracomm):
        __slots__ = ("__dict__", "label")

        def Allreduce(self, *arguments):
            self.seen.append(self.label)
            super().Allreduce(*arguments)

    mine = Counting(comm)
    mine.seen, mine.label = [], "mine"
    wrapped = acoll.wrap(mine)
    assert isinstance(wrapped, Counting) and goes_through_acoll(wrapped)
    assert mine.seen == ["mine"]
