"""Runs every rank's schedule on symbolic blocks, with sends that finish only once they are received."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence

from acollpy.schedule.blocks import BUFFER_SPAN, OUTPUT, SCRATCH, Blocks, block_name
from acollpy.schedule.plan import LocalStep, Plan, ScheduleError, Transfer, fault
from acollpy.schedule.values import Values


class Rank:
    """How far one rank has come, and what its blocks hold."""

    def __init__(self, plan: Plan, values: Values) -> None:
        self.plan, self.values = plan, values
        self.round = 0
        self.unfinished = 0
        inputs = plan.input.ids if plan.row.has_input(plan.rank, plan.root) else ()
        self.contents = {block: values.input(plan.rank, place) for place, block in enumerate(inputs)}
        self._read_only = frozenset(inputs)
        self._writable = frozenset(
            Blocks.of(OUTPUT, len(plan.output)).ids + Blocks.of(SCRATCH, plan.scratch_blocks).ids
        ).difference(inputs)

    def fault(self, what: str) -> ScheduleError:
        return fault(self.plan.rank, self.round, what)

    def read(self, blocks: tuple[int, ...]) -> list[int]:
        try:
            return [self.contents[block] for block in blocks]
        except KeyError as error:
            raise self.fault(f"reads {block_name(error.args[0])}, which nothing has written yet") from None

    def write(self, blocks: tuple[int, ...], contents: list[int]) -> None:
        if not self._writable.issuperset(blocks):
            block = next(block for block in blocks if block not in self._writable)
            if block not in self._read_only:
                reason = "is out of bounds"
            elif block // BUFFER_SPAN == OUTPUT:
                reason = "is read-only on the root"
            else:
                reason = "is read-only"
            raise self.fault(f"writes {block_name(block)}, which {reason}")
        self.contents.update(zip(blocks, contents, strict=True))

    def check_races(self, transfers: list[Transfer]) -> None:
        received = [block for sending, _, blocks in transfers if not sending for block in blocks]
        written = set(received)
        if len(written) < len(received):
            raise self.fault(f"race: receives twice into {block_name(_most_common(received))}")
        for sending, peer, blocks in transfers:
            if sending and not written.isdisjoint(blocks):
                block = block_name(min(written.intersection(blocks)))
                raise self.fault(f"race: receives into {block} while sending it to rank {peer}")

    def run_local_step(self, step: LocalStep) -> None:
        *sources, target = step
        in_place = len(sources) == 2 and target in sources
        touched = sum(sources, () if in_place else target)
        if len(sources) == 1:
            # A copy may read a block twice.
            touched = (*set(sources[0]), *target)
        if len(set(touched)) < len(touched):
            verb = "copy" if len(sources) == 1 else "reduce"
            raise self.fault(f"the operands of a {verb} overlap in {block_name(_most_common(touched))}")
        self.write(target, self.read(sources[0]) if len(sources) == 1 else self._reduce(*sources))

    def _reduce(self, left: tuple[int, ...], right: tuple[int, ...]) -> list[int]:
        results = []
        for place, (a, b) in enumerate(zip(self.read(left), self.read(right), strict=True)):
            result = self.values.reduce(a, b)
            if result is None:
                harm = "counts a rank twice" if self.values[a].block == self.values[b].block else "mixes two blocks"
                raise self.fault(
                    f"reduces {block_name(left[place])} ({self.values.describe(a)}) with "
                    f"{block_name(right[place])} ({self.values.describe(b)}), which {harm}"
                )
            results.append(result)
        return results


def _most_common(blocks: Sequence[int]) -> int:
    return Counter(blocks).most_common(1)[0][0]


class Simulation:
    """All ranks. Matching is first in, first out and no round has a race, so one order of events stands for all."""

    def __init__(self, plans: Sequence[Plan]) -> None:
        self.values = Values(len(plans), max(len(plan.input) for plan in plans))
        self.ranks = [Rank(plan, self.values) for plan in plans]
        self._ready = deque(self.ranks)
        # By (sender, receiver). A queue holds either sends or receives, since the first of the other kind matches.
        self._unmatched: defaultdict[tuple[int, int], list[Transfer]] = defaultdict(list)

    def run(self) -> None:
        while self._ready:
            self._advance(self._ready.popleft())
        stuck = [rank for rank in self.ranks if rank.unfinished]
        if stuck:
            raise self._deadlock(stuck[0])

    def _advance(self, rank: Rank) -> None:
        """Finish the round whose transfers are done, and post the next one's."""
        rounds = rank.plan.rounds
        for step in rounds[rank.round].local_steps:
            rank.run_local_step(step)
        if rank.round + 1 == len(rounds):
            return
        rank.round += 1
        transfers = rounds[rank.round].transfers
        rank.check_races(transfers)
        rank.unfinished = len(transfers)
        if not transfers:
            self._ready.append(rank)
        for transfer in transfers:
            self._post(rank, transfer)

    def _post(self, rank: Rank, transfer: Transfer) -> None:
        me, peer = rank.plan.rank, transfer.peer
        queue = self._unmatched[(me, peer) if transfer.sending else (peer, me)]
        if not queue or queue[0].sending == transfer.sending:
            queue.append(transfer)
        elif transfer.sending:
            self._deliver(rank, transfer.blocks, self.ranks[peer], queue.pop(0).blocks)
        else:
            self._deliver(self.ranks[peer], queue.pop(0).blocks, rank, transfer.blocks)

    def _deliver(self, sender: Rank, sent: tuple[int, ...], receiver: Rank, received: tuple[int, ...]) -> None:
        if len(sent) != len(received):
            raise sender.fault(
                f"sends {Blocks(sent)} to rank {receiver.plan.rank}, which in its round {receiver.round} receives "
                f"into {Blocks(received)}: {len(sent)} against {len(received)} blocks"
            )
        receiver.write(received, sender.read(sent))
        for rank in (sender, receiver):
            rank.unfinished -= 1
            if not rank.unfinished:
                self._ready.append(rank)

    def _awaited(self, rank: Rank) -> Transfer:
        me = rank.plan.rank
        return next(
            waiting
            for sending, peer, _ in rank.plan.rounds[rank.round].transfers
            for waiting in self._unmatched[(me, peer) if sending else (peer, me)]
            if waiting.sending == sending
        )

    def _deadlock(self, rank: Rank) -> ScheduleError:
        # The ranks that merely queue behind the cause would mislead, so follow the waits to a cycle or a dead end.
        seen: set[Rank] = set()
        while rank not in seen and (peer := self.ranks[self._awaited(rank).peer]).unfinished:
            seen.add(rank)
            rank = peer
        transfer = self._awaited(rank)
        peer = self.ranks[transfer.peer]
        if not peer.unfinished:
            return rank.fault(f"deadlock: {_waits(transfer)}, which has finished its schedule")
        return rank.fault(
            f"deadlock: {_waits(transfer)}, which in its round {peer.round} {_waits(self._awaited(peer))}. "
            "Sends aren't buffered: put a send in one round with the receive that it crosses"
        )


def _waits(transfer: Transfer) -> str:
    sending, peer, blocks = transfer
    if sending:
        return f"waits to send {Blocks(blocks)} to rank {peer}"
    return f"waits to receive {Blocks(blocks)} from rank {peer}"
