"""The verifier accepts right schedules, and refuses each kind of wrong one with its rank, round and block."""

import re

import numpy as np
import pytest

from acollpy.model.errors import Error
from acollpy.model.topology import Topology
from acollpy.schedule import Plan, ScheduleError, build_plan
from acollpy.schedule.verifier import Traffic, verify


def prove(collective, build, ranks=2, root=0, ranks_per_node=None):
    topology = Topology.regular(ranks, ranks_per_node)
    return verify([build_plan(collective, build, topology, rank, root) for rank in range(ranks)])


def swap(plan, outgoing, incoming):
    with plan.round():
        plan.send(outgoing, to=plan.rank ^ 1)
        plan.receive(incoming, source=plan.rank ^ 1)


def pairwise(plan):
    me, n = plan.rank, plan.size
    plan.copy(plan.input[me], plan.output[me])
    for k in range(1, n):
        ahead, behind = (me + k) % n, (me - k) % n
        with plan.round():
            plan.send(plan.input[ahead], to=ahead)
            plan.receive(plan.output[behind], source=behind)


def test_the_report_counts_what_each_rank_sends():
    report = prove("alltoall", pairwise, ranks=5, ranks_per_node=3)
    assert (report.rounds, report.messages, report.blocks, report.width) == (4, 4, 4, 2)
    assert report.ranks[4] == Traffic(4, 4, 4, remote_messages=3, remote_blocks=3, scratch=0, in_flight=2)


def test_messages_to_one_peer_match_in_order_even_across_rounds():
    def build(plan, order=(0, 1)):
        plan.split(2)
        if plan.rank == 0:
            with plan.round():
                plan.send(plan.input[0], to=1)
                plan.send(plan.input[1], to=1)
        else:
            for block in order:
                plan.receive(plan.output[block], source=0)

    assert [rank.rounds for rank in prove("bcast", build).ranks] == [1, 2]
    with pytest.raises(ScheduleError, match=r"rank 1, round 2: output\[0\] ends up as block 1 of rank 0"):
        prove("bcast", lambda plan: build(plan, (1, 0)))


def test_a_local_step_inside_a_round_runs_after_its_transfers():
    def build(plan):
        theirs = plan.scratch(1)
        with plan.round():
            plan.reduce(*([plan.input, theirs] if plan.rank == 0 else [theirs, plan.input]), into=plan.output)
            plan.send(plan.input, to=plan.rank ^ 1)
            plan.receive(theirs, source=plan.rank ^ 1)

    assert prove("allreduce", build).ordered


@pytest.mark.parametrize(
    ("fold", "ordered"),
    [
        (lambda add, a, b, c: add(add(a, b), c), True),
        (lambda add, a, b, c: add(a, add(b, c)), False),
        (lambda add, a, b, c: add(add(b, a), c), False),
        (lambda add, a, b, c: add(add(a, c), b), False),
        (lambda add, a, b, c: add(c, add(a, b)), False),
    ],
)
def test_only_the_left_fold_in_rank_order_is_ordered(fold, ordered):
    def build(plan):
        def add(left, right):
            plan.reduce(left, right, into=plan.output)
            return plan.output

        if plan.rank:
            plan.send(plan.input, to=0)
            return
        parts = plan.scratch(2)
        plan.receive(parts[0], source=1)
        plan.receive(parts[1], source=2)
        fold(add, plan.input, *parts)

    assert prove("reduce", build, ranks=3).ordered is ordered


def test_blocks_are_indexed_and_concatenated_like_a_list():
    plan = Plan("alltoall", Topology.regular(6), 0)
    first, second = plan.scratch(2), plan.scratch(3)
    assert repr(plan.input[1:4]) == "input[1:4]"
    assert repr(plan.input[::-3]) == "input[5] + input[2]"
    assert repr((plan.output[[4, 1]] + second + first)[[1, 2, -1]]) == "output[1] + scratch[2] + scratch[1]"
    assert repr(plan.input[np.int64(2)] + plan.input[np.array([3, 4])]) == "input[2:5]"


