"""Sets up a node: finds its ranks, shares a segment and tries the one-copy mechanisms. Later communicators of the same
ranks take all that over in C. Every rank takes each step, and all agree on its outcome."""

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
from acollpy.runtime.bootstrap import Bootstrap, handle_of, world_is_local
from acollpy.runtime.engine import calls, ffi, lib

# Addresses only: a page takes memory when a communicator needs it.
_ARENA_BYTES, _SEGMENT_BYTES = 1 << 30, 8 << 30
# Of what a limit leaves of the address space, or of a file's length.
_SHARE_OF_LIMIT = 16

# Peers may have seen the areas of a set-up that was given up.
_abandoned: list[object] = []


class Card(NamedTuple):
    """What a rank tells the others first."""

    host: str
    pid_namespace: int | None
    affinity: int
    cache_group: int | None
    room: int
    token: int
    policy: policy.Found | ValueError | None  # Rank 0's, or any rank's complaint.


class Node(NamedTuple):
    engine: Any  # The `struct node`.
    policy: policy.Policy
    single_copy: tuple[str, ...]
    choices: dict[bytes, object]  # For cext/python/binding.c.


class Refusal(Exception):
    """All ranks leave the set-up together, with the error in `args[0]`, and may try again."""


def set_up(bootstrap: Bootstrap, context: Any) -> Node:
    """Make a node, and attach a new `struct context` to it."""
    own_settings = lib.connect_settings()
    # A plain tuple pickles shorter.
    cards = list(map(Card._make, bootstrap.allgather(tuple(_card(bootstrap)))))
    for card in cards:
        if isinstance(card.policy, ValueError):
            raise Refusal(card.policy)
    found = cards[0].policy
    assert isinstance(found, policy.Found)
    agreed = policy.unpack(found.packed)
    chosen = agreed.settings
    bootstrap.timeout = chosen.timeout
    limit = min(lib.NODE_RANKS, (bootstrap.comm is not None and chosen.ranks_per_node) or lib.NODE_RANKS)
    wanted = _cut(bootstrap.nodes([card.host for card in cards]), limit)
    if "xpmem" in chosen.single_copy and bootstrap.size > 1:
        xpmem.start()
    engine, topology, areas = _share_segments(bootstrap, context, wanted, cards)
    _abandoned.append(engine)
    if bootstrap.comm is None and len(topology.nodes) > 1:
        lib.context_drop_area(context)
        _abandoned.remove(engine)
        raise Refusal(Error(f"{bootstrap.needs_one_node}, all ranks must be able to share memory, and these can't"))

    members, rules = topology.nodes[topology.node_of[bootstrap.rank]], lib.node_rules(engine)
    namespaces = {(cards[rank].host, cards[rank].pid_namespace) for rank in members}
    rules.watches_processes = len(namespaces) == 1 and cards[bootstrap.rank].pid_namespace is not None
    possible = [name for name in chosen.single_copy if rules.watches_processes or name == "xpmem"]
    single_copy = _probe(bootstrap, engine, members, possible)
    rules.mechanisms = sum(1 << TRANSPORTS.index(name) for name in single_copy)
    rules.crowded = machine.is_crowded([card.affinity for card in cards if card.host == machine.host()])
    rules.timeout, rules.warn_after = chosen.timeout or 0, failures.WARN_AFTER
    rules.check, rules.reproducible = chosen.check, chosen.reproducible
    if not lib.context_attach(context, list(range(bootstrap.size)), areas):
        raise Error("a rank posted an offset that is out of bounds")
    if bootstrap.comm is not None:
        _lend_communicators(bootstrap, lib.context_status(context), topology)

    node = Node(engine, agreed, single_copy, {})
    # A node that lacks something which the next set-up may get doesn't serve later communicators.
    whole = topology == wanted and (bootstrap.comm is not None or not chosen.ranks_per_node)
    paths = map(os.fsencode, found.paths)
    if (
        whole
        and bootstrap.size > 1
        and bootstrap.offers
        and lib.connect_allow(context, own_settings, found.stamp, *paths)
    ):
        calls.offer_node(node, int(ffi.cast("intptr_t", engine)), node.choices, world_is_local())
    _abandoned.remove(engine)
    return node


