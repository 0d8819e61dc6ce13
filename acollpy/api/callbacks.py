"""What the fast entry in cext/python asks of Python. It imports this module at the first call."""

import functools
import threading
from typing import Any

from mpi4py import MPI

from acollpy.fallback.calls import call_library
from acollpy.model import elements
from acollpy.model.arguments import Arguments
from acollpy.model.elements import refuse_elements, refuse_pairing
from acollpy.model.errors import Error
from acollpy.model.refusals import refuse_fortran_order, refuse_objects, refuse_read_only
from acollpy.runtime import stats
from acollpy.runtime.bootstrap import MpiBootstrap
from acollpy.runtime.connect import handle_of
from acollpy.runtime.context import Context, context_of
from acollpy.runtime.engine import calls, ffi, lib
from acollpy.runtime.selection import STAGING

__all__ = ["refuse_elements", "refuse_fortran_order", "refuse_objects", "refuse_pairing", "refuse_read_only"]

# The library's type for each element. It never gets the half types, and bool as bytes has bitwise ops too.
_LIBRARY_TYPES = (
    *("UINT8_T", "INT8_T", "UINT8_T", "INT16_T", "UINT16_T", "INT32_T", "UINT32_T", "INT64_T", "UINT64_T"),
    *("DATATYPE_NULL", "DATATYPE_NULL", "FLOAT", "DOUBLE", "LONG_DOUBLE"),
    *("C_FLOAT_COMPLEX", "C_DOUBLE_COMPLEX", "C_LONG_DOUBLE_COMPLEX"),
)
_starting = threading.Lock()
_started: list[tuple[object, ...]] = []
_alone: list[Context] = []


def start() -> tuple[object, ...]:
    """Bind the engine to the library, and return the objects of `struct python`."""
    with _starting:
        if not _started:
            _started.append(_bind())
    return _started[0]


def _bind() -> tuple[object, ...]:
    if not MPI.Is_initialized() or MPI.Is_finalized():
        raise Error("MPI has been finalised" if MPI.Is_finalized() else "MPI has not been initialised")
    ops = [getattr(MPI, name) for name in elements.OPERATIONS[: lib.OP_AVG]]
    constants = {
        "handle_bytes": MPI._sizeof(MPI.Comm),
        "in_place": int(MPI.IN_PLACE) % 2**64,
        "byte": handle_of(MPI.BYTE),
        "null_type": handle_of(MPI.DATATYPE_NULL),
        "null_comm": handle_of(MPI.COMM_NULL),
        "comm_self": handle_of(MPI.COMM_SELF),
        "types": [handle_of(getattr(MPI, name)) for name in _LIBRARY_TYPES],
        "ops": list(map(handle_of, ops)),
    }
    if failed := lib.mpi_bind(
        MPI.__file__.encode(errors="surrogateescape"), ffi.new("struct mpi_constants *", constants)
    ):
        raise Error(f"can't use {ffi.string(failed).decode()} of the library that mpi4py loaded")
    exported = vars(MPI)["__pyx_capi__"]
    classes = (MPI.Comm, MPI.Datatype, MPI.Op, MPI.buffer)
    return (
        MPI.IN_PLACE,
        MPI.BOTTOM,
        (*ops, elements.AVG),
        *classes,
        exported["PyMPIComm_Get"],
        exported["PyMPIDatatype_Get"],
    )


def connect(comm: MPI.Comm) -> object:
    return context_of(comm).binding


def connect_alone(_comm: MPI.Comm) -> object:
    """One context serves all communicators of a single rank."""
    _alone.append(Context(MpiBootstrap(MPI.COMM_SELF), None))
    return _alone[0].binding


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


def pack(collective: int, sbuf: Any, rbuf: Any, op: Any, root: Any, algorithm: str | None, strict: bool) -> Arguments:
    return Arguments(collective, sbuf, rbuf, op, 0 if root is None else root, algorithm, strict)


def forward(comm: Any, call: Arguments) -> None:
    """Hand the library a call on an intercommunicator, with its own op, or with buffers that only it accepts."""
    if not isinstance(comm, MPI.Comm):
        comm = calls.owner_of(comm).bootstrap.comm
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

    if not foreign.run(comm, call):
        forward(comm, call)
