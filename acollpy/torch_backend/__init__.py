"""The torch.distributed backend "acoll". Importing this package imports neither torch nor mpi4py.MPI."""

import datetime
import importlib.machinery
import importlib.util
import sys
from typing import Any

from acollpy.model.errors import Error
from acollpy.runtime import engine

NAME = "acoll"
_HOME = "torch.distributed"


def register() -> None:
    """Make `init_process_group("acoll")` work. torch calls this by itself, through the package's entry point."""
    import torch.distributed as dist

    if dist.is_available() and NAME not in dist.Backend.backend_list:
        dist.Backend.register_backend(NAME, _create, extended_api=True, devices=["cpu", "cuda"])


def _create(options: Any, _backend_options: object) -> object:
    if not engine.AVAILABLE:
        raise Error("the torch backend 'acoll' needs 64-bit Linux; use 'gloo' here")
    from acollpy.torch_backend.creation import create_group

    return create_group(options)


class _Watcher:
    """Sees torch.distributed being imported, for where no entry point is installed or torch skips them."""

    def find_spec(self, name: str, _path: object, _target: object = None) -> importlib.machinery.ModuleSpec | None:
        if name != _HOME:
            return None
        # A new list, since the import that is asking walks the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        spec = importlib.util.find_spec(name)
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            spec.loader = _RegisteringLoader(spec.loader.name, spec.loader.path)
        return spec


class _RegisteringLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: Any) -> None:
        super().exec_module(module)
        register()


def register_when_imported() -> None:
    if hasattr(sys.modules.get(_HOME), "Backend"):
        register()
    elif _HOME not in sys.modules:
        sys.meta_path.insert(0, _Watcher())


def init_torch(timeout: datetime.timedelta | None = None) -> None:
    """Set up torch.distributed's default group with the backend "acoll", under mpiexec, under torchrun or alone.

    `timeout` is that of `init_process_group`.
    """
    if importlib.util.find_spec("torch") is None:
        raise ModuleNotFoundError("acoll.init_torch needs torch: pip install 'acollpy[torch]'", name="torch")
    from acollpy.torch_backend.launching import start

    register()
    start(timeout)