def _card(bootstrap: Bootstrap) -> Card:
    found: policy.Found | ValueError | None
    try:
        chosen = settings.read()
        bootstrap.timeout = chosen.timeout
        found = policy.find(chosen) if bootstrap.rank == 0 else None
    except ValueError as error:
        found = error
    cpus = machine.affinity()
    group = machine.cache_group(cpus) if bootstrap.size >= lib.GROUPS_FROM else None
    room = min(_SEGMENT_BYTES, machine.mappable_bytes() // _SHARE_OF_LIMIT)
    return Card(machine.host(), machine.pid_namespace(), cpus, group, room, int.from_bytes(os.urandom(8)) | 1, found)


def _cut(labels: Sequence[Hashable], limit: int) -> Topology:
    """Each run of `limit` ranks with one label is a node."""
    seen = Counter[Hashable]()
    runs = []
    for label in labels:
        runs.append((label, seen[label] // limit))
        seen[label] += 1
    return Topology(number(runs))


def _share_segments(
    bootstrap: Bootstrap, context: Any, topology: Topology, cards: list[Card]
) -> tuple[Any, Topology, list[int]]:
    """The `struct node`, and every rank's area. The ranks of a node that gets no segment each become a node."""
    attempts = [0] * bootstrap.size
    while True:
        engine = lib.node_create(cards[0].token, bootstrap.rank, bootstrap.size, topology.node_of)
        if not engine:
            raise MemoryError
        _abandoned.append(engine := ffi.gc(engine, lib.node_destroy))
        members = topology.nodes[topology.node_of[bootstrap.rank]]
        make = segment.MAKERS[attempts[bootstrap.rank]] if len(members) > 1 else None
        areas = _try_segment(bootstrap, context, engine, {rank: cards[rank] for rank in members}, make)
        _abandoned.remove(engine)
        if all(areas):
            return engine, topology, areas
        lib.context_drop_area(context)
        lacking = {topology.node_of[rank] for rank, area in enumerate(areas) if not area}
        attempts = [tried + (node in lacking) for tried, node in zip(attempts, topology.node_of, strict=True)]
        alone = (rank if tried >= len(segment.MAKERS) else -1 for rank, tried in enumerate(attempts))
        topology = Topology(number(zip(topology.node_of, alone, strict=True)))


def _try_segment(
    bootstrap: Bootstrap, context: Any, engine: Any, members: dict[int, Card], make: segment.Maker | None
) -> list[int]:
    """Each rank's area, or 0 if it has none. A rank with no `make` needs no segment, and only keeps in step."""
    count, leader, offer = len(members), min(members), None
    share = min(_ARENA_BYTES, min(card.room for card in members.values()) // count)
    arena = max(share // lib.GRAIN * lib.GRAIN, lib.node_least_arena(count))
    groups = [card.cache_group for card in members.values()]
    group = -1 if None in groups else groups.index(members[bootstrap.rank].cache_group)
    with contextlib.ExitStack() as making:
        if make and leader == bootstrap.rank:
            with contextlib.suppress(OSError):
                offer = tuple(making.enter_context(make(lib.node_file_bytes(count, arena))))
        offers: list[Any] = bootstrap.allgather(offer)
        mapped = make is None
        if make and offers[leader]:
            with contextlib.suppress(OSError):
                mapped = not lib.node_map(engine, segment.accept(segment.Offer(*offers[leader])), arena, group)
        return bootstrap.allgather(lib.context_take_area(context, engine) if mapped else 0)


def _probe(bootstrap: Bootstrap, engine: Any, members: Sequence[int], possible: list[str]) -> tuple[str, ...]:
    """The mechanisms that work between all members. Each tries them on the next one."""
    working = [name for name in possible if len(members) > 1 and lib.node_probe(engine, TRANSPORTS.index(name))]
    found = bootstrap.allgather(working)
    return tuple(name for name in working if all(name in found[rank] for rank in members))


def _lend_communicators(bootstrap: Bootstrap, status: Any, topology: Topology) -> None:
    assert bootstrap.comm is not None
    status.comm = handle_of(bootstrap.comm)
    if len(topology.nodes) > 1:
        # A split, unlike a duplicate, doesn't copy the user's attributes. The engine frees it.
        status.network = handle_of(bootstrap.comm.Split(0, bootstrap.rank))
