"""Data-parallel training: nonblocking calls, uneven inputs and the torch.distributed backend."""

from acollpy.training.uneven import join

__all__ = ["join"]
