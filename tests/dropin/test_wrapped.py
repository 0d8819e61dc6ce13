"""A wrapped communicator behaves as mpi4py's own, which is the oracle here."""

import array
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


class Padded(ctypes.Structure):
    _fields_ = (("flag", ctypes.c_char), ("where", ctypes.c_void_p), ("bits", ctypes.c_int, 3))


def odd_calls(rank, size):
    """Functions that take a communicator and fresh arrays: x of 6 * size numbers, and y of as many zeros."""
    from mpi4py import MPI

    def fortran(a):
        return a.reshape(-1, 3).T

    def frozen(a):
        a.flags.writeable = False
        return a

    def struct_from_bytes(c, x, y):
        c.Bcast([x.tobytes()[:24] if rank == 0 else Padded.from_buffer(y), MPI.BYTE])

    def add(a, b, _):
        np.frombuffer(b)[:] += np.frombuffer(a)

    counts, own_op = [1 + k for k in range(size)], MPI.Op.Create(add, commute=True)
    return [
        lambda c, x, y: c.Alltoall(recvbuf=y, sendbuf=x),
        lambda c, x, y: c.Alltoall(fortran(x), fortran(y)),
        lambda c, x, y: c.Allreduce(fortran(x) if rank else x, y if rank else fortran(y)),
        lambda c, x, y: c.Bcast(buf=fortran(x) if rank else x, root=np.int8(size - 1)),
        lambda c, x, y: c.Reduce(x, y if rank == 1 else None, op=MPI.MAX, root=1),
        lambda c, x, y: c.Reduce(MPI.IN_PLACE if rank == 0 else x, x),
        lambda c, x, y: c.Reduce_scatter_block(x, y[:6], MPI.PROD),
        lambda c, x, y: c.Allgatherv(x[: rank + 1], [y, counts]),
        lambda c, x, y: c.Alltoallv([x, 2, 3, "d"], [y, (2, 4), MPI.DOUBLE]),
        lambda c, x, y: c.Allreduce(frozen(x), memoryview(y)),
        lambda c, x, y: c.Allreduce(array.array("d", x), y, own_op),
        lambda c, x, y: c.Allreduce([x, 2, MPI.TWOINT], [y, 2, MPI.TWOINT], MPI.MINLOC),
        lambda c, x, y: c.Allgather(np.array([b"ab"[rank % 2 :][:1]]), y.view("S1")[:size]),
        lambda c, x, y: c.Allgather(np.float64(rank), y[:size]),
        struct_from_bytes,
        # All of these raise.
        lambda c, x, y: c.Allreduce(x[::2], y[::2]),
        lambda c, x, y: c.Allreduce(x, frozen(y)),
        lambda c, x, y: c.Allreduce(x, bytes(y)),
        lambda c, x, y: c.Allreduce(x, y[1:]),
        lambda c, x, y: c.Allreduce(x, y.view(int)),
        lambda c, x, y: c.Allreduce(x, x),
        lambda c, x, y: c.Allreduce(x, y, MPI.BXOR),
        lambda c, x, y: c.Allreduce(x, y, MPI.OP_NULL),
        lambda c, x, y: c.Allreduce(x, y, None),
        lambda c, x, y: c.Allreduce(x, y, "sum"),
        lambda c, x, y: c.Allreduce(x, y, algorithm="ring"),
        lambda c, x, y: c.Allreduce(x, y, MPI.SUM, 0),
        lambda c, x, y: c.Allreduce(x, sendbuf=x),
        lambda c, x, y: c.Allreduce(x),
        lambda c, x, y: c.Allreduce(1.0, y),
        lambda c, x, y: c.Allreduce(x.tolist(), y),
        lambda c, x, y: c.Allreduce(x.astype(object), y),
        lambda c, x, y: c.Allreduce(x.astype(">f8"), y.view(">f8")),
        lambda c, x, y: c.Alltoall(x[1:], y[1:]),
        lambda c, x, y: c.Alltoall([x, -1, MPI.DOUBLE], y),
        lambda c, x, y: c.Alltoall([x, "no such type"], y),
        lambda c, x, y: c.Alltoallv([x, [1] * (size + 1)], y),
        lambda c, x, y: c.Alltoallw(x, y),
        lambda c, x, y: c.Bcast(x.view("f4,i4")),
        lambda c, x, y: c.Bcast(x.view("M8[s]")),
        lambda c, x, y: c.Bcast(x.view("S4")),
        lambda c, x, y: c.Bcast(x.view("U2")),
        lambda c, x, y: c.Bcast([x, 1, MPI.DATATYPE_NULL]),
        lambda c, x, y: c.Bcast(x, size),
        lambda c, x, y: c.Bcast(x, 2**40),
        lambda c, x, y: c.Bcast(x, None),
        lambda c, x, y: c.Bcast(x, "0"),
        lambda c, x, y: c.Bcast(None),
        lambda c, x, y: c.Barrier(0),
    ]


@on_ranks(2, 3, timeout=20)
def test_results_and_exceptions_are_those_of_mpi4py(comm):
    def outcome(call, which):
        x, y = np.arange(6.0 * comm.size) + 100 * comm.rank, np.zeros(6 * comm.size)
        try:
            returned = call(which, x, y)
        except Exception as error:
            returned = type(error)
        return returned, x.tobytes(), y.tobytes()

    pairs = [(call, outcome(call, comm), outcome(call, acoll.wrap(comm))) for call in odd_calls(comm.rank, comm.size)]
    wrong = [(inspect.getsource(call), theirs[0], ours[0]) for call, theirs, ours in pairs if theirs != ours]
    assert not wrong, wrong


@on_ranks(3, timeout=20)
def test_one_rank_may_gather_less_than_its_block_or_from_within_the_result(comm):
    wrapped = acoll.wrap(comm)
    for gather in (wrapped.Allgather, wrapped.Allgatherv):
        result = np.full(6, -1)
        gather(np.full(1 if comm.rank == 2 else 2, comm.rank), result)
        assert result.tolist() == [0, 0, 1, 1, 2, -1]
        result = np.full(6, comm.rank)
        gather(result[:2], result)
        assert result.tolist() == [0, 0, 1, 1, 2, 2]


@on_ranks(2, timeout=20)
def test_a_call_that_only_one_rank_leaves_to_the_library_is_an_error(comm):
    x = np.zeros(5)
    with pytest.raises(acoll.MismatchError) as raised:
        acoll.wrap(comm).Allreduce(x, x if comm.rank else np.zeros(5))
    assert comm.rank == 0 or "overlap" in str(raised.value.__cause__)


@on_ranks(2, timeout=20)
def test_a_rank_may_correct_its_arguments_and_call_again(comm):
    wrapped = acoll.wrap(comm)
    wrapped.Barrier()
    if comm.rank == 1:
        with pytest.raises(ValueError, match="mismatch in send count"):
            wrapped.Allreduce(np.zeros(2), np.zeros(3))
    assert goes_through_acoll(wrapped)