def both_send_first(plan):
    plan.send(plan.input, to=plan.rank ^ 1)
    plan.receive(plan.output[plan.rank ^ 1], source=plan.rank ^ 1)


def sends_too_much(plan):
    swap(plan, plan.input if plan.rank else plan.input[1], plan.output[plan.rank ^ 1])


def receives_twice(plan):
    with plan.round():
        plan.receive(plan.output[0], source=1)
        plan.receive(plan.output, source=1)


def forgets_its_own_block(plan):
    swap(plan, plan.input[plan.rank ^ 1], plan.output[plan.rank ^ 1])


def sends_the_wrong_block(plan):
    plan.copy(plan.input[plan.rank], plan.output[plan.rank])
    swap(plan, plan.input[plan.rank], plan.output[plan.rank ^ 1])


def puts_itself_first(plan):
    swap(plan, plan.input, plan.output)
    plan.reduce(plan.input, plan.output, into=plan.output)


def adds_itself_twice(plan):
    puts_itself_first(plan)
    plan.reduce(plan.output, plan.input, into=plan.output)


def nests_rounds(plan):
    with plan.round(), plan.round():
        plan.copy(plan.input, plan.output)


def splits_late(plan):
    plan.copy(plan.input, plan.output)
    plan.split(2)


def keeps_blocks_of_an_earlier_split(plan):
    plan.split(3)
    last = plan.output[2]
    plan.split(2)
    plan.copy(plan.input[0], last)


def overlaps_a_reduction(plan):
    plan.split(2)
    plan.copy(plan.input, plan.output)
    plan.reduce(plan.input, plan.output, into=plan.output[::-1])


BROKEN = [
    ("allgather", both_send_first, "rank 0, round 1: deadlock: waits to send input[0] to rank 1, which in its round 1"),
    (
        "bcast",
        lambda p: p.rank and p.receive(p.output, source=0),
        "rank 1, round 1: deadlock: waits to receive output[0] from rank 0, which has finished",
    ),
    ("alltoall", sends_too_much, "rank 1, round 1: sends input[0:2] to rank 0, which in its round 1 receives into"),
    ("allreduce", lambda p: swap(p, p.scratch(1), p.output), "round 1: reads scratch[0], which nothing has written"),
    ("allreduce", lambda p: swap(p, p.output, p.output), "rank 0, round 1: race: receives into output[0] while send"),
    ("alltoall", lambda p: p.rank or receives_twice(p), "rank 0, round 1: race: receives twice into output[0]"),
    ("alltoall", forgets_its_own_block, "rank 0, round 1: the schedule ends without writing output[0]"),
    ("alltoall", sends_the_wrong_block, "rank 0, round 1: output[1] ends up as block 1 of rank 1; it should hold"),
    ("allgather", lambda p: p.copy(p.input[[0, 0]], p.output), "output[1] ends up as block 0 of rank 0; it should"),
    ("allreduce", lambda p: p.copy(p.input, p.output), "output[0] ends up as block 0 of rank 0; it lacks rank 1"),
    ("allreduce", puts_itself_first, "rank 1, round 1: output[0] ends up as a reduction in another order"),
    ("allreduce", adds_itself_twice, "(block 0 reduced over ranks 0, 1) with input[0] (block 0 of rank 0), which co"),
    ("reduce_scatter_block", lambda p: p.reduce(*p.input, into=p.output), "which mixes two blocks"),
    ("alltoall", lambda p: p.reduce(*p.input, into=p.output[0]), "but alltoall has no op"),
    ("alltoall", lambda p: p.copy(p.input[0], p.input[1]), "rank 0, before round 1: writes input[1], which is read"),
    ("bcast", lambda p: swap(p, p.output[: p.rank], p.output[p.rank :]), "reads output[0], which nothing"),
    ("alltoall", lambda p: p.input[p.rank + 1], "rank 1, before round 1: IndexError: block 2 is out of bounds of inp"),
    ("reduce", lambda p: p.copy(p.input, p.output), "rank 1, before round 1: the operands of a copy differ in length"),
    ("allreduce", keeps_blocks_of_an_earlier_split, "writes output[2], which is out of bounds"),
    ("alltoall", lambda p: p.copy(p.output, p.output[::-1]), "the operands of a copy overlap in output["),
    ("alltoall", lambda p: p.copy(p.input, p.output[[1, 1]]), "the operands of a copy overlap in output[1]"),
    ("allreduce", overlaps_a_reduction, "the operands of a reduce overlap in output["),
    ("allgather", lambda p: p.send(p.input, to=p.rank), "rank 0, round 1: sends input[0] to itself"),
    ("allgather", lambda p: p.receive(p.output, source=-1), "receives output[0:2] from rank -1, but the ranks are"),
    ("allgather", lambda p: p.send([0], to=1), "a step takes blocks"),
    ("allreduce", nests_rounds, "rank 0, round 1: opens a round inside a round"),
    ("allreduce", lambda p: p.split(p.rank + 1), "rank 1, before round 1: splits into 2 blocks, but rank 0 into 1"),
    ("allreduce", lambda p: p.split(0), "can't split into 0 blocks"),
    ("allreduce", splits_late, "split must come before the first step"),
    ("alltoall", lambda p: p.split(2), "alltoall has fixed blocks"),
    ("alltoall", lambda p: p.scratch(-1), "can't make a scratch buffer of -1 blocks"),
]


