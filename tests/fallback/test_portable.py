"""The functions for platforms without the extension have the signatures and the results of those with it."""

import inspect

import numpy as np
import pytest
from launch import on_ranks

import acoll
from acollpy.fallback import portable
from acollpy.model.collectives import COLLECTIVES, TABLE, Shape
from acollpy.model.reference import Layout


@pytest.mark.parametrize("name", COLLECTIVES)
def test_signatures_are_those_of_the_extension(name):
    assert inspect.signature(getattr(portable, name)) == inspect.signature(getattr(acoll, name))


def data(rank, start, count):
    return np.arange(start, start + count) + 100.0 * rank


@pytest.mark.portable
@on_ranks(3)
def test_every_collective_gives_numpys_result(comm):
    from mpi4py import MPI

    counts = [[2, 1, 0], [1, 4, 3], [0, 3, 2]]
    for row in TABLE:
        for in_place, op in [(False, "SUM"), (True, "SUM"), (False, "AVG"), (True, "AVG")]:
            layout = Layout(row, comm.rank, comm.size, counts, 1, in_place)
            step = 1 if {row.input, row.output} & {Shape.COUNTS, Shape.TYPES} else 2
            arrays = [np.zeros(step * length)[::step] for length in layout.lengths]
            given, output = layout.views(arrays)
            given[:] = data(comm.rank, 0, len(given))
            rest = {"op": acoll.AVG if op == "AVG" else None, "root": 1}
            rest = {name: value for name, value in rest.items() if name in row.parameters}
            getattr(portable, row.name)(comm, *layout.arguments(arrays, MPI.IN_PLACE, MPI.DOUBLE), **rest)
            assert output.tolist() == [value for block in layout.expected(data, op) for value in block], row.name


@on_ranks(3)
def test_the_first_rank_of_an_exscan_needs_no_rbuf(comm):
    from mpi4py import MPI

    for sbuf in (np.ones(2), [np.ones(2).tobytes(), MPI.DOUBLE], memoryview(np.ones(2))):
        result = np.zeros(2)
        portable.exscan(comm, sbuf, result if comm.rank else None)
        assert (result == comm.rank).all()
