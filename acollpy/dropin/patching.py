"""Puts acoll's methods in mpi4py's own types, through which every route to a communicator leads."""

from __future__ import annotations

import contextlib
import functools
import os
import sys

import mpi4py
from mpi4py import MPI

from acollpy.dropin import programs
from acollpy.fallback.methods import original
from acollpy.runtime import presence
from acollpy.runtime.engine import calls, ffi, lib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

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
    calls.set_originals({name: original(name) for name in methods_for(MPI.Intracomm)})
    return _patch({MPI.Request: calls.request_methods(MPI.Request)})


@functools.cache
def patch_communicators() -> bool:
    classes: list[type] = [MPI.Comm, MPI.Intracomm]
    own = {cls: {name: method for name, method in methods_for(cls).items() if name in vars(cls)} for cls in classes}
    own[MPI.Comm]["Revoke"] = _followed_by(original("Revoke"), _abandon)
    if _tolerates_faults() or not (patch_requests() and _patch(own)):
        return False
    if labels := programs.labels():
        calls.set_programs(labels)
    after_init(presence.watch_finalize)
    return True


def _tolerates_faults() -> bool:
    """Such a job counts on the library's own errors when a rank dies."""
    values = (os.environ.get(name, "").lower() for name in ("OMPI_MCA_mpi_ft_enable", "MPIR_CVAR_ENABLE_FT"))
    return any(value in ("1", "true", "yes", "on") for value in values)


def _abandon(comm: MPI.Comm) -> None:
    """Only the library knows that a communicator has been revoked. Ranks that wait in the engine see this one leave."""
    from acollpy.model.errors import Error

    with contextlib.suppress(Error):
        if context := calls.owner_of(comm):
            context.leave()
        calls.exclude(comm)


def _lacking() -> str | None:
    """A private part of mpi4py that the engine needs, and that this version doesn't have."""
    exported = getattr(MPI, "__pyx_capi__", {})
    absent = [name for name in ("_sizeof", "_addressof") if not hasattr(MPI, name)]
    functions = (f"PyMPI{name}" for name in ("Comm_Get", "Datatype_Get", "Request_Get", "Request_New"))
    absent += [name for name in functions if name not in exported]
    if missing := lib.mpi_find(os.fsencode(MPI.__file__)):
        absent.append(ffi.string(missing).decode())
    return next(iter(absent), None)


def after_init(action: Callable[[], None]) -> None:
    """Call `action` as soon as MPI has been initialised, unless compiled code does that."""
    if MPI.Is_initialized():
        action()
        return
    for name in ("Init", "Init_thread"):
        setattr(MPI, name, _followed_by(getattr(MPI, name), lambda *_: action()))


def _followed_by(function: Callable[..., Any], action: Callable[..., None]) -> Callable[..., Any]:
    """`action` gets the positional arguments too."""

    @functools.wraps(function)
    def both(*arguments: Any, **keywords: Any) -> Any:
        result = function(*arguments, **keywords)
        action(*arguments)
        return result

    return both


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
