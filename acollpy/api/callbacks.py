"""All that cext/python asks of Python. It imports this module at the first call."""

import atexit
import copyreg
import functools
import os
import pickle
import sys
from _thread import _count, allocate_lock
from typing import TYPE_CHECKING, Any, NoReturn

from mpi4py import MPI

from acollpy.fallback.calls import call_library
from acollpy.fallback.methods import FAST_REDUCE, PICKLE, original
from acollpy.fallback.packing import pack_by_message
from acollpy.model import elements
from acollpy.model.arguments import Arguments
from acollpy.model.collectives import COLLECTIVES, TABLE
from acollpy.model.elements import refuse_elements, refuse_pairing
from acollpy.model.enums import OBJECT_OPERATIONS
from acollpy.model.errors import Error
from acollpy.model.refusals import refuse_fortran_order, refuse_objects, refuse_read_only
from acollpy.runtime import choices, presence, stats
from acollpy.runtime.bootstrap import MpiBootstrap, handle_of
from acollpy.runtime.context import Context, standalone
from acollpy.runtime.context import expected as expected_context
from acollpy.runtime.engine import calls, ffi, lib
from acollpy.runtime.selection import STAGING, Question

if TYPE_CHECKING:
    from acollpy._calls import Binding

__all__ = [
    "expected_context",
    "pack_by_message",
    "refuse_elements",
    "refuse_fortran_order",
    "refuse_objects",
    "refuse_pairing",
    "refuse_read_only",
]

# The library's type for each element. It never gets the half types, and bool as bytes has bitwise ops too.
_LIBRARY_TYPES = (
    *("UINT8_T", "INT8_T", "UINT8_T", "INT16_T", "UINT16_T", "INT32_T", "UINT32_T", "INT64_T", "UINT64_T"),
    *("DATATYPE_NULL", "DATATYPE_NULL", "FLOAT", "DOUBLE", "LONG_DOUBLE"),
    *("C_FLOAT_COMPLEX", "C_DOUBLE_COMPLEX", "C_LONG_DOUBLE_COMPLEX"),
)
_starting = allocate_lock()
_started: list[tuple[object, ...]] = []
# Seconds for which calls that nobody waited for may hold up the exit. Peers learn of a crash only after that.
_GRACE, _GRACE_AFTER_CRASH = 10.0, 0.5


def start() -> tuple[object, ...]:
    """Bind the engine to the library, and return the objects of `struct python`."""
    with _starting:
        if not _started:
            _started.append(_bind())
    return _started[0]


def _bind() -> tuple[object, ...]:
    if not MPI.Is_initialized() or MPI.Is_finalized():
        raise Error("MPI has been finalised" if MPI.Is_finalized() else "MPI has not been initialised")
    presence.watch_finalize()
    ops = [getattr(MPI, name) for name in elements.OPERATIONS[: lib.OP_AVG]]
    constants = {
        "handle_bytes": MPI._sizeof(MPI.Comm),
        "other_error": MPI.ERR_OTHER,
        "threads": MPI.Query_thread() == MPI.THREAD_MULTIPLE,
        "restarts_well": MPI.get_vendor()[0] in ("Open MPI", "MPICH"),
        "creates_apart": MPI.get_vendor()[0] != "Open MPI",
        "null_info": handle_of(MPI.INFO_NULL),
        "null_request": handle_of(MPI.REQUEST_NULL),
        "in_place": int(MPI.IN_PLACE) % 2**64,
        "byte": handle_of(MPI.BYTE),
        "null_type": handle_of(MPI.DATATYPE_NULL),
        "null_comm": handle_of(MPI.COMM_NULL),
        "comm_self": handle_of(MPI.COMM_SELF),
        "comm_world": handle_of(MPI.COMM_WORLD),
        "types": [handle_of(getattr(MPI, name)) for name in _LIBRARY_TYPES],
        "ops": list(map(handle_of, ops)),
    }
    if failed := lib.mpi_find(os.fsencode(MPI.__file__)) or lib.mpi_bind(ffi.new("struct mpi_constants *", constants)):
        raise Error(f"can't use {ffi.string(failed).decode()} of the library that mpi4py loaded")
    exported = vars(MPI)["__pyx_capi__"]
    classes = (MPI.Comm, MPI.Datatype, MPI.Op, MPI.buffer, MPI.Request, MPI.Exception)
    atexit.register(_finish_requests, os.getpid())
    return (
        _count,
        MPI.COMM_WORLD,
        MPI.IN_PLACE,
        MPI.BOTTOM,
        (*ops, elements.AVG),
        *classes,
        *(exported[f"PyMPI{name}"] for name in ("Comm_Get", "Datatype_Get", "Request_Get", "Request_New")),
        tuple((original(row.method), original(f"I{row.name}"), _counter_address(row.name, "mpi")) for row in TABLE),
    )


def start_objects() -> tuple[object, ...]:
    """What cext/python/objects needs, at the first lower-case call."""
    methods = tuple(
        (original(name), ("obj" if name == "bcast" else "sendobj", "op", "root"), _counter_address(name, "objects"))
        if hasattr(MPI.Intracomm, name)
        else None
        for name in COLLECTIVES
    )
    ops = tuple(getattr(MPI, name, None) for name in OBJECT_OPERATIONS)
    return methods, ops, FAST_REDUCE, PICKLE, pickle.dumps, pickle.loads, copyreg.dispatch_table


