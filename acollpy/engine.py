"""Loads the extension. Its shared object holds two modules: cffi's, and `calls` with the fast entry points."""

import importlib.machinery
import importlib.util
import sys
from typing import TYPE_CHECKING

# As in setup.py.
AVAILABLE = sys.platform == "linux" and sys.maxsize > 2**32

if TYPE_CHECKING:
    from acollpy import _calls as calls
    from acollpy._engine import ffi, lib
elif AVAILABLE:
    from acollpy import _engine

    ffi, lib = _engine.ffi, _engine.lib
    _loader = importlib.machinery.ExtensionFileLoader("acollpy._calls", _engine.__file__)
    calls = sys.modules[_loader.name] = importlib.util.module_from_spec(
        importlib.util.spec_from_loader(_loader.name, _loader)
    )
else:
    ffi = lib = calls = None

__all__ = ["AVAILABLE", "calls", "ffi", "lib"]
