"""Starts torch.distributed's default group, whichever launcher started the job."""

import datetime
import os
import socket

import torch.distributed as dist
from mpi4py import MPI
from torch._C._distributed_c10d import Store, TCPStore

from acollpy.model.errors import Error
from acollpy.torch_backend import NAME

_LOOPBACK = "127.0.0.1"


def start(timeout: datetime.timedelta | None) -> None:
    if dist.is_initialized():
        raise Error(
            f"torch.distributed is initialised already; for a further group use dist.new_group(backend={NAME!r})"
        )
    world = MPI.Intracomm(MPI.COMM_WORLD)
    if world.size == 1 and "MASTER_ADDR" in os.environ and "WORLD_SIZE" in os.environ:
        dist.init_process_group(NAME, timeout=timeout)
        return
    node = world.Split_type(MPI.COMM_TYPE_SHARED)
    # What torchrun sets, and programs read to pick their GPU.
    facts = {"RANK": world.rank, "WORLD_SIZE": world.size, "LOCAL_RANK": node.rank, "LOCAL_WORLD_SIZE": node.size}
    for name, value in facts.items():
        os.environ.setdefault(name, str(value))
    store = _share_store(world, node.size == world.size, timeout or dist.constants.default_pg_timeout)
    node.Free()
    dist.init_process_group(NAME, timeout=timeout, world_size=world.size, rank=world.rank, store=store)


def _share_store(world: MPI.Intracomm, one_node: bool, timeout: datetime.timedelta) -> Store:
    """A gloo or NCCL group beside acoll's meets here. Rank 0 serves it on a free port, so jobs can't collide."""
    if world.rank:
        host, port = world.bcast(None)
        return TCPStore(host, port, timeout=timeout)
    host = _LOOPBACK if one_node else os.environ.get("MASTER_ADDR") or socket.gethostname()
    both = not one_node and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    listener = socket.create_server((_LOOPBACK if one_node else "", 0), family=family, dualstack_ipv6=both)
    port = listener.getsockname()[1]
    store = TCPStore(
        _LOOPBACK, port, is_master=True, timeout=timeout, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    world.bcast((host, port))
    return store
