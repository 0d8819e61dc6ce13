"""The subclasses of mpi4py's communicators that `acoll.wrap` hands out."""

import contextlib
import functools
import types
from collections.abc import Callable
from typing import Any, TypeVar

from mpi4py import MPI

from acollpy.dropin import patching
from acollpy.runtime.engine import ffi

Comm = TypeVar("Comm", bound=MPI.Comm)

# The methods that return one of mpi4py's own classes, whatever the class of `self`. Spawn, Accept and Connect are left
# out: their other side is another job, which may not run under acoll. So is Ishrink, whose handle arrives later.
_CONSTRUCTORS = (
    *("Create", "Create_group", "Split", "Split_type", "Shrink", "Merge", "Sub"),
    *("Create_cart", "Create_graph", "Create_dist_graph", "Create_dist_graph_adjacent", "Create_intercomm"),
)
_KINDS = (MPI.Cartcomm, MPI.Graphcomm, MPI.Distgraphcomm, MPI.Topocomm, MPI.Intracomm, MPI.Intercomm, MPI.Comm)


def wrap(comm: Comm) -> Comm:
    if isinstance(comm, _WRAPPED):
        return comm
    given: type = type(comm)
    kind = next(kind for kind in _KINDS if isinstance(comm, kind))
    wrapped: Comm = kind.__new__(_class_for(given))
    # The copy constructor would ask MPI about the handle, which is an error before MPI.Init and after MPI.Finalize.
    ffi.memmove(_handle_in(wrapped), _handle_in(comm), MPI._sizeof(comm))
    if given is not kind:
        _copy_attributes(comm, wrapped)
    return wrapped


def _handle_in(comm: MPI.Comm) -> Any:
    return ffi.cast("void *", MPI._addressof(comm))


def _copy_attributes(source: object, target: object) -> None:
    if hasattr(source, "__dict__"):
        target.__dict__ = source.__dict__
    for cls in type(source).__mro__:
        for slot in vars(cls).values():
            if isinstance(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    slot.__set__(target, slot.__get__(source))


def _reduce(comm: MPI.Comm) -> Any:
    _, (_, predefined) = MPI.Comm.__reduce__(comm)  # type: ignore[str-unpack]
    return wrap, (predefined,)


def _free(comm: MPI.Comm) -> None:
    """Like mpi4py's own constants, a predefined communicator ignores this."""
    if comm not in (MPI.COMM_WORLD, MPI.COMM_SELF):
        MPI.Comm.free(comm)


def _carrying(constructor: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(constructor)
    def construct(*arguments: Any, **keywords: Any) -> Any:
        return wrap(constructor(*arguments, **keywords))

    return construct


def _subclass(kind: type) -> type:
    members = {name: _carrying(getattr(kind, name)) for name in _CONSTRUCTORS if hasattr(kind, name)}
    cls = type(kind.__name__, (kind,), {"__slots__": (), "__reduce__": _reduce, "free": _free, **members})
    # petsc4py knows a communicator by the module of its class.
    cls.__doc__, cls.__module__ = kind.__doc__, kind.__module__
    for name, method in patching.methods_for(cls).items():
        setattr(cls, name, method)
    return cls


_CLASSES = {kind: _subclass(kind) for kind in _KINDS}
_WRAPPED = tuple(_CLASSES.values())


@functools.cache
def _class_for(cls: type) -> Any:
    """A program's own subclass comes first, so that its methods stay in force and reach acoll's through super()."""
    ours = next(_CLASSES[kind] for kind in _KINDS if issubclass(cls, kind))
    if cls in _CLASSES:
        return ours
    return type(cls)(cls.__name__, (cls, ours), {"__slots__": (), "__module__": cls.__module__})
