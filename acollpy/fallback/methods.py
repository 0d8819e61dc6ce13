"""mpi4py's own methods of communicators, whatever the drop-in has put in their place."""

import functools
from collections.abc import Callable
from typing import Any

import mpi4py
from mpi4py import MPI

# The drop-in imports this module before it changes anything.
_METHODS = {cls: dict(vars(cls)) for cls in (MPI.Topocomm, MPI.Intracomm, MPI.Comm)}
# The functions of its C interface that the extension calls.
CAPSULES = ("Comm_Get", "Datatype_Get", "Op_Get", "Request_New")
# mpi4py has just taken these, and ignores it if the names are bound anew.
PICKLE, FAST_REDUCE = MPI.pickle, mpi4py.rc.fast_reduce not in (False, "no")
# Set once mpi4py's calls of MPI come to acoll. It calls a method so that they don't.
bypass: Callable[..., Any] | None = None


def unwrapped(name: str) -> Callable[..., Any]:
    """The method of intracommunicators with this name. It takes the communicator first."""
    method: Callable[..., Any] = next(own[name] for own in _METHODS.values() if name in own)
    return method


def original(name: str) -> Callable[..., Any]:
    """The same, and it reaches the MPI library."""
    return functools.partial(bypass, unwrapped(name)) if bypass else unwrapped(name)
