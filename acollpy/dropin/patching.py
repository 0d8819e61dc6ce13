"""Puts acoll's methods in mpi4py's own types, through which every route to a communicator leads."""

from __future__ import annotations

import contextlib
import functools
import sys

import mpi4py
from mpi4py import MPI

from acollpy.dropin import messages
from acollpy.fallback import methods
from acollpy.runtime.engine import calls, ffi, lib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Members = dict[type, dict[str, Any]]

_WAITS = ("wait", "test", "get_status")
# The interpreter's caches borrow these, and a refused patch puts them back.
_replaced: list[Members] = []


def methods_for(cls: type) -> dict[str, Any]:
    """acoll's stand-ins for the collectives that this class of communicators has."""
    return {name: method for name, method in _stand_ins().items() if hasattr(cls, name)}


@functools.cache
def _stand_ins() -> dict[str, Any]:
    names = {*vars(MPI.Comm), *vars(MPI.Intracomm), *vars(MPI.Topocomm)}
    return {
        name: method for name in names if name[0] != "_" and (method := calls.stand_in(name, methods.unwrapped(name)))
    }


@functools.cache
def patch_requests() -> bool:
    """Have mpi4py's calls of MPI come to libacoll. False if acoll must keep out of mpi4py's methods."""
    exported = getattr(MPI, "__pyx_capi__", {})
    absent = [name for name in ("_sizeof", "_addressof") if not hasattr(MPI, name)]
    absent += [f"PyMPI{name}" for name in methods.CAPSULES if f"PyMPI{name}" not in exported]
    if absent:
        return _give_up(f"it lacks {absent[0]}")
    if obstacle := lib.mpi_obstacle():
        return _give_up(f"acoll can't use its MPI library: {ffi.string(obstacle).decode()}")
    if not lib.redirect_loaded():
        return _give_up("its calls of MPI can't be redirected")
    methods.bypass = calls.bypass
    calls.preload_rules()
    waits = {name: method for name, method in vars(MPI.Request).items() if name.lower().startswith(_WAITS)}
    return _patch({MPI.Request: {name: _completing(method) for name, method in waits.items()}})


def _completing(method: Any) -> Any:
    if isinstance(method, classmethod):
        return classmethod(calls.stand_in(None, method.__func__))
    return calls.stand_in(None, method)


@functools.cache
def patch_communicators() -> bool:
    if lib.mpi_tolerates_faults() or not patch_requests():
        return False
    classes: list[type] = [MPI.Comm, MPI.Intracomm, MPI.Topocomm]
    own = {cls: {name: method for name, method in methods_for(cls).items() if name in vars(cls)} for cls in classes}
    own[MPI.Comm]["Revoke"] = _followed_by(methods.unwrapped("Revoke"), _abandon)
    for cls, stand_ins in messages.stand_ins().items():
        own.setdefault(cls, {}).update(stand_ins)
    return _patch(own)


def _abandon(comm: MPI.Comm) -> None:
    """Only the library knows that a communicator has been revoked. Ranks that wait in the engine see this one leave."""
    from acollpy.model.errors import Error
    from acollpy.runtime.context import find

    with contextlib.suppress(Error):
        if context := find(comm):
            context.leave()
        calls.exclude(comm)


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
            print(f"acoll: can't speed up {versions}: {reason}. Its methods stay as they are.", file=sys.stderr)
    return False
