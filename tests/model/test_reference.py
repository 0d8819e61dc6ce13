"""The reference results, which judge every other test of a collective, against MPI's own."""

import itertools

import numpy as np
import pytest
from launch import on_ranks
from oracle import ragged

from acollpy import catalog, tuning
from acollpy.model.collectives import BY_NAME, COLLECTIVES, MEMORIES, TABLE
from acollpy.model.reference import Layout


def numbered(rank, start, count):
    return 100 * rank + np.arange(start, start + count)


@pytest.mark.parametrize(
    ("collective", "outputs"),
    [
        ("gatherv", [[], [0, 100, 101, 102], []]),
        ("scatterv", [[100], [], [101, 102]]),
        ("alltoallv", [[0, 100, 101, 102], [103], [1, 2, 200]]),
        ("scan", [[0], [100], [300]]),
        ("exscan", [[], [0], [100]]),
        ("reduce_scatter", [[300], [], [303, 306]]),
    ],
)
def test_results_on_three_ranks(collective, outputs):
    layouts = [Layout(BY_NAME[collective], rank, 3, [[1, 0, 2], [3, 1, 0], [0, 0, 1]], root=1) for rank in range(3)]
    assert [[*itertools.chain(*layout.expected(numbered))] for layout in layouts] == outputs


@pytest.mark.portable
@on_ranks(3)
def test_the_library_takes_the_arguments_and_gives_the_results(comm):
    from mpi4py import MPI

    for row, in_place, turn in itertools.product(TABLE, (False, True), range(3)):
        layout = Layout(row, comm.rank, comm.size, ragged(6, comm.size, turn), turn, in_place)
        arrays = [np.full(length, -1) for length in layout.lengths]
        given, output = layout.views(arrays)
        given[:] = numbered(comm.rank, 0, len(given))
        arguments = layout.arguments(arrays, MPI.IN_PLACE, MPI.INT64_T)
        getattr(comm, row.method)(*arguments, **{"root": turn} if row.rooted else {})
        assert output.tolist() == [*itertools.chain(*layout.expected(numbered))], (row.name, in_place, turn)


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_the_built_in_table_serves_every_call(collective):
    for memory, (ranks, nodes) in itertools.product(MEMORIES, [(2, 1), (200, 1), (200, 4)]):
        rules = tuning.builtin().applicable(collective, ranks, nodes, memory)
        open_ended = [rule.algorithm for rule in rules if (rule.min_bytes, rule.max_bytes) == (0, None)]
        algorithms = [catalog.parse(collective, text, memory).algorithm for text in open_ended]
        usable = [each for each in algorithms if nodes == 1 or not each.one_node]
        assert any(each.ordered or not BY_NAME[collective].reduces for each in usable), (memory, ranks, nodes)
        assert memory != "host" or nodes > 1 or open_ended[0] != "mpi"


def test_the_built_in_table_passes_the_checks_of_any_other():
    assert tuning.loads(tuning.to_json(tuning.builtin()), "built-in") == tuning.builtin()
