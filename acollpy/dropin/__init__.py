"""Makes the collectives of unchanged mpi4py programs go through acoll."""

from typing import TYPE_CHECKING, TypeVar

from acollpy.runtime import engine

if TYPE_CHECKING:
    from mpi4py import MPI

__all__ = ["install", "wrap"]

Comm = TypeVar("Comm", bound="MPI.Comm")


def wrap(comm: Comm) -> Comm:
    """The same communicator, with collectives that go through acoll, as do those of communicators made from it.

    This is a local call, but every rank of the communicator must use a wrapped one for the same calls.
    """
    from mpi4py import MPI

    if not isinstance(comm, MPI.Comm):
        raise TypeError(f"comm must be an mpi4py communicator, not {type(comm)!r}")
    if not engine.AVAILABLE:
        return comm
    from acollpy.dropin import communicators

    return communicators.wrap(comm)


def install() -> None:
    """Replace MPI.COMM_WORLD by a wrapped one. References taken earlier stay as they were."""
    if engine.AVAILABLE:
        from acollpy.dropin import communicators

        communicators.install()
