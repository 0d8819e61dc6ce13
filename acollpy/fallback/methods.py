"""mpi4py's own methods of communicators, whatever the drop-in has put in their place."""

import functools
from collections.abc import Callable
from typing import Any

import mpi4py
from mpi4py import MPI

# The drop-in imports this module before it changes anything.
_METHODS = {cls: dict(vars(cls)) for cls in (MPI.Intracomm, MPI.Comm)}
# mpi4py has just taken these, and ignores it if the names are bound anew.
PICKLE, FAST_REDUCE = MPI.pickle, mpi4py.rc.fast_reduce not in (False, "no")
# Set once mpi4py's calls of MPI come to acoll. It calls a method so that they don't.
bypass: Callable[..., Any] | None = None


def unwrapped(name: str) -> Callable[..., Any]:
    """The method of intracommunicators with this name. It takes the communicator first."""
    method: Callable[..., Any] = _METHODS[MPI.Intracomm].get(name) or _METHODS[MPI.Comm][name]
    return method


def original(name: str) -> Callable[..., Any]:
    """The same, and it reaches the MPI library."""
    return functools.partial(bypass, unwrapped(name)) if bypass else unwrapped(name)
