"""Lowered programs have the layout that the executor expects, and give NumPy's answer when interpreted."""

from collections import defaultdict, deque
from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acollpy import catalog
from acollpy.model.collectives import REDUCTIONS, ROOTED
from acollpy.model.topology import Topology
from acollpy.schedule import COPY, INPUT, OUTPUT, RECEIVE, REDUCE, SCHEDULED, SCRATCH, SEND, WAIT, Plan, lower

ELEMENTS = 5
SCHEDULES = [
    (collective, name)
    for collective in SCHEDULED
    for name in catalog.names(collective)
    if catalog.lookup(collective, name, None).build
] + [("alltoall", f"parallel_split:factor={f},base={base}") for f in (3, 4) for base in ("linear", "pairwise", "bruck")]
TOPOLOGIES = [*map(Topology.regular, (1, 2, 3, 8)), Topology.regular(17, 5), Topology((0, 1, 0, 2, 1, 0, 0, 3, 1, 0))]


def decode(program):
    """Each step's verb, peer and runs."""
    runs = [tuple(run) for run in np.reshape(program.runs, (-1, 4)).tolist()]
    return [
        (verb, peer, runs[at : at + count]) for verb, peer, at, count in np.reshape(program.steps, (-1, 4)).tolist()
    ]


def places(runs):
    return [(buffer, start + i * stride) for buffer, start, count, stride in runs for i in range(count)]


def interpret(rank, program, buffers, mail):
    """Run one rank's program, yielding while it waits for a message."""

    def read(runs):
        assert all(index >= 0 for _, index in places(runs))
        return np.array([buffers[buffer][index] for buffer, index in places(runs)])

    def write(runs, blocks):
        for (buffer, index), block in zip(places(runs), blocks, strict=True):
            assert buffer != INPUT and index >= 0
            buffers[buffer][index] = block

    posted, in_round = [], False
    for verb, peer, runs in decode(program):
        assert in_round == (verb == WAIT) or verb in (SEND, RECEIVE)
        in_round = verb in (SEND, RECEIVE)
        if verb == SEND:
            mail[rank, peer].append(read(runs))
        elif verb == RECEIVE:
            posted.append((peer, runs))
        elif verb == WAIT:
            for source, target in posted:
                while not mail[source, rank]:
                    yield True
                write(target, mail[source, rank].popleft())
            posted.clear()
        else:
            assert len(runs) == {COPY: 2, REDUCE: 3}[verb]
            assert len({count for _, _, count, _ in runs}) == 1
            write(runs[-1:], read(runs[:1]) if verb == COPY else read(runs[:1]) + read(runs[1:2]))
    assert not in_round


def execute(spec, topology, root, draw):
    """Every rank's output, and what NumPy says that it should be."""
    collective, n = spec.algorithm.collective, topology.size
    programs = [spec.program(topology, rank, root) for rank in range(n)]
    assert len({(program.slices, program.width, program.fingerprint) for program in programs}) == 1
    inputs = draw((n, n if collective in ("alltoall", "reduce_scatter_block") else programs[0].slices, ELEMENTS))
    total = reduce(np.add, inputs)
    expected = {
        "alltoall": lambda rank: inputs[:, rank],
        "allgather": lambda rank: inputs[:, 0],
        "allreduce": lambda rank: total,
        "reduce_scatter_block": lambda rank: total[rank : rank + 1],
        "reduce": lambda rank: total if rank == root else total[:0],
        "bcast": lambda rank: inputs[root],
        "scan": lambda rank: inputs.cumsum(0)[rank],
        "exscan": lambda rank: inputs.cumsum(0)[rank - 1] if rank else total[:0],
    }[collective]
    outputs = [np.full_like(expected(rank), np.nan) for rank in range(n)]
    if collective == "bcast":
        outputs[root][:] = inputs[root]
    mail, running = defaultdict(deque), []
    for rank, program in enumerate(programs):
        buffers = {OUTPUT: outputs[rank], SCRATCH: np.full((program.scratch, ELEMENTS), np.nan)}
        if collective != "bcast":
            buffers[INPUT] = inputs[rank]
        running.append(interpret(rank, program, buffers, mail))
    for _ in range(sum(len(program.steps) for program in programs) + 1):
        running = [rank for rank in running if next(rank, False)]
    assert not running
    assert not any(mail.values())
    return outputs, [expected(rank) for rank in range(n)]


@pytest.mark.parametrize(("collective", "text"), SCHEDULES)
def test_programs_give_numpys_answer(collective, text):
    spec, random = catalog.parse(collective, text), np.random.default_rng(1)

    def draw(shape):
        # Whole numbers add up exactly in any order. Fractions show whether a sum is in rank order.
        if collective in REDUCTIONS and not spec.algorithm.ordered:
            return random.integers(1 << 40, size=shape).astype(float)
        return random.normal(size=shape)

    for topology in TOPOLOGIES:
        for root in {0, topology.size // 2, topology.size - 1} if collective in ROOTED else {0}:
            for output, expected in zip(*execute(spec, topology, root, draw), strict=True):
                np.testing.assert_array_equal(output, expected, strict=True)


def test_a_round_is_its_transfers_a_wait_and_then_its_local_steps():
    plan = Plan("alltoall", Topology.regular(8), 0)
    first, second = plan.scratch(2), plan.scratch(3)
    with plan.round():
        plan.copy(second, plan.output[7] + plan.output[:2])
        plan.send(plan.input[6::-2], to=1)
        plan.receive(first + second, source=2)
        plan.send(plan.input[:0], to=3)
    with plan.round():
        plan.receive(plan.output[:0], source=3)
    plan.send(plan.input[[0, 4, 5, 6]], to=4)
    program = lower(plan, width=9, fingerprint=7)
    assert decode(program) == [
        (SEND, 1, [(INPUT, 6, 4, -2)]),
        (RECEIVE, 2, [(SCRATCH, 0, 5, 1)]),
        (WAIT, 0, []),
        (COPY, 0, [(SCRATCH, 2, 1, 1), (OUTPUT, 7, 1, 1)]),
        (COPY, 0, [(SCRATCH, 3, 2, 1), (OUTPUT, 0, 2, 1)]),
        (SEND, 4, [(INPUT, 0, 1, 1), (INPUT, 4, 3, 1)]),
        (WAIT, 0, []),
    ]
    assert (program.slices, program.scratch, program.width, program.fingerprint) == (1, 5, 9, 7)
    assert (SEND, RECEIVE, WAIT, COPY, REDUCE, INPUT, OUTPUT, SCRATCH) == (0, 1, 2, 3, 4, 0, 1, 2)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(*[st.integers(0, 11)] * 3), min_size=1, max_size=12))
def test_runs_name_the_same_blocks_as_the_operands(triples):
    plan = Plan("reduce_scatter_block", Topology.regular(6), 0)
    blocks = plan.input + plan.scratch(6)
    columns = list(zip(*triples, strict=True))
    plan.send(blocks[columns[0]], to=1)
    plan.reduce(*(blocks[column] for column in columns))
    (_, _, sent), _, *reductions = decode(lower(plan, 1, 0))
    named = [[(INPUT if i < 6 else SCRATCH, i % 6) for i in column] for column in columns]
    assert places(sent) == named[0]
    assert [places([runs[i] for _, _, runs in reductions]) for i in range(3)] == named
    assert all(stride for *_, stride in sent)
