"""Sets up the engine's side of a context. Every rank takes each step, and all agree on its outcome."""

import contextlib
import os
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from acollpy.base import machine
from acollpy.model.enums import TRANSPORTS
from acollpy.model.errors import Error
from acollpy.model.topology import Topology, number
from acollpy.runtime import failures, policy, segment, settings, xpmem
from acollpy.runtime.bootstrap import Bootstrap
from acollpy.runtime.engine import ffi, lib

# As in cext/segment.h.
NODE_RANKS = 512
# With fewer ranks on a node, a second level costs more than it saves.
GROUPS_FROM = 16
# Where the counters of steps start.
FIRST_STEP = 0


class Card(NamedTuple):
    """What a rank tells the others first."""

    place: Hashable
    host: str
    pid_namespace: int | None
    affinity: int
    cache_group: int | None
    spare: int  # The key of the segment that it has kept, or 0.
    policy: bytes | ValueError  # Rank 0's, or any rank's complaint.


class Connection(NamedTuple):
    topology: Topology
    policy: policy.Policy
    single_copy: tuple[str, ...]


class Refusal(Exception):
    """All ranks leave the set-up together, with the error in `args[0]`, and may try again."""


def connect(bootstrap: Bootstrap, context: Any) -> Connection:
    """Fill in a new `struct context`."""
    spare = lib.spare_take() if bootstrap.comm is not None and bootstrap.size > 1 else None
    try:
        return _connect(bootstrap, context, spare)
    finally:
        if spare:
            lib.context_destroy(spare)


def _connect(bootstrap: Bootstrap, context: Any, spare: Any) -> Connection:
    key = lib.spare_key(spare, bootstrap.rank, bootstrap.size) if spare else 0
    # A plain tuple pickles shorter.
    cards = list(map(Card._make, bootstrap.allgather(tuple(_card(bootstrap, key)))))
    for card in cards:
        if isinstance(card.policy, ValueError):
            raise Refusal(card.policy)
    agreed = policy.unpack(cards[0].policy)
    chosen, status = agreed.settings, lib.context_status(context)
    bootstrap.timeout = chosen.timeout
    status.timeout, status.warn_after = chosen.timeout or 0, failures.WARN_AFTER
    status.check, status.reproducible = chosen.check, chosen.reproducible
    if bootstrap.size == 1:
        return Connection(Topology((0,)), agreed, ())
    status.crowded = machine.is_crowded([card.affinity for card in cards if card.host == machine.host()])
    usual = bootstrap.comm is not None and not chosen.ranks_per_node and chosen.single_copy == settings.MECHANISMS
    if usual and key and all(card.spare == key for card in cards):
        lib.spare_inherit(context, spare)
        status.comm, status.bequeaths = handle_of(bootstrap.comm), True
        working = (name for name in settings.MECHANISMS if status.mechanisms >> TRANSPORTS.index(name) & 1)
        return Connection(Topology((0,) * bootstrap.size), agreed, tuple(working))
    limit = min(NODE_RANKS, (bootstrap.comm is not None and chosen.ranks_per_node) or NODE_RANKS)
    topology = _cut(bootstrap.nodes([card.place for card in cards]), limit)
    if "xpmem" in chosen.single_copy:
        xpmem.start()
    with contextlib.ExitStack() as descriptors:
        topology = _share_segments(bootstrap, context, topology, descriptors)
        members = topology.nodes[topology.node_of[bootstrap.rank]]
        mates = [cards[rank] for rank in members]
        single_copy = _probe(bootstrap, context, members, mates, chosen.single_copy)
    status.mechanisms = sum(1 << TRANSPORTS.index(name) for name in single_copy)
    _form_groups(context, [card.cache_group for card in mates])
    _lend_communicators(bootstrap, status, topology)
    status.bequeaths = usual and len(topology.nodes) == 1
    return Connection(topology, agreed, single_copy)


def _card(bootstrap: Bootstrap, spare: int) -> Card:
    found: bytes | ValueError
    try:
        chosen = settings.read()
        bootstrap.timeout = chosen.timeout
        found = policy.find(chosen) if bootstrap.rank == 0 else b""
    except ValueError as error:
        found = error
    cpus = machine.affinity()
    group = machine.cache_group(cpus) if bootstrap.size >= GROUPS_FROM else None
    return Card(bootstrap.place(), machine.host(), machine.pid_namespace(), cpus, group, spare, found)


