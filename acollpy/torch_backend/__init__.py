"""The torch.distributed backend "acoll". Importing this package imports neither torch nor mpi4py.MPI."""

import datetime
import importlib.util
from typing import Any

from acollpy.base.support import MISSING
from acollpy.model.errors import Error
from acollpy.runtime import engine

NAME, DEVICES = "acoll", ("cpu", "cuda")


def register() -> None:
    """Make `init_process_group("acoll")` work. torch calls this by itself, through the package's entry point."""
    import torch.distributed as dist

    if dist.is_available() and NAME not in dist.Backend.backend_list:
        dist.Backend.register_backend(NAME, _create, extended_api=True, devices=list(DEVICES))


def _create(options: Any, _backend_options: object) -> object:
    if not engine.AVAILABLE:
        raise Error(f"the torch backend 'acoll' needs {MISSING}; use 'gloo' here")
    from acollpy.torch_backend.plugin import create_group

    return create_group(options)


def init_torch(timeout: datetime.timedelta | None = None) -> None:
    """Set up torch.distributed's default group with the backend "acoll", under mpiexec, under torchrun or alone.

    `timeout` is that of `init_process_group`.
    """
    if importlib.util.find_spec("torch") is None:
        raise ModuleNotFoundError("acoll.init_torch needs torch: pip install 'acollpy[torch]'", name="torch")
    from acollpy.torch_backend.launching import start

    register()
    start(timeout)
