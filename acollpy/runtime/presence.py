"""Marks by which a job's processes on one host see each other before they share a segment.

A mark is a listening socket with an abstract name: it needs no file, and it ends with its process.
"""

import contextlib
import os
import socket
import struct
import sys
import zlib
from collections.abc import Iterator
from functools import cache
from typing import Any

_JOB_VARIABLES = ("PMIX_NAMESPACE", "SLURM_JOB_ID", "SLURM_STEP_ID")
_keys: list[int] = []


@cache
def _job() -> str:
    # Ranks without a job id from the launcher have its proxy as their parent.
    ids = [os.environ.get(name) for name in _JOB_VARIABLES]
    return f"{zlib.crc32(ascii(ids if ids[0] else [*ids, os.getppid()]).encode()):08x}"


def _address(name: str) -> str:
    return f"\0acoll-{os.getuid()}-{_job()}-{name}"


def _mark(name: str) -> socket.socket | None:
    """None if it can't be made, which leaves the others to their timeout or warning."""
    try:
        return socket.create_server(_address(name), family=socket.AF_UNIX, backlog=4096)
    except OSError:
        return None


def mark_for_good(name: str) -> None:
    if mark := _mark(name):
        mark.detach()


@contextlib.contextmanager
def marked(name: str) -> Iterator[None]:
    """After an exception the mark stays, so that the others don't blame this rank."""
    mark = _mark(name)
    try:
        yield
    except BaseException:
        if mark:
            mark.detach()
        raise
    if mark:
        mark.close()


def is_marked(name: str) -> bool:
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
            probe.connect(_address(name))
            # Any user can take a name.
            _, uid, _ = struct.unpack("iII", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    except OSError:
        return False
    return bool(uid == os.getuid())


def has_left(world_rank: int) -> bool:
    return is_marked(f"{world_rank}-left")


def _running_mpi() -> Any:
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else None


def say_goodbye(pid: int) -> None:
    """At exit. The process lives on in MPI_Finalize, while others may be waiting for its first call."""
    if os.getpid() == pid and (mpi := _running_mpi()):
        mark_for_good(f"{mpi.COMM_WORLD.Get_rank()}-left")


def watch_finalize() -> None:
    """Say goodbye also when the program calls MPI.Finalize itself. Does nothing unless MPI is running."""
    if not _keys and (mpi := _running_mpi()):
        pid, name = os.getpid(), f"{mpi.COMM_WORLD.Get_rank()}-left"
        _keys.append(mpi.Comm.Create_keyval(delete_fn=lambda *_: mark_for_good(name) if os.getpid() == pid else None))
        mpi.COMM_SELF.Set_attr(_keys[0], None)


# Importing acoll is the last chance for a rank that finalises before its first call.
watch_finalize()
