"""Makes the collectives of unchanged mpi4py programs go through acoll."""

from typing import TYPE_CHECKING, TypeVar

from acollpy.runtime import engine

if TYPE_CHECKING:
    from mpi4py import MPI

__all__ = ["install", "wrap"]

Comm = TypeVar("Comm", bound="MPI.Comm")
_installed = False


def wrap(comm: Comm) -> Comm:
    """The same communicator, with collectives that go through acoll, as do those of communicators made from it.

    This is a local call, but every rank of the communicator must use a wrapped one for the same calls.
    """
    from mpi4py import MPI

    if not isinstance(comm, MPI.Comm):
        raise TypeError(f"comm must be an mpi4py communicator, not {type(comm)!r}")
    if not engine.AVAILABLE or _installed:
        return comm
    from acollpy.dropin import patching, wrapping

    return wrapping.wrap(comm) if patching.patch_requests() else comm


def install() -> None:
    """From now on, the collectives of every communicator of this process go through acoll."""
    global _installed
    if engine.AVAILABLE:
        from acollpy.dropin import patching

        _installed = patching.patch_communicators()
