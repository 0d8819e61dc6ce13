"""Every algorithm of every collective gives NumPy's answer."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from launch import duplicate, on_ranks, sample
from oracle import check, ragged

import acoll
from acollpy.model import elements
from acollpy.model.collectives import BY_NAME, REDUCTIONS, ROOTED, TABLE
from acollpy.model.reference import Layout
from acollpy.runtime.engine import lib
from acollpy.schedule import SCHEDULED

WITH_DATA = [row.name for row in TABLE if row.moves_data]
# In bytes: on both sides of the flag's line, a slot, the table's bounds, a channel and an outbox.
EDGES = (0, 4, 32, 36, 2112, 2116, 16384, 16388, 65540, 131072, 131076)
INTEGERS = [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = ["f2", ml_dtypes.bfloat16, "f4", "f8", "g"]
COMPLEX = ["F", "D", "G"]
PAIRINGS = [
    *itertools.product(INTEGERS + FLOATS + COMPLEX, ["SUM", "PROD"]),
    *itertools.product(INTEGERS + FLOATS, ["MIN", "MAX"]),
    *itertools.product([*INTEGERS, "?"], ["LAND", "LOR", "LXOR", "BAND", "BOR", "BXOR"]),
    *itertools.product(FLOATS + COMPLEX, ["AVG"]),
]


def choices(comm, collective):
    return [None, *acoll.algorithms(collective, comm)]


def sweep(comm, sizes, collectives=WITH_DATA):
    """Every algorithm gets some of the sizes, and fewer on more ranks, where calls take longer."""
    turns = itertools.count()
    for collective in collectives:
        for algorithm in choices(comm, collective):
            cases = itertools.product(sizes, [False, True])
            for size, in_place in sample(cases, 1 + comm.size, f"{collective} {algorithm} {comm.size}"):
                turn = next(turns)
                shared = (turn // 2 + comm.rank * (turn % 3)) % 2 == 0  # All ranks, some or none.
                count = size // 4 if BY_NAME[collective].regular else ragged(size // 4, comm.size, turn)
                check(comm, collective, count, "f4", "SUM", algorithm, in_place, shared, root=turn % comm.size)


@pytest.mark.portable
@on_ranks(1, 2, 3)
def test_every_algorithm_at_every_edge(comm):
    sweep(comm, EDGES)


@on_ranks(5, 8)
def test_every_algorithm_on_more_ranks(comm):
    sweep(comm, (0, 4, 36, 2116, 16388, 131076))


@on_ranks(5)
def test_every_root(comm):
    for collective, root, count in sample(itertools.product(ROOTED, range(comm.size), (3, 9001)), 2, comm.size):
        counts = count if BY_NAME[collective].regular else ragged(count, comm.size, root)
        for turn, algorithm in enumerate(choices(comm, collective)):
            check(comm, collective, counts, "i2", "BXOR", algorithm, (turn + root) % 2 == 0, root=root)


@pytest.mark.slow
@on_ranks(17)
def test_every_algorithm_on_many_ranks(comm):
    sweep(comm, (0, 12, 8196))
    sweep(comm, [200_004], ["alltoall"])


@on_ranks(2)
def test_every_algorithm_on_megabytes(comm):
    sweep(comm, [(3 << 20) + 20])


@on_ranks(2)
def test_sizes_that_go_around_the_cache(comm):
    for collective, algorithm, in_place in itertools.product(SCHEDULED, ["shm", "direct"], [False, True]):
        if algorithm not in choices(comm, collective):
            continue
        for shared in (False, True) if algorithm == "direct" else [False]:
            check(comm, collective, (13 << 18) + 5, algorithm=algorithm, in_place=in_place, shared=shared)


@on_ranks(3, 8)
def test_uneven_nodes(comm):
    for per_node in (1, 2) if comm.size < 8 else [3]:
        with duplicate(comm, ACOLL_RANKS_PER_NODE=per_node) as spread:
            assert "shm" not in acoll.algorithms("alltoall", spread)
            sweep(spread, (0, 4, 2116, 150_004))


@pytest.mark.portable
@on_ranks(3, env={"MPIR_CVAR_NUM_CLIQUES": 2})
def test_interleaved_nodes(comm):
    from mpi4py import MPI

    from acollpy.runtime.context import context_of

    assert context_of(comm).topology.node_of == ((0, 1, 0) if MPI.get_vendor()[0] == "MPICH" else (0, 0, 0))
    sweep(comm, (4, 70_004))


@on_ranks(2, 3, 5, 8)
def test_parallel_split_with_any_factor_and_base(comm):
    for factor, base in sample(itertools.product((2, 3, 4, 7, 32), ("linear", "pairwise", "bruck")), 2, comm.size):
        for count, in_place in ((1, False), (300, True)):
            name = f"parallel_split:factor={factor},base={base}"
            check(comm, "alltoall", count, algorithm=name, in_place=in_place)


def all_pairings(comm, counts, collectives):
    cases = itertools.product(collectives, enumerate(PAIRINGS))
    for collective, (turn, (dtype, op)) in sample(cases, 3 * comm.size, comm.size):
        risky = lib.rules_library_differs(elements.element_of(dtype), elements.OPERATIONS.index(op))
        # The collectives share their kernels, so only one takes every count.
        taken = counts if collective == "allreduce" else [counts[turn // 2 % len(counts)]]
        for algorithm, count in itertools.product(choices(comm, collective), taken):
            if not (risky and algorithm == "mpi"):
                used, _ = check(comm, collective, count, dtype, op, algorithm, turn % 2 == 0, root=turn % comm.size)
                assert not (risky and used == "mpi") or comm.size == 1


@on_ranks(1, 2, 3)
def test_every_pairing_of_type_and_op(comm):
    all_pairings(comm, (67, 4099), REDUCTIONS)


@on_ranks(5, 8)
def test_every_pairing_on_more_ranks(comm):
    all_pairings(comm, [67], ["allreduce"])


@pytest.mark.portable
@on_ranks(3)
def test_every_pairing_across_nodes(comm):
    with duplicate(comm, ACOLL_RANKS_PER_NODE=2) as spread:
        for collective, (dtype, op) in sample(itertools.product(REDUCTIONS, PAIRINGS), 4, 0):
            check(spread, collective, 67, dtype, op)


@on_ranks(3)
def test_every_set_of_instructions(comm):
    from acollpy.runtime.engine import ffi, lib

    best = ffi.string(lib.reduce_instructions())
    offered = [name for name in (b"portable", b"neon", b"avx2", b"avx512") if lib.reduce_use(name)]
    assert offered[0] == b"portable" and offered[-1] == best
    for name, (dtype, op) in itertools.product(offered, PAIRINGS):
        lib.reduce_use(name)
        check(comm, "allreduce", 1031, dtype, op, "shm")


@on_ranks(3)
def test_half_types_round_once(comm):
    for collective, (dtype, big) in itertools.product(REDUCTIONS, (("f2", 2048), (ml_dtypes.bfloat16, 256))):
        for algorithm in [name for name in choices(comm, collective) if name != "mpi"]:
            sums_match(comm, collective, np.repeat(np.array([[big], [1], [1]], dtype), 300, 1), algorithm)


@on_ranks(5)
def test_reproducible_sums_are_in_rank_order_however_the_ranks_are_placed(comm):
    terms = np.random.default_rng(0).standard_normal((comm.size, 40_000 * comm.size)).astype("f4")
    for per_node in (1, 2, 5):
        with duplicate(comm, ACOLL_RANKS_PER_NODE=per_node, ACOLL_REPRODUCIBLE=1) as new:
            for collective, count in itertools.product(REDUCTIONS, (20, 40_000)):
                sums_match(new, collective, terms[:, : count * comm.size])


def sums_match(comm, collective, terms, algorithm=None):
    """For inputs whose sum shows how it was made."""
    row = BY_NAME[collective]
    layout = Layout(row, comm.rank, comm.size, terms.shape[1] // row.blocks_in_size(comm.size))
    arrays = [terms[comm.rank].copy(), np.zeros(layout.lengths[1], terms.dtype)]
    getattr(acoll, collective)(comm, *layout.arguments(arrays, None, None), algorithm=algorithm)
    for wanted in layout.expected(lambda source, start, count: terms[source, start : start + count]):
        assert np.array_equal(arrays[1], wanted), (collective, algorithm)
