"""Every built-in schedule is right on every topology, and costs what it claims."""

import zlib

import pytest

from acollpy import catalog
from acollpy.model.collectives import ROOTED
from acollpy.model.topology import Topology, number
from acollpy.schedule import SCHEDULED

SCHEDULES = [
    (collective, name)
    for collective in SCHEDULED
    for name in catalog.names(collective)
    if catalog.lookup(collective, name, None).build
]
UNEVEN = [
    Topology.regular(7, 1),
    Topology.regular(12, 4),
    Topology.regular(17, 5),
    Topology(number(rank % 3 for rank in range(14))),
    Topology((0, 1, 1, 1, 1, 1, 1, 1, 1, 2, 3, 4)),
    Topology(number(rank * rank % 11 for rank in range(23))),
]


def check(spec, topology, root=0):
    """Verify a schedule, and hold the registry's claims against the report."""
    report = spec.verify(topology, root)
    program = spec.program(topology, topology.size - 1, root)
    assert report.width <= program.width <= 2 * report.width + 2
    assert program.slices == report.slices
    assert program.fingerprint == zlib.crc32(str(spec).encode())
    assert report.ordered or not spec.algorithm.ordered
    return report


@pytest.mark.parametrize(("collective", "name"), SCHEDULES)
def test_a_schedule_verifies_on_1_to_33_ranks(collective, name):
    spec = catalog.parse(collective, name)
    reports = [check(spec, Topology.regular(n), root=n // 3) for n in range(1, 34)]
    assert all(report.ordered for report in reports) == spec.algorithm.ordered


@pytest.mark.slow
@pytest.mark.parametrize(("collective", "name"), SCHEDULES)
def test_a_schedule_verifies_on_96_and_192_ranks(collective, name):
    for topology in (Topology.regular(96), Topology.regular(192, 24)):
        assert len(check(catalog.parse(collective, name), topology, root=77).ranks) == topology.size


@pytest.mark.parametrize(("collective", "name"), SCHEDULES)
def test_a_schedule_verifies_on_uneven_and_interleaved_nodes(collective, name):
    for topology in UNEVEN:
        for root in range(topology.size if collective in ROOTED else 1):
            assert check(catalog.parse(collective, name), topology, root).messages > 0


@pytest.mark.parametrize("base", ["linear", "pairwise", "bruck"])
@pytest.mark.parametrize("factor", [2, 3, 4, 8, 40])
def test_parallel_split_takes_any_factor_and_base(factor, base):
    spec = catalog.parse("alltoall", f"parallel_split:factor={factor},base={base}")
    for n in (*range(1, 20), 31, 32, 33):
        f = min(factor, n)
        rows, guests = divmod(n, f)
        report = check(spec, Topology.regular(n))
        assert report.messages <= (rows - 1) + (f - 1) + -(-guests // rows)


@pytest.mark.parametrize(
    ("collective", "text", "rounds", "messages", "blocks"),
    [
        ("alltoall", "linear", 1, 31, 31),
        ("alltoall", "pairwise", 31, 31, 31),
        ("alltoall", "bruck", 5, 5, 80),
        ("alltoall", "parallel_split:factor=4", 2, 10, 52),
        ("alltoall", "parallel_split:factor=4,base=bruck", 4, 6, 72),
        ("allgather", "ring", 31, 31, 31),
        ("allgather", "bruck", 5, 5, 31),
        ("allgather", "recursive_doubling", 5, 5, 31),
        ("allreduce", "ring", 62, 62, 62),
        ("allreduce", "recursive_doubling", 5, 5, 5),
        ("allreduce", "rabenseifner", 10, 10, 62),
        ("allreduce", "ordered", 2, 62, 62),
        ("reduce_scatter_block", "ring", 31, 31, 31),
        ("reduce_scatter_block", "ordered", 1, 31, 31),
        ("reduce", "binomial", 5, 1, 1),
        ("reduce", "ordered", 2, 32, 32),
    ],
)
def test_the_costs_on_32_ranks_are_the_textbook_ones(collective, text, rounds, messages, blocks):
    report = catalog.parse(collective, text).verify(Topology.regular(32))
    assert (report.rounds, report.messages, report.blocks) == (rounds, messages, blocks)
