"""Makes the collectives of unchanged mpi4py programs go through acoll."""

from __future__ import annotations

import os

from acollpy.runtime import engine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeVar

    from mpi4py import MPI

    Comm = TypeVar("Comm", bound=MPI.Comm)

_installed = False


def is_disabled() -> bool:
    if not (text := os.environ.get("ACOLL_DISABLE", "").strip()):
        return False
    from acollpy.runtime.settings import switch

    return switch("ACOLL_DISABLE", text)


def _check(comm: object) -> None:
    from mpi4py import MPI

    if not isinstance(comm, MPI.Comm):
        raise TypeError(f"comm must be an mpi4py communicator, not {type(comm)!r}")


def wrap(comm: Comm) -> Comm:
    """The same communicator, with collectives that go through acoll, as do those of communicators made from it.

    This is a local call, but every rank of the communicator must use a wrapped one for the same calls.
    """
    _check(comm)
    if not engine.AVAILABLE or _installed:
        return comm
    from acollpy.dropin import patching

    if not patching.patch_requests():
        return comm
    from acollpy.dropin import wrapping

    return wrapping.wrap(comm)


def exclude(comm: Comm) -> Comm:
    """Leave this communicator's collectives to the MPI library for good, and return it.

    For one that is shared with ranks that don't run under acoll. This is a local call, which every rank under acoll
    must make between the same two collectives. Communicators made from it are not excluded.
    """
    _check(comm)
    if engine.AVAILABLE:
        engine.calls.exclude(comm)
    return comm


def serve_compiled_code() -> None:
    """Have the libraries that are loaded from now on call libacoll. This imports nothing of MPI."""
    from acollpy.dropin import programs

    if labels := programs.labels():
        engine.lib.communicator_set_programs(programs.as_runs(labels).encode())
    engine.lib.redirect_later_loads()


def install() -> None:
    """From now on, the collectives of every communicator of this process go through acoll."""
    global _installed
    if engine.AVAILABLE and not is_disabled():
        from acollpy.dropin import patching

        serve_compiled_code()
        _installed = patching.patch_communicators()
