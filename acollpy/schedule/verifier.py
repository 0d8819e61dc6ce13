"""Proves that the ranks' schedules compute their collective, and counts what they cost."""

from collections.abc import Sequence
from typing import NamedTuple

from acollpy.model.collectives import Flow
from acollpy.schedule.blocks import block_name
from acollpy.schedule.plan import Plan, ScheduleError, fault
from acollpy.schedule.simulation import Rank, Simulation
from acollpy.schedule.values import describe_ranks


class Traffic(NamedTuple):
    """What one rank does. Messages and blocks are those that it sends; remote ones leave its node."""

    rounds: int
    messages: int
    blocks: int
    remote_messages: int
    remote_blocks: int
    scratch: int
    in_flight: int  # The most blocks sent and received in one round.


class Report(NamedTuple):
    """The costs of a schedule that is proved right."""

    ranks: tuple[Traffic, ...]
    slices: int
    ordered: bool  # Every reduced block is the left fold in rank order. True where nothing is reduced.

    @property
    def rounds(self) -> int:
        """The most on any rank, as are `messages` and `blocks`."""
        return max(rank.rounds for rank in self.ranks)

    @property
    def messages(self) -> int:
        return max(rank.messages for rank in self.ranks)

    @property
    def blocks(self) -> int:
        return max(rank.blocks for rank in self.ranks)

    @property
    def width(self) -> int:
        """The most blocks that a rank has in scratch and in flight together, and at least 1."""
        return max(1, *(rank.scratch + rank.in_flight for rank in self.ranks))


def verify(plans: Sequence[Plan]) -> Report:
    """Check the plans of all ranks, in rank order, and raise ScheduleError at the first fault."""
    row, slices = plans[0].row, plans[0].slices
    for plan in plans:
        if plan.slices != slices:
            raise fault(plan.rank, 0, f"splits into {plan.slices} blocks, but rank 0 into {slices}")
    simulation = Simulation(plans)
    simulation.run()
    for rank in simulation.ranks:
        _check_output(rank)
    if row.elementwise and row.flow is Flow.ALL:
        _check_same_bits(simulation.ranks)
    ordered = not row.reduces or all(
        rank.values[rank.contents[block]].ordered for rank in simulation.ranks for block in rank.plan.output.ids
    )
    return Report(tuple(map(_traffic, plans)), slices, ordered)


def _expected(plan: Plan, place: int) -> tuple[int, int]:
    """Which input block belongs in output[place], and a mask of the ranks that it comes from."""
    row = plan.row
    block = plan.rank if row.input.per_rank else place if row.elementwise else 0
    sources = [place] if row.output.per_rank else row.sources(plan.rank, plan.size, plan.root)
    return block, sum(1 << source for source in sources)


def _check_output(rank: Rank) -> None:
    for place, block in enumerate(rank.plan.output.ids):
        if block not in rank.contents:
            raise rank.fault(f"the schedule ends without writing {block_name(block)}")
        number = rank.contents[block]
        held = rank.values[number]
        source, ranks = _expected(rank.plan, place)
        if held.block != source:
            problem = f"it should hold block {source} of {describe_ranks(ranks)}"
        elif held.ranks == ranks:
            continue
        elif held.ranks & ranks == ranks:
            problem = f"it should leave out {describe_ranks(held.ranks & ~ranks)}"
        elif held.ranks & ranks:
            problem = f"it lacks {describe_ranks(ranks & ~held.ranks)}"
        else:
            problem = f"it should hold that of {describe_ranks(ranks)}"
        raise _wrong_output(rank.plan, block, f"{rank.values.describe(number)}; {problem}")


def _check_same_bits(ranks: Sequence[Rank]) -> None:
    for rank in ranks[1:]:
        for block in rank.plan.output.ids:
            if rank.contents[block] != ranks[0].contents[block]:
                raise _wrong_output(
                    rank.plan, block, "a reduction in another order than on rank 0, so their bits can differ"
                )


def _wrong_output(plan: Plan, block: int, contents: str) -> ScheduleError:
    last_write = max(
        number
        for number, (transfers, local_steps) in enumerate(plan.rounds)
        if any(block in step[-1] for step in local_steps)
        or any(block in transfer.blocks for transfer in transfers if not transfer.sending)
    )
    return fault(plan.rank, last_write, f"{block_name(block)} ends up as {contents}")


def _traffic(plan: Plan) -> Traffic:
    node_of = plan.topology.node_of
    rounds = [transfers for transfers, _ in plan.rounds if transfers]
    sends = [transfer for transfers in rounds for transfer in transfers if transfer.sending]
    remote = [send for send in sends if node_of[send.peer] != node_of[plan.rank]]
    return Traffic(
        rounds=len(rounds),
        messages=len(sends),
        blocks=sum(len(send.blocks) for send in sends),
        remote_messages=len(remote),
        remote_blocks=sum(len(send.blocks) for send in remote),
        scratch=plan.scratch_blocks,
        in_flight=max((sum(len(transfer.blocks) for transfer in transfers) for transfers in rounds), default=0),
    )
