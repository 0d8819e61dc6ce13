"""Keeps collectives working while the program ends.

Python runs the exit handlers, switches imports off, destroys the program's objects, and then empties the modules that
are left. Only after that does mpi4py finalise MPI.
"""

from __future__ import annotations

import atexit
import builtins
import io
import sys
from _weakref import ref

from acollpy.base.imports import after_import
from acollpy.runtime import engine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

# These can't be imported a second time. To hold any other module would put off the destructors of what it holds.
_HELD = ("acoll", "acollpy", "mpi4py", "numpy")

# Seconds for which calls that nobody waited for may hold up the exit. Peers learn of a crash only after that.
_GRACE, _GRACE_AFTER_CRASH = 10.0, 0.5

_held: list[ModuleType] = []
_modules: dict[str, ref[ModuleType]] = {}
_import_system: dict[str, object] = {}


def watch(hooks: ModuleType) -> None:
    engine.calls.set_hooks(hooks)
    atexit.register(_at_exit)
    after_import("mpi4py.MPI", watch_mpi)


def watch_mpi() -> None:
    """MPI_Finalize calls the newest callback first, so the sooner this follows MPI_Init, the more of the program's
    own can still make collectives."""
    engine.lib.engine_start()


def restore_imports() -> None:
    """Most of acoll is imported on first use, which may be in a destructor."""
    if _import_system and sys.is_finalizing():
        vars(sys).update(_import_system)
        vars(builtins).setdefault("open", io.open)
        sys.modules.update({name: module for name, weak in _modules.items() if (module := weak())})


def _at_exit() -> None:
    if not sys.modules.get("mpi4py.MPI"):
        engine.calls.set_hooks(None)
        return
    watch_mpi()
    engine.lib.engine_finish_requests(_GRACE_AFTER_CRASH if hasattr(sys, "last_value") else _GRACE)
    modules = {name: module for name, module in list(sys.modules.items()) if type(module) is type(sys)}
    _modules.update({name: ref(module) for name, module in modules.items()})
    _held.extend(module for name, module in modules.items() if name.partition(".")[0] in _HELD)
    _import_system.update({name: vars(sys)[name] for name in ("path", "path_hooks")}, path_importer_cache={})
    # The program's own finders would keep its globals alive.
    homes = (getattr(finder, "__module__", "").partition(".")[0] for finder in sys.meta_path)
    ours = (*_HELD, "_frozen_importlib", "_frozen_importlib_external")
    _import_system["meta_path"] = [finder for finder, home in zip(sys.meta_path, homes, strict=True) if home in ours]
    # Modules are emptied newest first.
    first = sys.modules[f"{__name__}.sentinel"] = type(sys)("sentinel")
    vars(first)["sentinel"] = _Sentinel()
    _held.append(first)


class _Sentinel:
    def __del__(self) -> None:
        engine.calls.set_hooks(None)
