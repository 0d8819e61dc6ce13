"""What cext/python asks of Python in calls that Python makes. The engine's own questions go to runtime/hooks.py."""

import copyreg
import functools
import pickle
from typing import TYPE_CHECKING, Any, NoReturn

from mpi4py import MPI

from acollpy.fallback.methods import CAPSULES, FAST_REDUCE, PICKLE, unwrapped
from acollpy.model import elements
from acollpy.model.arguments import Arguments
from acollpy.model.collectives import NAMES, ROWS
from acollpy.model.elements import refuse_elements, refuse_pairing
from acollpy.model.enums import OBJECT_OPERATIONS
from acollpy.model.refusals import refuse_fortran_order, refuse_objects, refuse_read_only
from acollpy.runtime.engine import calls, lib
from acollpy.runtime.failures import kind_and_words

if TYPE_CHECKING:
    from acollpy.runtime.context import Context

__all__ = [
    "Arguments",
    "kind_and_words",
    "refuse_elements",
    "refuse_fortran_order",
    "refuse_objects",
    "refuse_pairing",
    "refuse_read_only",
]


def mpi4py_objects() -> tuple[object, ...]:
    """Those of `struct python`."""
    ops = (*(getattr(MPI, name) for name in elements.OPERATIONS[: lib.OP_AVG]), elements.AVG)
    classes = (MPI.Comm, MPI.Datatype, MPI.Op, MPI.buffer, MPI.Exception)
    functions = (vars(MPI)["__pyx_capi__"][f"PyMPI{name}"] for name in CAPSULES)
    methods = tuple((unwrapped(row.method), unwrapped(f"I{row.name}")) for row in ROWS)
    return MPI.COMM_WORLD, MPI.IN_PLACE, MPI.BOTTOM, ops, *classes, *functions, methods


def pickling_objects() -> tuple[object, ...]:
    """What cext/python/objects needs."""
    ops = tuple(getattr(MPI, name, None) for name in OBJECT_OPERATIONS)
    return ops, FAST_REDUCE, PICKLE, pickle.dumps, pickle.loads, copyreg.dispatch_table


def read_timeout(timeout: object) -> float:
    from acollpy.fallback import requests

    return requests.read_timeout(timeout)


def time_out(address: int, number: int, seconds: float) -> NoReturn:
    from acollpy.fallback import requests
    from acollpy.runtime.context import at

    context, name = at(address), f"i{NAMES[number]}" if number >= 0 else "a call"
    raise requests.timed_out(f"{name} on {context.name}", seconds, context.absent())


def datatype_named(code: str, argument: str) -> MPI.Datatype:
    """The datatype for a type code such as "d"."""
    try:
        return MPI.Datatype.fromcode(code)
    except (ValueError, KeyError):
        raise ValueError(f"{argument}: {code!r} is no type code that MPI has a datatype for") from None


def is_device_address(buffer: MPI.buffer) -> bool:
    from acollpy.cuda import driver

    return driver.is_device_address(buffer.address)


def with_counts(comm: "MPI.Comm | Context", call: Arguments, nonblocking: int, own: int) -> object:
    """Like mpi4py, this waits for the other ranks' counts also in a nonblocking call."""
    import numpy as np

    from acollpy.runtime.context import at

    context = at(calls.address_of(comm))
    calls.allgather(context, np.array(own, np.int64), counts := np.empty(context.size, np.int64), algorithm="_")
    return calls.replay(comm, call._replace(counts=counts), bool(nonblocking))


@functools.cache
def _detours() -> Any:
    """Most programs never need this module, so they don't pay for its import."""
    from acollpy.api import detours

    return detours


def by_library(comm: "MPI.Comm | Context", call: Arguments, nonblocking: bool) -> object:
    return _detours().by_library(comm, call, nonblocking)


def on_device(comm: "MPI.Comm | Context", call: Arguments, nonblocking: bool) -> object:
    return _detours().on_device(comm, call, nonblocking)


def intercepted(comm: MPI.Comm, call: Arguments, nonblocking: bool) -> object:
    return _detours().intercepted(comm, call, nonblocking)