def _counter_address(collective: str, algorithm: str) -> int:
    return int(ffi.cast("intptr_t", stats.counter(collective, algorithm)))


def _finish_requests(pid: int) -> None:
    if os.getpid() == pid and not MPI.Is_finalized():
        calls.finish_all(_GRACE_AFTER_CRASH if hasattr(sys, "last_value") else _GRACE)


def make_context(binding: "Binding", rank: int, size: int) -> Context:
    return Context(binding, rank, size)


def set_up(context: Context, strict: bool) -> None:
    """What is left of a communicator's set-up when C can't take it over from a node at once."""
    comm = context.comm
    assert comm is not None
    bootstrap = MpiBootstrap(comm)
    bootstrap.defer = context.binding.defer if strict else None
    context.set_up(bootstrap, bootstrap.await_cards if context.size > 1 else None)


def finish_set_up(binding: "Binding") -> None:
    from acollpy.runtime import background

    background.finish(binding.owner)


def algorithm_after_set_up(
    binding: "Binding", number: int, nbytes: int, element: int, op: int, root: int
) -> str | None:
    from acollpy.runtime import background

    return background.algorithm_after(binding.owner, Question(COLLECTIVES[number], nbytes, element, op, root), None)


def connect_alone() -> "Binding":
    """One context serves all communicators of a single rank."""
    return standalone(MpiBootstrap(MPI.COMM_SELF)).binding


def choose(
    context: Context,
    kept: choices.Kept,
    number: int,
    nbytes: int,
    element: int,
    op: int,
    root: int,
    algorithm: str | None,
) -> tuple[int, int, int, bool]:
    return choices.choose(context, kept, Question(COLLECTIVES[number], nbytes, element, op, root), algorithm)


def raise_failure(context: Context) -> None:
    context.raise_failure()


def warn_of_wait(context: Context, strict: bool) -> None:
    context.warn_of_wait(strict)


def post(comm: "MPI.Comm | Binding", binding: "Binding | None", call: Arguments, on_device: bool) -> object:
    """A nonblocking call that C can't post by itself. None leaves a strict one to mpi4py."""
    from acollpy.api import nonblocking

    return nonblocking.post(comm, binding, call, on_device)


def read_timeout(timeout: object) -> float:
    from acollpy.fallback import requests

    return requests.read_timeout(timeout)


def time_out(binding: "Binding", number: int, seconds: float) -> NoReturn:
    from acollpy.fallback import requests

    context = binding.owner
    name = f"i{COLLECTIVES[number]}" if number >= 0 else "a call"
    raise requests.timed_out(f"{name} on {context.name}", seconds, context.absent() if binding.ready else [])


def datatype_named(code: str, argument: str) -> MPI.Datatype:
    """The datatype for a type code such as "d"."""
    try:
        return MPI.Datatype.fromcode(code)
    except (ValueError, KeyError):
        raise ValueError(f"{argument}: {code!r} is no type code that MPI has a datatype for") from None


def element_of_handle(handle: int) -> int:
    """What a predefined datatype holds."""
    datatype = MPI.Datatype.fromhandle(handle)
    code = datatype.typestr
    if datatype == getattr(MPI, "BFLOAT16_T", None):
        name = "bfloat16"
    elif datatype in (MPI.LONG_DOUBLE, MPI.C_LONG_DOUBLE_COMPLEX, MPI.CXX_LONG_DOUBLE_COMPLEX):
        # Fortran's widest types have the same sizes, and other bits.
        name = "longdouble" if code[0] == "f" else "clongdouble"
    else:
        kind = {"i": "int", "u": "uint", "f": "float", "c": "complex"}.get(code[0])
        name = "bool" if code == "b1" else f"{kind}{8 * datatype.size}"
    return elements.ELEMENTS.index(name if name in elements.ELEMENTS else "other")


def raise_mpi(code: int) -> None:
    raise MPI.Exception(code)


def pack(
    collective: int, sbuf: Any, rbuf: Any, op: Any, root: Any, algorithm: str | None, strict: bool, counts: Any
) -> Arguments:
    return Arguments(collective, sbuf, rbuf, op, 0 if root is None else root, algorithm, strict, counts)


def forward(comm: Any, call: Arguments) -> None:
    """Hand the library a call on an intercommunicator, with its own op, or with buffers that only it accepts."""
    if not isinstance(comm, MPI.Comm):
        comm = comm.owner.comm
        if comm is None:
            raise ValueError(f"this {call.collective} needs the MPI library, and no MPI launcher started the job")
    if call.algorithm == STAGING:
        call = call._replace(algorithm=None)
    library = functools.partial(call_library, comm, why="intercommunicators go to the MPI library")
    if not comm.Is_inter():
        library(call)
        return
    _device_calls().between_groups(call, library)
    stats.count(call.collective, "mpi", "mpi", 0)


@functools.cache
def _device_calls() -> Any:
    """Most programs never need this module, so they don't pay for its import."""
    from acollpy.cuda import dispatch

    return dispatch


def is_device_address(buffer: MPI.buffer) -> bool:
    from acollpy.cuda import driver

    return driver.is_device_address(buffer.address)


def on_device(comm: Any, call: Arguments) -> None:
    if _device_calls().run(comm, call):
        return
    # mpi4py takes an array at its word, so memory that CUDA doesn't know may still be right for the library.
    from acollpy.api import foreign

    if copies := foreign.on_host(comm, call):
        copied, deliver = copies
        calls.replay(comm, copied)
        deliver()
    else:
        forward(comm, call)
