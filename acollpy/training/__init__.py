"""Data-parallel training: nonblocking calls, uneven inputs and the torch.distributed backend."""

from acollpy.training.nonblocking import iallgather, iallreduce, ialltoall, ibcast, ireduce_scatter_block
from acollpy.training.pytorch import init_torch, register_when_imported
from acollpy.training.uneven import join

__all__ = ["iallgather", "iallreduce", "ialltoall", "ibcast", "init_torch", "ireduce_scatter_block", "join"]

register_when_imported()
