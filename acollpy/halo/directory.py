"""Finds out which rows each pair of ranks shares.

Every id has a *home*, a rank given by a hash. Owners register their ids at home, and the ranks that need an id ask
there. So a rank holds its own ids and about an even share of the others, however they are numbered.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from acollpy.fallback import portable
from acollpy.halo import rows
from acollpy.model.errors import Error
from acollpy.runtime import engine

if TYPE_CHECKING:
    from mpi4py import MPI

Integers: TypeAlias = NDArray[np.int64]

calls: Any = engine.calls if engine.AVAILABLE else portable


class IdError(Error, ValueError):
    """The ranks' ids don't fit together."""


class Side(NamedTuple):
    """Rows of x in the order of the ranks that share them, and how many each rank does."""

    rows: Integers
    counts: Integers


class Pattern(NamedTuple):
    owned: int
    served: Side
    halo: Side


def find_pattern(comm: "MPI.Comm", owned_ids: object, halo_ids: object) -> Pattern:
    """Collective, and so are its errors."""
    problem: Exception | None = None
    try:
        owned, halo = _read_ids(owned_ids, "owned_ids", comm), _read_ids(halo_ids, "halo_ids", comm)
    except (TypeError, ValueError) as error:
        problem = error
    _raise_on_all(comm, problem)
    show = _agree_on_sign(comm, owned, halo)
    owned, halo = owned.astype(np.int64), halo.astype(np.int64)

    registering = _group(_home(owned, comm.size), comm.size)
    registered, counts = _send(comm, np.column_stack([owned[registering.rows], registering.rows]), registering.counts)
    order = np.argsort(registered[:, 0], kind="stable")
    ids, owners, places = registered[order, 0], _senders(counts)[order], registered[order, 1]
    _raise_on_all(comm, _owned_twice(ids, owners, show))

    asking = _group(_home(halo, comm.size), comm.size)
    asked, counts = _send(comm, halo[asking.rows], asking.counts)
    found = np.searchsorted(ids, asked)
    _raise_on_all(comm, _owned_by_nobody(ids, asked, found, counts, show))
    answers = np.empty((len(halo), 2), np.int64)
    answers[asking.rows] = _send(comm, np.column_stack([owners[found], places[found]]), counts)[0]

    wanted = _group(answers[:, 0], comm.size)
    served = Side(*_send(comm, answers[wanted.rows, 1], wanted.counts))
    return Pattern(len(owned), served, Side(wanted.rows + len(owned), wanted.counts))


def _read_ids(given: Any, name: str, comm: "MPI.Comm") -> NDArray[Any]:
    where = f"{name} of rank {comm.rank}"
    try:
        ids = np.asarray(rows.on_device(given).get() if hasattr(given, "__cuda_array_interface__") else given)
    except ValueError:
        raise ValueError(f"{where} must be a flat sequence of integers") from None
    if ids.size and ids.dtype.kind not in "iu":
        what = f"dtype {ids.dtype}" if ids.ndim else f"a {type(given).__name__}"
        raise TypeError(f"{where} must be a sequence of integers that fit 64 bits, not {what}")
    if ids.ndim != 1:
        raise ValueError(f"{where} must be a flat sequence of integers, but has the shape {ids.shape}")
    return ids if ids.size else np.empty(0, np.int64)


def _agree_on_sign(comm: "MPI.Comm", *ids: NDArray[Any]) -> Callable[[int], int]:
    """Ids travel as int64, in which those from 2**63 look negative. Returns how to get the user's number back."""
    ranks_with = np.array([any(a.min(initial=0) < 0 for a in ids), any(int(a.max(initial=0)) >> 63 for a in ids)], int)
    calls.allreduce(comm, ranks_with, ranks_with)
    if ranks_with.all():
        raise IdError("some ids are negative and some are 2**63 or more; all must fit int64, or all uint64")
    return (lambda number: int(number) % 2**64) if ranks_with[1] else int


def _home(ids: Integers, size: int) -> Integers:
    """Fibonacci hashing, which also spreads ids that share a stride."""
    mixed = ids.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    return (mixed * np.uint64(size) >> np.uint64(32)).astype(np.int64)


def _group(ranks: Integers, size: int) -> Side:
    narrow = ranks.astype(np.min_scalar_type(size))  # NumPy sorts short integers in linear time.
    return Side(np.argsort(narrow, kind="stable").astype(np.int64), np.bincount(ranks, minlength=size).astype(np.int64))


def _senders(counts: Integers) -> Integers:
    return np.repeat(np.arange(len(counts)), counts)


def _send(comm: "MPI.Comm", items: Integers, counts: Integers) -> tuple[Integers, Integers]:
    """Give rank k the next `counts[k]` items. Returns those that arrive, and how many came from each rank."""
    arriving = np.empty_like(counts)
    calls.alltoall(comm, counts, arriving)
    arrived = np.empty((arriving.sum(), *items.shape[1:]), np.int64)
    width = items.shape[1] if items.ndim == 2 else 1
    calls.alltoallv(comm, [np.ascontiguousarray(items), counts * width], [arrived, arriving * width])
    return arrived, arriving


def _owned_twice(ids: Integers, owners: Integers, show: Callable[[int], int]) -> IdError | None:
    repeats = np.flatnonzero(ids[1:] == ids[:-1])
    if not repeats.size:
        return None
    first, second = owners[repeats[0] : repeats[0] + 2]
    who = f"twice by rank {first}" if first == second else f"by both rank {first} and rank {second}"
    return IdError(f"id {show(ids[repeats[0]])} is owned {who}. Each id may be in owned_ids once, on one rank.")


def _owned_by_nobody(
    ids: Integers, asked: Integers, found: Integers, counts: Integers, show: Callable[[int], int]
) -> IdError | None:
    missing = np.flatnonzero(ids.take(found, mode="clip") != asked) if ids.size else np.arange(len(asked))
    if not missing.size:
        return None
    number, rank = show(asked[missing[0]]), _senders(counts)[missing[0]]
    return IdError(f"id {number} is in halo_ids of rank {rank}, but no rank owns it. It must be in some owned_ids.")


def _raise_on_all(comm: "MPI.Comm", problem: Exception | None) -> None:
    """Every rank raises the problem of the lowest rank that has one."""
    from mpi4py import MPI

    first = np.array([comm.size if problem is None else comm.rank])
    calls.allreduce(comm, first, first, MPI.MIN)
    if first[0] < comm.size:
        raise comm.bcast(problem, root=int(first[0]))
