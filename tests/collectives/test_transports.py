"""How bytes travel on a node, and what that costs in memory."""

import itertools

import numpy as np
import pytest
from faults.usage import segment_bytes
from launch import duplicate, on_ranks
from oracle import check, ran

import acoll
from acollpy.model.collectives import TABLE

# In the others each sender picks the way by itself, or there is nothing to send.
DIRECT = [row.name for row in TABLE if row.sized and not row.prefix and "direct" in acoll.algorithms(row.name)]


@pytest.mark.portable
@on_ranks(2, 3)
def test_direct_takes_the_best_mechanism_that_is_allowed(comm):
    from acollpy.runtime.context import context_of

    # A container may deny CMA.
    kernel = "cma" if "cma" in context_of(comm).single_copy else "segment"
    outcomes = {"mapped,cma": (kernel, "mapped"), "cma": (kernel, kernel), "mapped": ("segment", "mapped")}
    for allowed, (private, shared) in (outcomes | {"none": ("segment", "segment")}).items():
        with duplicate(comm, ACOLL_SINGLE_COPY=allowed) as limited:
            for collective, in_place in itertools.product(DIRECT, (False, True)):
                options = {"algorithm": "direct", "in_place": in_place}
                assert check(limited, collective, 40_001, **options)[1] == private
                assert check(limited, collective, 40_001, shared=True, **options)[1] == shared
                check(limited, collective, 40_001, shared=comm.rank == 1, **options)


@on_ranks(2, 3)
def test_direct_without_cma_maps_what_it_can_and_otherwise_takes_the_segment(comm):
    for collective, in_place in itertools.product(DIRECT, (False, True)):
        options = {"algorithm": "direct:cma=no", "in_place": in_place}
        assert check(comm, collective, 40_001, **options)[1] == "segment"
        assert check(comm, collective, 40_001, shared=True, **options)[1] == "mapped"
        assert check(comm, collective, 40_001, shared=comm.rank == 1, **options)[1] == "segment"


@on_ranks(2, 3)
def test_trays_serve_any_sequence_of_sizes(comm):
    random = np.random.default_rng(7)
    for collective, dtype in itertools.product([row.name for row in TABLE if row.regular] * 8, ("u1", "G")):
        count = int(random.integers(1, 80_000)) // np.dtype(dtype).itemsize
        check(comm, collective, count, dtype, algorithm="shm", in_place=count % 2 == 0)


@on_ranks(3)
def test_some_ranks_may_be_in_place_and_others_not(comm):
    for collective, algorithm in itertools.product(DIRECT, ("shm", "direct")):
        check(comm, collective, 40_001, algorithm=algorithm, in_place=comm.rank == 1)


@on_ranks(2)
def test_views_of_shared_arrays_are_mapped_wherever_they_lie(comm):
    arrays = [acoll.zeros((3, 2, 1 << power), "u1") for power in (15, 27, 16)]  # The second is past the first window.
    for turn, array in enumerate(arrays * 2):
        send, receive = array[2, :, :].ravel()[-60_000:], np.empty(60_000, "u1")
        send[:] = turn + comm.rank
        assert ran(lambda: acoll.alltoall(comm, send, receive, algorithm="direct"))[2] == "mapped"  # noqa: B023
        assert np.array_equal(receive, np.repeat([turn, turn + 1], 30_000))


@on_ranks(5)
def test_a_communicator_takes_under_half_a_mebibyte_a_rank(comm):
    before, live = segment_bytes(), [comm.Dup() for _ in range(6)]
    for new in live:
        for collective in DIRECT:
            check(new, collective, 50_001, algorithm="shm")
    assert 0 < segment_bytes() - before <= len(live) * (512 << 10)
    for new in live:
        new.Free()


@pytest.mark.slow
@on_ranks(17)
def test_a_scan_whose_slices_outgrow_a_slot_needs_no_bulk_buffers(comm):
    for collective in ("scan", "exscan"):
        check(comm, collective, 260, "f8")
