"""The functions that api/persistent.py makes, for type checkers."""

from collections.abc import Callable
from typing import TypeAlias

from mpi4py import MPI

_Init: TypeAlias = Callable[..., MPI.Prequest]
alltoall_init: _Init
alltoallv_init: _Init
alltoallw_init: _Init
allgather_init: _Init
allgatherv_init: _Init
allreduce_init: _Init
reduce_scatter_block_init: _Init
reduce_init: _Init
bcast_init: _Init
barrier_init: _Init
gather_init: _Init
gatherv_init: _Init
scatter_init: _Init
scatterv_init: _Init
scan_init: _Init
exscan_init: _Init
reduce_scatter_init: _Init
neighbor_allgather_init: _Init
neighbor_allgatherv_init: _Init
neighbor_alltoall_init: _Init
neighbor_alltoallv_init: _Init
neighbor_alltoallw_init: _Init
