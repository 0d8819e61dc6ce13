"""Puts acoll's methods in mpi4py's own types, through which every route to a communicator leads."""

import contextlib
import functools
import sys
from typing import Any

import mpi4py
from mpi4py import MPI

import acollpy.fallback.methods  # noqa: F401  It notes mpi4py's methods, and must come first.
from acollpy.runtime.engine import calls

Members = dict[type, dict[str, Any]]

# The interpreter's caches borrow these, and a refused patch puts them back.
_replaced: list[Members] = []


def methods_for(cls: type) -> dict[str, Any]:
    """acoll's collectives that this class of communicators has."""
    return {name: method for name, method in calls.methods_for(cls).items() if hasattr(cls, name)}


@functools.cache
def patch_requests() -> bool:
    """Let MPI.Request's methods complete acoll's requests too. False if acoll must keep out of mpi4py's methods."""
    if lacking := _lacking():
        return _give_up(f"it lacks {lacking}")
    return _patch({MPI.Request: calls.request_methods(MPI.Request)})


@functools.cache
def patch_communicators() -> bool:
    own = {cls: {n: m for n, m in methods_for(cls).items() if n in vars(cls)} for cls in (MPI.Comm, MPI.Intracomm)}
    return patch_requests() and _patch(own)


def _lacking() -> str | None:
    """A private part of mpi4py that the engine needs, and that this version doesn't have."""
    exported = getattr(MPI, "__pyx_capi__", {})
    absent = [name for name in ("_sizeof", "_addressof") if not hasattr(MPI, name)]
    absent += [
        name
        for name in ("PyMPIComm_Get", "PyMPIDatatype_Get", "PyMPIRequest_Get", "PyMPIRequest_New")
        if name not in exported
    ]
    return next(iter(absent), None)


def _patch(members: Members) -> bool:
    """All of them, or none."""
    before = {cls: {name: vars(cls)[name] for name in new if name in vars(cls)} for cls, new in members.items()}
    _replaced.append(before)
    if any(len(before[cls]) < len(new) for cls, new in members.items()):
        return _give_up("its methods are not in the usual classes")
    seen = _lookups(members)
    for cls, new in members.items():
        calls.update_type(cls, new)
    if all(old != new for old, new in zip(seen, _lookups(members), strict=True)):
        return True
    for cls, old in before.items():
        calls.update_type(cls, old)
    return _give_up("a change to its types has no effect")


def _lookups(members: Members) -> list[object]:
    """What the interpreter finds under each name, by way of its caches."""
    return [getattr(cls, name) for cls, new in members.items() for name in new]


def _give_up(reason: str) -> bool:
    """The ranks of a job have the same versions, so one speaks for all."""
    if not (MPI.Is_initialized() and not MPI.Is_finalized() and MPI.COMM_WORLD.Get_rank()):
        versions = f"mpi4py {mpi4py.__version__} on Python {sys.version.split()[0]}"
        with contextlib.suppress(OSError, ValueError):
            print(f"acoll: can't speed up {versions}: {reason}. Its calls go to the MPI library.", file=sys.stderr)
    return False