@pytest.mark.parametrize(("collective", "build", "message"), BROKEN, ids=[case[2][-40:] for case in BROKEN])
def test_a_broken_schedule_is_refused(collective, build, message):
    with pytest.raises(ScheduleError, match=re.escape(message)) as caught:
        prove(collective, build)
    assert isinstance(caught.value, ValueError)
    assert isinstance(caught.value, Error)


def test_the_root_of_a_bcast_is_not_written():
    def echo(plan):
        if plan.rank == plan.root:
            plan.send(plan.input, to=0)
            plan.receive(plan.output, source=0)
        else:
            plan.receive(plan.output, source=1)
            plan.send(plan.output, to=1)

    with pytest.raises(ScheduleError, match=r"rank 1, round 2: writes output\[0\], which is read-only on the root"):
        prove("bcast", echo, root=1)


def test_a_deadlock_is_blamed_on_the_ranks_that_cause_it():
    def build(plan):
        plan.receive(plan.output[0], source={0: 1, 1: 2, 2: 3, 3: 2}[plan.rank])

    with pytest.raises(ScheduleError, match=r"rank 2, round 1: deadlock: waits to receive output\[0\] from rank 3"):
        prove("allgather", build, ranks=4)


def gather(plan, shift=0):
    if plan.rank != plan.root:
        plan.send(plan.input, to=plan.root)
        return
    for source, block in enumerate(plan.output[shift:] + plan.output[:shift]):
        plan.copy(plan.input, block) if source == plan.rank else plan.receive(block, source=source)


def scatter(plan, shift=0):
    if plan.rank != plan.root:
        plan.receive(plan.output, source=plan.root)
        return
    for target, block in enumerate(plan.input[shift:] + plan.input[:shift]):
        plan.copy(block, plan.output) if target == plan.rank else plan.send(block, to=target)


@pytest.mark.parametrize("build", [gather, scatter])
def test_only_the_root_has_the_blocks_of_a_gather_or_scatter_and_their_order_counts(build):
    for root in range(3):
        report = prove(build.__name__, build, ranks=3, root=root)
        assert [rank.rounds for rank in report.ranks] == [1 + (rank == root) for rank in range(3)]
        with pytest.raises(ScheduleError, match="it should hold"):
            prove(build.__name__, lambda plan: build(plan, 1), ranks=3, root=root)


def test_a_scan_takes_in_no_higher_rank_and_an_exscan_not_even_its_own():
    def total(plan):
        theirs = plan.scratch(1)
        swap(plan, plan.input, theirs)
        if plan.output:
            plan.reduce(theirs, plan.input, into=plan.output)

    for collective, rank in (("scan", 0), ("exscan", 1)):
        with pytest.raises(ScheduleError, match=f"rank {rank}, round 1: .* it should leave out rank 1"):
            prove(collective, total)
