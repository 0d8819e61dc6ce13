"""The three ways in which ranks talk during training, by acoll or by plain mpi4py, with a clock on them."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

import acoll


class PlainHalo:
    """What acoll.Halo replaces: NumPy indexing around Neighbor_alltoallv, with buffers that are used again.

    It has the easy case: each rank owns a range of ids, the ranges ascend with the ranks, and `halo_ids` are sorted.
    """

    def __init__(self, comm: MPI.Intracomm, owned_ids: NDArray[Any], halo_ids: NDArray[Any]) -> None:
        self.owned = len(owned_ids)
        bounds = np.cumsum([0, *comm.allgather(self.owned)])
        wanted = np.split(halo_ids, np.searchsorted(halo_ids, bounds[1:-1]))
        served = [ids - bounds[comm.rank] for ids in comm.alltoall(wanted)]
        peers = [rank for rank in range(comm.size) if len(wanted[rank]) or len(served[rank])]
        self.comm = comm.Create_dist_graph_adjacent(peers, peers)
        self.rows, self.wanted, self.served = (
            np.concatenate(served),
            *([part[k] for k in peers] for part in (wanted, served)),
        )
        self.kept: dict[object, tuple[NDArray[Any], list[int], list[int]]] = {}

    def _buffers(self, x: NDArray[Any]) -> tuple[NDArray[Any], list[int], list[int]]:
        if (key := (x.shape, x.dtype)) not in self.kept:
            width = int(np.prod(x.shape[1:]))
            self.kept[key] = x[self.rows], [len(r) * width for r in self.served], [len(r) * width for r in self.wanted]
        return self.kept[key]

    def exchange(self, x: NDArray[Any]) -> None:
        packed, served, wanted = self._buffers(x)
        x.take(self.rows, axis=0, out=packed, mode="clip")  # In the default mode, take makes a second copy.
        self.comm.Neighbor_alltoallv([packed, served], [x[self.owned :], wanted])

    def accumulate(self, x: NDArray[Any]) -> None:
        packed, served, wanted = self._buffers(x)
        self.comm.Neighbor_alltoallv([x[self.owned :], wanted], [packed, served])
        for rows in self.served:  # One peer's rows are distinct, so this needs no slow np.add.at.
            x[rows] = x.take(rows, axis=0) + packed[: len(rows)]
            packed = packed[len(rows) :]


class Link:
    """`exchange`, `accumulate` and `allreduce` each change an array in place, and add their time to `seconds`."""

    def __init__(self, comm: MPI.Intracomm, owned_ids: NDArray[Any], halo_ids: NDArray[Any], plain: bool) -> None:
        halo = PlainHalo(comm, owned_ids, halo_ids) if plain else acoll.Halo(comm, owned_ids, halo_ids)
        allreduce = comm.Allreduce if plain else partial(acoll.allreduce, comm)
        self.seconds = 0.0
        self.exchange = partial(self._timed, halo.exchange)
        self.accumulate = partial(self._timed, halo.accumulate)
        self.allreduce = partial(self._timed, partial(allreduce, MPI.IN_PLACE))

    def _timed(self, call: Callable[[Any], None], x: Any) -> None:
        started = time.perf_counter()
        call(x)
        self.seconds += time.perf_counter() - started
