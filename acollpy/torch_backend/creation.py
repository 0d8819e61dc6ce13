"""Gives a new process group its context: over MPI if an MPI launcher started the ranks, else over torch's store."""

import pickle
from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch.distributed as dist
from mpi4py import MPI
from torch._C._distributed_c10d import Store

from acollpy.base import machine
from acollpy.model.errors import Error
from acollpy.runtime.context import Context, context_of, standalone
from acollpy.runtime.engine import calls
from acollpy.torch_backend.group import Group
from acollpy.torch_backend.mail import Mail, MpiMail
from acollpy.torch_backend.sockets import SocketMail

T = TypeVar("T")


class StoreBootstrap:
    """The Bootstrap of acollpy/runtime/bootstrap.py, over a torch.distributed.Store."""

    offers, needs_one_node = False, "without an MPI launcher"

    def __init__(self, store: Store, rank: int, size: int, name: str) -> None:
        self.rank, self.size, self.name = rank, size, name
        self.comm: MPI.Intracomm | None = None
        self.timeout: float | None = None
        self._store, self._round = store, 0
        # After destroy_process_group, new groups get the old names, and torchrun's store still has the old keys.
        self._generation = (store.add("acoll/arrivals", 1) - 1) // size

    def allgather(self, item: T) -> list[T]:
        self._round += 1
        keys = [f"acoll/{self._generation}/{self._round}/{rank}" for rank in range(self.size)]
        self._store.set(keys[self.rank], pickle.dumps(item))  # type: ignore[arg-type]
        return [pickle.loads(self._store.get(key)) for key in keys]

    def give_up(self, error: BaseException) -> None:
        """The store's own timeout ends the others' wait."""

    def nodes(self, hosts: Sequence[str]) -> Sequence[Hashable]:
        return hosts


def create_group(options: Any) -> Group:
    """Only the members call this. `options` is torch's _DistributedBackendOptions."""
    rank, size, members = options.group_rank, options.group_size, list(options.global_ranks_in_group)
    name, world = f"torch's group {options.group_id}", MPI.Intracomm(MPI.COMM_WORLD)
    default = dist.group.WORLD if members else None
    if isinstance(default, Group) and default.mpi_ranks:
        # Rank 0 serves the store, and may have finished.
        mpi_ranks = [default.mpi_ranks[member] for member in members]
    else:
        bootstrap = StoreBootstrap(options.store, rank, size, name)
        cards = bootstrap.allgather((world.size, world.rank, machine.host()))
        mpi_ranks = [card[1] for card in cards]
        if min(card[0] for card in cards) == 1 or len(set(mpi_ranks)) < size:
            mpi_ranks = []
            if len({card[2] for card in cards}) > 1:
                raise Error(
                    "the backend 'acoll' spans nodes only under an MPI launcher: start the job with mpiexec and call "
                    "acoll.init_torch(), or use the backend 'gloo' or 'nccl'"
                )
    mail: Mail
    if mpi_ranks:
        comm = _communicator_of(world, mpi_ranks)
        comm.Set_name(name)
        context, mail = context_of(comm), MpiMail(comm, mpi_ranks)
    else:
        context, mail = standalone(bootstrap), SocketMail(bootstrap)
    _apply_timeout(context, options.timeout)  # Also a barrier, after which nobody needs the store.
    return Group(context, mail, mpi_ranks)


def _communicator_of(world: MPI.Intracomm, ranks: list[int]) -> MPI.Intracomm:
    everybody = world.Get_group()
    members = everybody.Incl(ranks)
    comm = world.Create_group(members)
    members.Free()
    everybody.Free()
    return comm


def _apply_timeout(context: Context, timeout: Any) -> None:
    """torch's default counts as no timeout, which leaves ACOLL_TIMEOUT or the warning in force."""
    seconds = np.array([np.inf if timeout == dist.constants.default_pg_timeout else timeout.total_seconds()])
    calls.allreduce(context.binding, None, seconds, MPI.MIN)
    if 0 < seconds[0] < np.inf:
        context.status.rules.timeout = seconds[0]
