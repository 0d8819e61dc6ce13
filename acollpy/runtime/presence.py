"""Marks by which a job's processes on one host see each other before they share a segment.

A mark is a listening socket with an abstract name: it needs no file, and it ends with its process.
"""

from __future__ import annotations

import contextlib
import os
import sys
import zlib
from functools import cache

from acollpy.runtime.engine import lib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_JOB_VARIABLES = ("PMIX_NAMESPACE", "SLURM_JOB_ID", "SLURM_STEP_ID")
# Nobody accepts a connection to a mark, so each fills a place in its queue for good. A process therefore keeps the one
# that it has made, and watches it. It forgets the oldest, to spare descriptors.
_connections: dict[str, int] = {}
_CONNECTIONS = 64


@cache
def _job() -> str:
    # Ranks without a job id from the launcher have its proxy as their parent.
    ids = [os.environ.get(name) for name in _JOB_VARIABLES]
    return f"{zlib.crc32(ascii(ids if ids[0] else [*ids, os.getppid()]).encode()):08x}"


def _address(name: str) -> bytes:
    return f"acoll-{os.getuid()}-{_job()}-{name}".encode()


def mark_for_good(name: str) -> None:
    """A mark that can't be made leaves the others to their timeout or warning."""
    lib.mark_make(_address(name))


@contextlib.contextmanager
def marked(name: str) -> Iterator[None]:
    """After an exception the mark stays, so that the others don't blame this rank."""
    mark = lib.mark_make(_address(name))
    yield
    if mark >= 0:
        os.close(mark)


def is_marked(name: str) -> bool:
    probe = _connections.pop(name, None)
    if probe is not None and not _is_open(probe):
        os.close(probe)
        probe = None
    if probe is None and (probe := _connect(name)) is None:
        return False
    _connections[name] = probe
    if len(_connections) > _CONNECTIONS:
        os.close(_connections.pop(next(iter(_connections))))
    return True


def _is_open(probe: int) -> bool:
    try:
        return bool(os.read(probe, 1))
    except OSError as error:
        return isinstance(error, BlockingIOError)


def _connect(name: str) -> int | None:
    import socket
    import struct

    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as probe:
        probe.setblocking(False)
        probe.connect(b"\0" + _address(name))
        # Any user can take a name.
        _, uid, _ = struct.unpack("iII", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if uid == os.getuid():
            return probe.detach()
    return None


def has_left(world_rank: int) -> bool:
    return is_marked(f"{world_rank}-left")


def watch_finalize() -> None:
    """Have MPI_Finalize say goodbye: the process lives on in there, while others may be waiting for its first call."""
    mpi = sys.modules["mpi4py.MPI"]
    if not lib.mpi_find(os.fsencode(mpi.__file__ or "")) and mpi.Is_initialized() and not mpi.Is_finalized():
        lib.mark_goodbye_as(_address(f"{mpi.COMM_WORLD.Get_rank()}-left"))
        lib.mpi_watch(mpi.COMM_SELF.handle)
