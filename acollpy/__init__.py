"""Fast collectives for mpi4py. Importing this initialises neither MPI, CUDA nor torch."""

import atexit as _atexit
import os as _os
from typing import TYPE_CHECKING as _TYPE_CHECKING

from acollpy.api.algorithms import algorithms, explain, load_table, register_algorithm, set_selector
from acollpy.api.nonblocking import iallgather, iallreduce, ialltoall, ibcast, ireduce_scatter_block
from acollpy.dropin import install, wrap
from acollpy.halo import Halo
from acollpy.model.elements import AVG
from acollpy.model.errors import CollectiveTimeout, Error, MismatchError, PeerLostError, TableError
from acollpy.runtime import engine as _loaded
from acollpy.runtime import presence as _presence
from acollpy.runtime.arrays import empty, shared_arrays, zeros
from acollpy.runtime.stats import stats
from acollpy.torch_backend import init_torch
from acollpy.torch_backend import register_when_imported as _register_when_imported
from acollpy.uneven.join import join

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
    from acollpy.fallback.portable import (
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

_register_when_imported()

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
