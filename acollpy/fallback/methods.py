"""mpi4py's own methods of communicators, whatever the drop-in has put in their place."""

from collections.abc import Callable
from typing import Any

from mpi4py import MPI

# The drop-in imports this module before it changes anything.
_METHODS = {cls: dict(vars(cls)) for cls in (MPI.Intracomm, MPI.Comm)}


def original(name: str) -> Callable[..., Any]:
    """The method of intracommunicators with this name. It takes the communicator first."""
    method: Callable[..., Any] = _METHODS[MPI.Intracomm].get(name) or _METHODS[MPI.Comm][name]
    return method
