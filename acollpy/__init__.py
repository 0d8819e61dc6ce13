"""Fast collectives for mpi4py. Importing this initialises neither MPI, CUDA nor torch."""

import atexit as _atexit
import os as _os
from typing import TYPE_CHECKING as _TYPE_CHECKING

from acollpy import engine as _loaded
from acollpy import presence as _presence
from acollpy.arrays import empty, shared_arrays, zeros
from acollpy.choosing import algorithms, explain, load_table, register_algorithm, set_selector
from acollpy.counters import stats
from acollpy.dropin import install, wrap
from acollpy.elements import AVG
from acollpy.errors import CollectiveTimeout, Error, MismatchError, PeerLostError, TableError
from acollpy.halo import Halo
from acollpy.training import iallgather, iallreduce, ialltoall, ibcast, init_torch, ireduce_scatter_block, join

if _TYPE_CHECKING or _loaded.AVAILABLE:
    from acollpy._calls import (
        allgather,
        allgatherv,
        allreduce,
        alltoall,
        alltoallv,
        alltoallw,
        barrier,
        bcast,
        reduce,
        reduce_scatter_block,
    )

    _atexit.register(_presence.say_goodbye, _os.getpid())
else:
    from acollpy.portable import (
        allgather,
        allgatherv,
        allreduce,
        alltoall,
        alltoallv,
        alltoallw,
        barrier,
        bcast,
        reduce,
        reduce_scatter_block,
    )

__version__ = "0.1.0"

__all__ = [
    "AVG",
    "CollectiveTimeout",
    "Error",
    "Halo",
    "MismatchError",
    "PeerLostError",
    "TableError",
    "algorithms",
    "allgather",
    "allgatherv",
    "allreduce",
    "alltoall",
    "alltoallv",
    "alltoallw",
    "barrier",
    "bcast",
    "empty",
    "explain",
    "iallgather",
    "iallreduce",
    "ialltoall",
    "ibcast",
    "init_torch",
    "install",
    "ireduce_scatter_block",
    "join",
    "load_table",
    "reduce",
    "reduce_scatter_block",
    "register_algorithm",
    "set_selector",
    "shared_arrays",
    "stats",
    "wrap",
    "zeros",
]
