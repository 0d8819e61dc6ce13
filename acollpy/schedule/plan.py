"""The plan on which an algorithm writes one rank's schedule.

A schedule is a list of rounds. A round's sends and receives run at once and all finish before its copies and
reductions start, which then run in the order written. Between two ranks, messages match first in, first out.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from operator import index
from typing import NamedTuple

from acollpy.model.collectives import BY_NAME, TABLE, InPlace
from acollpy.model.errors import Error
from acollpy.model.topology import Topology
from acollpy.schedule.blocks import INPUT, OUTPUT, SCRATCH, Blocks

SCHEDULED = tuple(row.name for row in TABLE if row.regular)


class ScheduleError(ValueError, Error):
    """A schedule is wrong. The message names the rank, the round and the block."""


class Unsupported(ValueError):
    """An algorithm declines a topology or a root, which its builder says by raising ValueError."""


def fault(rank: int, round_number: int, what: str) -> ScheduleError:
    when = f"round {round_number}" if round_number else "before round 1"
    return ScheduleError(f"rank {rank}, {when}: {what}")


class Transfer(NamedTuple):
    sending: bool
    peer: int
    blocks: tuple[int, ...]


# (source, destination) for a copy, (left, right, into) for a reduction.
LocalStep = tuple[tuple[int, ...], ...]


class Round(NamedTuple):
    transfers: list[Transfer]
    local_steps: list[LocalStep]


class _Bracket:
    """The `with` block of a round."""

    __slots__ = ("is_open", "rank", "rounds")

    def __init__(self, rank: int, rounds: list[Round]) -> None:
        self.rank, self.rounds, self.is_open = rank, rounds, False

    def __enter__(self) -> None:
        if self.is_open:
            raise fault(self.rank, len(self.rounds) - 1, "opens a round inside a round")
        self.is_open = True
        self.rounds.append(Round([], []))

    def __exit__(self, *exception: object) -> None:
        self.is_open = False


class Plan:
    """One rank's schedule, under construction. It knows blocks, all of one size, and neither bytes nor addresses."""

    input: Blocks
    output: Blocks

    def __init__(self, collective: str, topology: Topology, rank: int, root: int = 0) -> None:
        if collective not in SCHEDULED:
            raise ValueError(f"{collective} has no schedules; these have: {', '.join(SCHEDULED)}")
        for role, value in (("rank", rank), ("root", root)):
            if not 0 <= value < topology.size:
                raise ValueError(f"{role} {value} is not among the ranks 0 to {topology.size - 1}")
        self.collective, self.row, self.topology = collective, BY_NAME[collective], topology
        self.rank, self.size, self.root = rank, topology.size, root
        self.slices = 1
        self.scratch_blocks = 0
        # Entry 0 has no transfers: it holds the local steps that precede round 1.
        self.rounds = [Round([], [])]
        self._bracket = _Bracket(rank, self.rounds)
        self._lay_out()

    def _lay_out(self) -> None:
        row = self.row
        inputs, outputs = (self.size if shape.per_rank else self.slices for shape in (row.input, row.output))
        self.output = Blocks.of(OUTPUT, outputs if row.sources(self.rank, self.size, self.root) else 0)
        self.input = Blocks.of(INPUT, inputs if row.has_input(self.rank, self.root) else 0)
        if row.in_place is InPlace.ALWAYS:
            self.input = self.output

    def split(self, count: int) -> None:
        """Cut the vector into `count` equal blocks, the same on every rank."""
        if not self.row.elementwise:
            others = ", ".join(row.name for row in TABLE if row.elementwise)
            raise self.fault(f"{self.collective} has fixed blocks; only {others} can split")
        if any(transfers or local_steps for transfers, local_steps in self.rounds):
            raise self.fault("split must come before the first step")
        if index(count) < 1:
            raise self.fault(f"can't split into {count} blocks")
        self.slices = index(count)
        self._lay_out()

    def scratch(self, count: int) -> Blocks:
        """A new buffer of `count` unwritten blocks."""
        if index(count) < 0:
            raise self.fault(f"can't make a scratch buffer of {count} blocks")
        blocks = Blocks.of(SCRATCH, index(count), self.scratch_blocks)
        self.scratch_blocks += len(blocks)
        return blocks

    def round(self) -> AbstractContextManager[None]:
        """Group sends and receives that run at once. Local steps written inside run after them."""
        return self._bracket

    def send(self, blocks: Blocks, to: int) -> None:
        """Send the blocks as one message. No blocks, no message."""
        self._transfer(True, blocks, to)

    def receive(self, blocks: Blocks, source: int) -> None:
        """Receive one message into the blocks. No blocks, no message."""
        self._transfer(False, blocks, source)

    def copy(self, source: Blocks, destination: Blocks) -> None:
        """Copy block by block. The two must not overlap."""
        self._local_step("copy", source, destination)

    def reduce(self, left: Blocks, right: Blocks, into: Blocks) -> None:
        """Set `into` to `left` op `right`, block by block. It may be exactly one of them."""
        if not self.row.reduces:
            raise self.fault(f"reduces into {into}, but {self.collective} has no op")
        self._local_step("reduce", left, right, into)

    def fault(self, what: str) -> ScheduleError:
        """An error that points at the round being written."""
        return fault(self.rank, len(self.rounds) - 1, what)

    def _ids(self, blocks: Blocks) -> tuple[int, ...]:
        if not isinstance(blocks, Blocks):
            raise self.fault(f"a step takes blocks of plan.input, plan.output or plan.scratch(), not {blocks!r}")
        return blocks.ids

    def _transfer(self, sending: bool, blocks: Blocks, peer: int) -> None:
        ids, peer = self._ids(blocks), index(peer)
        if not self._bracket.is_open:
            self.rounds.append(Round([], []))
        if peer == self.rank or not 0 <= peer < self.size:
            action = f"sends {blocks} to" if sending else f"receives {blocks} from"
            if peer == self.rank:
                raise self.fault(f"{action} itself; use plan.copy")
            raise self.fault(f"{action} rank {peer}, but the ranks are 0 to {self.size - 1}")
        if ids:
            self.rounds[-1].transfers.append(Transfer(sending, peer, ids))

    def _local_step(self, verb: str, *operands: Blocks) -> None:
        step = tuple(map(self._ids, operands))
        if len(set(map(len, step))) > 1:
            raise self.fault(f"the operands of a {verb} differ in length: {', '.join(map(str, operands))}")
        if step[0]:
            self.rounds[-1].local_steps.append(step)


def build_plan(
    collective: str,
    build: Callable[..., object],
    topology: Topology,
    rank: int,
    root: int = 0,
    parameters: Mapping[str, object] | None = None,
) -> Plan:
    """Run a builder for one rank. Its ValueError means "not for these ranks"; any other exception is a fault."""
    plan = Plan(collective, topology, rank, root)
    try:
        build(plan, **(parameters or {}))
    except ScheduleError:
        raise
    except ValueError as error:
        raise Unsupported(str(error) or "its builder raised ValueError") from error
    except Exception as error:
        raise plan.fault(f"{type(error).__name__}: {error}") from error
    return plan
