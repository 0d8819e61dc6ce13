"""What torch.distributed calls to make a group, and the two things that its interface for plug-ins lacks."""

import functools
import inspect
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d

from acollpy.torch_backend import DEVICES, NAME
from acollpy.torch_backend.group import Group


def create_group(options: Any) -> Group:
    """Only the members call this. `options` is torch's _DistributedBackendOptions."""
    backends = _backends_asked_for()
    if others := {device: backend for device, backend in backends.items() if backend != NAME}:
        device, other = others.popitem()
        raise ValueError(
            f"the backend 'acoll' can't share a group with {other!r}: torch would give it the {device} tensors too. "
            f"Use 'acoll' alone, and dist.new_group(backend={other!r}) for a second group"
        )
    members, default = list(options.global_ranks_in_group), dist.group.WORLD
    # Rank 0 serves the store, and may have finished, so a later group does without it where it can.
    known = (
        [default.mpi_ranks[member] for member in members] if isinstance(default, Group) and default.mpi_ranks else []
    )
    _admit_to_monitored_barrier()
    return Group(
        options.store, options.group_rank, options.group_size, options.group_id, known, options.timeout, list(backends)
    )


def _backends_asked_for() -> dict[str, str]:
    """By device type. torch doesn't pass them on, and drops all others when a plug-in returns a whole group."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "_new_process_group_helper":
        frame = frame.f_back
    config = frame.f_locals.get("backend_config") if frame else None
    return dict(config.get_device_backend_map()) if config else dict.fromkeys(DEVICES, NAME)


@functools.cache
def _admit_to_monitored_barrier() -> None:
    """torch's function refuses every backend but gloo by name."""
    theirs = distributed_c10d.monitored_barrier

    @functools.wraps(theirs)
    def monitored_barrier(group: Any = None, timeout: Any = None, wait_all_ranks: bool = False) -> Any:
        if not isinstance(ours := group or dist.group.WORLD, Group):
            return theirs(group, timeout, wait_all_ranks)
        return ours.monitored_barrier(timedelta(seconds=timeout) if isinstance(timeout, float) else timeout)

    dist.monitored_barrier = distributed_c10d.monitored_barrier = monitored_barrier
