"""Calls on memory that only the MPI library can read, such as that of other makers' GPUs.

Other ranks may have host buffers, and be in the engine already. So the library copies this rank's to the host.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from acollpy.fallback.calls import roles
from acollpy.model.arguments import Arguments, Buffer
from acollpy.model.collectives import InPlace
from acollpy.runtime.engine import calls

_DLPACK_HOST = (1, 3, 11)
_PIECE = 1 << 30  # Counts must fit an int.


def _dtype_of(memory: Any) -> np.dtype[Any] | None:
    """None for host memory."""
    if not hasattr(memory, "__dlpack_device__"):
        interface = getattr(memory, "__cuda_array_interface__", None)
        return np.dtype(interface["typestr"]) if interface else None
    if memory.__dlpack_device__()[0] in _DLPACK_HOST:
        return None
    try:
        capsule = memory.__dlpack__(stream=-1, max_version=(1, 0))
    except TypeError:  # An exporter from before versions.
        capsule = memory.__dlpack__(stream=-1)
    return calls.from_dlpack(capsule, "the buffer").dtype


class _HostCopy:
    """`buffer` is the given one, with host memory in place of foreign memory."""

    def __init__(self, buffer: Buffer, written: bool) -> None:
        listed = isinstance(buffer, list | tuple) and len(buffer) > 1
        memory = buffer[0] if listed else buffer
        self.buffer = buffer
        self._pieces: list[tuple[MPI.buffer, NDArray[np.uint8]]] = []
        if (dtype := _dtype_of(memory)) is None:
            return
        self._foreign = MPI.buffer.frombuffer(memory, readonly=not written)
        host = np.empty(len(self._foreign), np.uint8)
        for start in range(0, len(host), _PIECE):
            piece = host[start:][:_PIECE]
            self._pieces.append((MPI.buffer.fromaddress(self._foreign.address + start, len(piece)), piece))
        for foreign, piece in self._pieces:
            MPI.BYTE.Pack(foreign, piece, 0, MPI.COMM_SELF)
        typed = host.view(dtype) if dtype.kind in "biufc" else host  # mpi4py takes other types for bytes.
        self.buffer = [typed, *buffer[1:]] if listed else typed

    def deliver(self) -> None:
        for foreign, piece in self._pieces:
            MPI.BYTE.Unpack(piece, 0, foreign, MPI.COMM_SELF)


def on_host(comm: MPI.Comm, call: Arguments) -> tuple[Arguments, Callable[[], None]] | None:
    """The call on host copies, and what brings the result back. None for a call that only mpi4py can judge."""
    try:
        sends, receives = roles(comm, call._replace(root=int(call.root)))
        reads_rbuf = receives or not call.row.rooted or call.row.in_place is InPlace.ALWAYS
        sent, received = (
            _HostCopy(call.sbuf if sends else None, False),
            _HostCopy(call.rbuf if reads_rbuf else None, receives),
        )
        copied = call._replace(sbuf=sent.buffer, rbuf=received.buffer)
        calls.describe(copied, comm.Get_rank(), comm.Get_size())  # Counts beyond the array would overrun a copy.
    except (TypeError, ValueError, BufferError):
        return None
    return copied, received.deliver if receives else lambda: None
