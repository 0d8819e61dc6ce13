"""Gives a new process group its context: over MPI if an MPI launcher started the ranks, else over torch's store."""

from datetime import timedelta

import numpy as np
import torch.distributed as dist
from mpi4py import MPI
from torch._C._distributed_c10d import Store

from acollpy.base import machine
from acollpy.model.errors import Error
from acollpy.runtime.context import Context, context_of
from acollpy.runtime.engine import calls
from acollpy.runtime.standalone import standalone
from acollpy.torch_backend.mail import Mail, MpiMail
from acollpy.torch_backend.meeting import Meeting
from acollpy.torch_backend.sockets import SocketMail


def connect(
    store: Store, rank: int, size: int, name: str, mpi_ranks: list[int], timeout: timedelta
) -> tuple[Context, Mail, list[int], float | None]:
    """Collective. It also returns the ranks in COMM_WORLD, if an MPI launcher started them, and the group's timeout."""
    name, world = f"torch's group {name}", MPI.Intracomm(MPI.COMM_WORLD)
    if not mpi_ranks:
        meeting = Meeting(store, rank, size)
        sizes, ranks, hosts = zip(*meeting.allgather((world.size, world.rank, machine.host())), strict=True)
        if min(sizes) > 1 and len(set(ranks)) == size:
            mpi_ranks = list(ranks)
        elif len(set(hosts)) > 1:
            raise Error(
                "the backend 'acoll' spans nodes only under an MPI launcher: start the job with mpiexec and call "
                "acoll.init_torch(), or use the backend 'gloo' or 'nccl'"
            )
    mail: Mail
    if mpi_ranks:
        comm = _communicator_of(world, mpi_ranks)
        comm.Set_name(name[: MPI.MAX_OBJECT_NAME - 1])
        context, mail = context_of(comm), MpiMail(comm, mpi_ranks)
        context.status.mixes_forms = True  # As in torch's Join.
        calls.duplicate(context)  # Without that, the library gets a request when it is posted, ahead of tasks.
    else:
        context, mail = standalone(rank, size, name, meeting.allgather), SocketMail(meeting)
    return context, mail, mpi_ranks, _shortest(context, timeout)  # Also a barrier, after which nobody needs the store.


def _communicator_of(world: MPI.Intracomm, ranks: list[int]) -> MPI.Intracomm:
    everybody = world.Get_group()
    members = everybody.Incl(ranks)
    comm = world.Create_group(members)
    members.Free()
    everybody.Free()
    return comm


def _shortest(context: Context, timeout: timedelta) -> float | None:
    """torch's default counts as no timeout, which leaves ACOLL_TIMEOUT or the warning in force."""
    seconds = np.array([np.inf if timeout == dist.constants.default_pg_timeout else timeout.total_seconds()])
    calls.allreduce(context, None, seconds, MPI.MIN)
    return float(seconds[0]) if 0 < seconds[0] < np.inf else None