def _cut(labels: Sequence[Hashable], limit: int) -> Topology:
    """Each run of `limit` ranks with one label is a node."""
    seen = Counter[Hashable]()
    runs = []
    for label in labels:
        runs.append((label, seen[label] // limit))
        seen[label] += 1
    return Topology(number(runs))


def _share_segments(bootstrap: Bootstrap, context: Any, topology: Topology, keep: contextlib.ExitStack) -> Topology:
    """Returns the topology in which the ranks of a node that got no segment are each a node."""
    members = topology.nodes[topology.node_of[bootstrap.rank]]
    lacking = {node for node, ranks in enumerate(topology.nodes) if len(ranks) > 1}
    for make in segment.MAKERS:
        if not lacking:
            break
        wanted = topology.node_of[bootstrap.rank] in lacking
        attached = _try_segment(bootstrap, context, members if wanted else (), make, keep)
        lacking = {node for node in lacking if not all(attached[rank] for rank in topology.nodes[node])}
        if topology.node_of[bootstrap.rank] in lacking:
            lib.context_detach(context)
    if not lacking:
        return topology
    return Topology(number((node, rank if node in lacking else -1) for rank, node in enumerate(topology.node_of)))


def _try_segment(
    bootstrap: Bootstrap, context: Any, members: Sequence[int], make: segment.Maker, keep: contextlib.ExitStack
) -> list[bool]:
    """Whether each rank has attached. A rank with no `members` only keeps in step."""
    area, offer, attached = lib.context_area_bytes(), None, False
    with contextlib.ExitStack() as making:
        if members and members[0] == bootstrap.rank:
            with contextlib.suppress(OSError):
                offer = tuple(making.enter_context(make(area * len(members))))
        offers: list[Any] = bootstrap.allgather(offer)
        if members and offers[members[0]]:
            with contextlib.suppress(OSError):
                descriptor = segment.accept(
                    segment.Offer(*offers[members[0]]), members.index(bootstrap.rank) * area, area
                )
                keep.callback(os.close, descriptor)
                attached = not lib.context_attach(context, descriptor, members, len(members), FIRST_STEP)
        return bootstrap.allgather(attached)


def _probe(
    bootstrap: Bootstrap, context: Any, members: Sequence[int], mates: list[Card], allowed: tuple[str, ...]
) -> tuple[str, ...]:
    """The mechanisms that work between all members. Each tries them on the next one."""
    shares_pids = mates[0].pid_namespace is not None and len({(c.host, c.pid_namespace) for c in mates}) == 1
    working: list[str] = []
    if len(members) > 1:
        possible = [name for name in allowed if shares_pids or name == "xpmem"]
        working = [name for name in possible if lib.remote_probe(context, TRANSPORTS.index(name))]
        if shares_pids:
            lib.context_watch_processes(context)
    found = bootstrap.allgather(working)
    return tuple(name for name in working if all(name in found[rank] for rank in members))


def _form_groups(context: Any, labels: list[int | None]) -> None:
    if len(labels) >= GROUPS_FROM and None not in labels and 1 < len(set(labels)) <= len(labels) // 2:
        lib.context_set_groups(context, ffi.new("int[]", number(labels)))


def _lend_communicators(bootstrap: Bootstrap, status: Any, topology: Topology) -> None:
    if bootstrap.comm is None:
        if len(topology.nodes) > 1:
            raise Refusal(Error("without an MPI launcher, all ranks must be able to share memory, and these can't"))
        return
    status.comm = handle_of(bootstrap.comm)
    if len(topology.nodes) > 1:
        # A split, unlike a duplicate, doesn't copy the user's attributes. The engine frees it.
        status.network = handle_of(bootstrap.comm.Split(0, bootstrap.rank))


def handle_of(thing: Any) -> int:
    """An mpi4py object's handle, without the sign extension that MPICH's ints get."""
    from mpi4py import MPI

    return int(thing.handle & (1 << 8 * MPI._sizeof(thing)) - 1)
