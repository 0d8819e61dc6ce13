"""Marks by which a job's processes on one host see each other before they share a segment.

A mark is a listening socket with an abstract name: it needs no file, and it ends with its process.
"""

import os
import socket
import struct
import sys
import zlib
from functools import cache

_JOB_VARIABLES = ("PMIX_NAMESPACE", "SLURM_JOB_ID", "SLURM_STEP_ID")


@cache
def _job() -> str:
    # Ranks without a job id from the launcher have its proxy as their parent.
    ids = [os.environ.get(name) for name in _JOB_VARIABLES]
    return f"{zlib.crc32(ascii(ids if ids[0] else [*ids, os.getppid()]).encode()):08x}"


def _address(world_rank: int, state: str) -> str:
    return f"\0acoll-{os.getuid()}-{_job()}-{world_rank}-{state}"


def mark(world_rank: int, state: str) -> socket.socket | None:
    """The mark lasts until it is closed. None if it can't be made, which costs only the precision of a message."""
    try:
        return socket.create_server(_address(world_rank, state), family=socket.AF_UNIX, backlog=4096)
    except OSError:
        return None


def is_marked(world_rank: int, state: str) -> bool:
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
            probe.connect(_address(world_rank, state))
            # Any user can take a name.
            _, uid, _ = struct.unpack("iII", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    except OSError:
        return False
    return bool(uid == os.getuid())


def say_goodbye(pid: int) -> None:
    """At exit. The process lives on in MPI_Finalize, while others may be waiting for its first call."""
    mpi = sys.modules.get("mpi4py.MPI")
    running = mpi and os.getpid() == pid and mpi.Is_initialized() and not mpi.Is_finalized()
    if mpi and running and (goodbye := mark(mpi.COMM_WORLD.Get_rank(), "left")):
        goodbye.detach()
