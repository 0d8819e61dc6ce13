"""Loads the extension. Its shared object holds cffi's module, and others for what has to be faster than cffi."""

from __future__ import annotations

import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec

from acollpy.base.support import MISSING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

AVAILABLE = not MISSING


def _load(name: str, path: str) -> ModuleType:
    loader = ExtensionFileLoader(f"acollpy.{name}", path)
    spec = ModuleSpec(loader.name, loader, origin=path)
    module = sys.modules[loader.name] = loader.create_module(spec)
    module.__spec__ = spec
    return module


if TYPE_CHECKING:
    from acollpy import _calls as calls
    from acollpy import _rows as rows
    from acollpy._engine import ffi, lib
elif AVAILABLE:
    from acollpy import _engine

    ffi, lib = _engine.ffi, _engine.lib
    calls, rows = (_load(name, _engine.__file__) for name in ("_calls", "_rows"))
else:
    ffi = lib = calls = rows = None

__all__ = ["AVAILABLE", "calls", "ffi", "lib", "rows"]
