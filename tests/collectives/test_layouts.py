"""Counts, displacements and datatypes mean what they mean to the MPI library, whose Pack and Unpack are the oracle.

Hypothesis runs on every rank with one seed, and draws the arguments of all ranks.
"""

import contextlib

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from launch import THOROUGH, duplicate, on_ranks

import acoll

# Shrinking on one rank would leave the others behind.
examples = settings(
    max_examples=60 if THOROUGH else 20,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
SHAPES = ("plain", "contiguous", "vector", "backwards", "subarray", "fortran", "indexed", "struct", "resized", "nested")
# Blocks are multiples of 12 ints: in a note, lent or piped, and with runs that the kernel copies.
UNITS = st.sampled_from([0, 1, 1, 2, 3, 50, 700, 1100, 4000])
layouts = st.tuples(st.sampled_from(SHAPES), st.integers(0, 3))
# Only a displacement gives a negative stride room in the array.
forwards = st.sampled_from([shape for shape in SHAPES if shape != "backwards"])
forward_layouts = st.tuples(forwards, st.integers(0, 3))


def typed(shape, units, types):
    """A count and a datatype for 12 * units ints. The datatype is entered in `types` to be freed."""
    from mpi4py import MPI

    def keep(datatype):
        types.callback(datatype.Free)
        return datatype.Commit()

    item = MPI.INT32_T
    if shape == "plain" or units == 0:
        return 12 * units, item
    count, datatype = {
        "contiguous": lambda: (units, item.Create_contiguous(12)),
        "vector": lambda: (2, item.Create_vector(6, units, units + 3)),
        "backwards": lambda: (1, item.Create_hvector(3, 4 * units, -16 * units - 4)),
        "subarray": lambda: (1, item.Create_subarray([3, 4, 2 * units + 1], [2, 3, 2 * units], [1, 0, 1])),
        "fortran": lambda: (2, item.Create_subarray([3, units + 1, 3], [2, units, 3], [1, 1, 0], MPI.ORDER_F)),
        "indexed": lambda: (units, item.Create_indexed([5, 3, 4], [9, 0, 4])),
        "struct": lambda: (units, MPI.Datatype.Create_struct([8, 4], [20, 0], [item, item])),
        "resized": lambda: (12 * units, item.Create_resized(0, 8)),
        "nested": lambda: (units, keep(keep(item.Create_vector(2, 1, 2)).Dup()).Create_vector(3, 2, 3)),
    }[shape]()
    return count, keep(datatype)


class Side:
    """One rank's buffer, with a block of each given size and layout, in a given order and with gaps."""

    def __init__(self, seed, units, shapes, types, shared=False):
        self.counts, self.types = zip(
            *(typed(s, u, types) for u, (s, _) in zip(units, shapes, strict=True)), strict=True
        )
        self.offsets, end = [0] * len(units), 0
        for k in np.random.default_rng(seed).permutation(len(units)):
            low, span = self.types[k].Get_true_extent()
            self.offsets[k] = end + 4 * shapes[k][1] + max(0, -low)
            end = self.offsets[k] + max(0, low + span + (self.counts[k] - 1) * self.types[k].extent)
        self.array = (acoll.empty if shared else np.empty)(end // 4 + 2, "i4")
        self.array[:] = np.arange(len(self.array)) + 1_000_003 * seed

    def _from(self, k):
        return self.array[self.offsets[k] // 4 :]

    def block(self, k):
        from mpi4py import MPI

        flat = np.empty(self.counts[k] * self.types[k].size // 4, "i4")
        MPI.COMM_SELF.Sendrecv([self._from(k), self.counts[k], self.types[k]], 0, 0, flat, 0)
        return flat

    def put(self, k, flat):
        from mpi4py import MPI

        MPI.COMM_SELF.Sendrecv(flat, 0, 0, [self._from(k), self.counts[k], self.types[k]], 0)

    def one(self):
        return [self._from(0), self.counts[0], self.types[0]]

    def v(self, as_arrays):
        numbers = (list(self.counts), [offset // 4 for offset in self.offsets])
        return [self.array, *map(np.array, numbers), self.types[0]] if as_arrays else [self.array, numbers]

    def w(self, _as_arrays):
        return [self.array, (self.counts, self.offsets), self.types]


def square(n, element):
    return st.lists(st.lists(element, min_size=n, max_size=n), min_size=n, max_size=n)


def algorithms_of(comm, collective):
    return st.sampled_from([None, *acoll.algorithms(collective, comm)])


def exchanges(comm, collective):
    n, me = comm.size, comm.rank
    shapes = square(n, layouts if collective == "alltoallw" else st.tuples(st.just("plain"), st.integers(0, 3)))
    form = getattr(Side, collective[-1])

    @examples
    @given(square(n, UNITS), shapes, shapes, algorithms_of(comm, collective), st.integers(0, 255), st.booleans())
    def run(units, out, into, algorithm, bits, in_place):
        from mpi4py import MPI

        units = np.maximum(units, np.transpose(units)) if in_place else np.array(units)
        shared = bool(bits >> me & 1)
        with contextlib.ExitStack() as types:
            sends = [Side(r, units[r].tolist(), out[r], types, shared) for r in range(n)]
            receive, wanted = (
                Side(me, units[me].tolist(), out[me], types, shared)
                if in_place
                else Side(99, units[:, me].tolist(), into[me], types, shared)
                for _ in range(2)
            )
            for source in range(n):
                wanted.put(source, sends[source].block(me))
            sbuf = MPI.IN_PLACE if in_place else form(sends[me], bits & 64)
            getattr(acoll, collective)(comm, sbuf, form(receive, bits & 128), algorithm=algorithm)
            assert np.array_equal(receive.array, wanted.array)

    run()


@pytest.mark.portable
@on_ranks(1, 2, 3)
def test_alltoallv(comm):
    exchanges(comm, "alltoallv")


@pytest.mark.portable
@on_ranks(1, 2, 3)
def test_alltoallw(comm):
    exchanges(comm, "alltoallw")


@on_ranks(5)
def test_pairs_without_one_copy_and_across_nodes(comm):
    for variables in ({"ACOLL_SINGLE_COPY": "none"}, {"ACOLL_RANKS_PER_NODE": 2}):
        with duplicate(comm, **variables) as other:
            exchanges(other, "alltoallw")
            gathers(other)


def gathers(comm):
    n, me = comm.size, comm.rank
    each = [st.lists(element, min_size=n, max_size=n) for element in (UNITS, forward_layouts)]

    @examples
    @given(*each, algorithms_of(comm, "allgatherv"), st.integers(0, 255), st.booleans())
    def run(units, out, algorithm, bits, in_place):
        from mpi4py import MPI

        with contextlib.ExitStack() as types:
            sends = [Side(r, [units[r]], [out[r]], types, bits >> r & 1) for r in range(n)]
            receive, wanted = (
                Side(50 + me, units, [("plain", gap) for _, gap in out], types, bits & 64) for _ in range(2)
            )
            for source in range(n):
                wanted.put(source, sends[source].block(0))
            if in_place:
                receive.put(me, sends[me].block(0))
            sbuf = MPI.IN_PLACE if in_place else sends[me].one()
            acoll.allgatherv(comm, sbuf, receive.v(bits & 128), algorithm=algorithm)
            assert np.array_equal(receive.array, wanted.array)

    run()


@pytest.mark.portable
@on_ranks(1, 2, 3)
def test_allgatherv(comm):
    gathers(comm)


@pytest.mark.portable
@on_ranks(2, 3)
def test_each_rank_of_a_bcast_has_its_own_datatype(comm):
    @examples
    @given(
        UNITS,
        st.lists(forward_layouts, min_size=3, max_size=3),
        algorithms_of(comm, "bcast"),
        st.integers(0, comm.size - 1),
    )
    def run(units, shapes, algorithm, root):
        with contextlib.ExitStack() as types:
            mine, wanted, source = (Side(r, [units], [shapes[r]], types) for r in (comm.rank, comm.rank, root))
            wanted.put(0, source.block(0))
            acoll.bcast(comm, mine.one(), root, algorithm=algorithm)
            assert np.array_equal(mine.array, wanted.array)

    run()


@on_ranks(2, 3)
def test_equal_blocks_with_datatypes_match_the_library(comm):
    names = st.sampled_from(["alltoall", "allgather"])

    @examples
    @given(names, st.sampled_from([1, 2, 50, 700]), st.lists(forwards, min_size=4, max_size=4), st.booleans())
    def run(collective, units, shapes, in_place):
        from mpi4py import MPI

        def spec(shape, seed):
            count, datatype = typed(shape, units, types)
            return [np.arange(comm.size * count * datatype.extent // 4 + 9, dtype="i4") + seed, count, datatype]

        with contextlib.ExitStack() as types:
            sbuf = MPI.IN_PLACE if in_place else spec(shapes[comm.rank], 1_000_003 * comm.rank)
            ours, theirs = (spec(shapes[comm.rank + 1], -77 * comm.rank) for _ in range(2))
            getattr(acoll, collective)(comm, sbuf, ours)
            getattr(comm, collective.capitalize())(sbuf, theirs)
            assert np.array_equal(ours[0], theirs[0])

    run()


@on_ranks(3)
def test_short_forms_of_counts_match_the_library(comm):
    from mpi4py import MPI

    send = np.arange(9.0) + 10 * comm.rank
    for form in (lambda a: a, lambda a: [a, 2], lambda a: [a, (2, 3), MPI.DOUBLE], lambda a: [a, [2] * 3, None, "d"]):
        ours, theirs = np.zeros(9), np.zeros(9)
        acoll.alltoallv(comm, form(send), form(ours))
        comm.Alltoallv(form(send), form(theirs))
        assert np.array_equal(ours, theirs)
    ours, theirs = np.zeros(8), np.zeros(8)
    acoll.allgatherv(comm, send[: 3 - comm.rank // 2], ours)
    comm.Allgatherv(send[: 3 - comm.rank // 2], theirs)
    assert np.array_equal(ours, theirs)
