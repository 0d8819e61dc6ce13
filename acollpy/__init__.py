"""Fast collectives for mpi4py. Importing this initialises neither MPI, CUDA nor torch."""

# Every job waits for this file, so a public name is imported at its first use. Each is listed twice: for type
# checkers, and in `_NAMES`.
import sys as _sys

from acollpy.base.imports import after_import as _after_import
from acollpy.model.collectives import NAMES as _COLLECTIVES
from acollpy.runtime import ending as _ending
from acollpy.runtime import engine as _loaded
from acollpy.runtime import hooks as _hooks

__version__ = "0.3.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from acollpy._collectives import *  # noqa: F403
    from acollpy._persistent import *  # noqa: F403
    from acollpy.api.algorithms import algorithms as algorithms
    from acollpy.api.algorithms import explain as explain
    from acollpy.api.algorithms import load_table as load_table
    from acollpy.api.algorithms import register_algorithm as register_algorithm
    from acollpy.api.algorithms import set_selector as set_selector
    from acollpy.api.stats import stats as stats
    from acollpy.dropin import exclude as exclude
    from acollpy.dropin import install as install
    from acollpy.dropin import wrap as wrap
    from acollpy.halo import Halo as Halo
    from acollpy.model.elements import AVG as AVG
    from acollpy.model.errors import CollectiveTimeout as CollectiveTimeout
    from acollpy.model.errors import Error as Error
    from acollpy.model.errors import MismatchError as MismatchError
    from acollpy.model.errors import PeerLostError as PeerLostError
    from acollpy.model.errors import TableError as TableError
    from acollpy.model.request import Request as Request
    from acollpy.model.selector import Call as Call
    from acollpy.runtime.arrays import empty as empty
    from acollpy.runtime.arrays import shared_arrays as shared_arrays
    from acollpy.runtime.arrays import zeros as zeros
    from acollpy.schedule.plan import Plan as Plan
    from acollpy.torch_backend import init_torch as init_torch
    from acollpy.uneven.join import join as join
else:
    del TYPE_CHECKING
    _NAMES = {
        "_calls" if _loaded.AVAILABLE else "fallback.portable": " ".join(f"{name} i{name}" for name in _COLLECTIVES),
        "api.algorithms": "algorithms explain load_table register_algorithm set_selector",
        "api.persistent": " ".join(f"{name}_init" for name in _COLLECTIVES),
        "api.stats": "stats",
        "dropin": "exclude install wrap",
        "halo": "Halo",
        "model.elements": "AVG",
        "model.errors": "CollectiveTimeout Error MismatchError PeerLostError TableError",
        "model.request": "Request",
        "model.selector": "Call",
        "runtime.arrays": "empty shared_arrays zeros",
        "schedule.plan": "Plan",
        "torch_backend": "init_torch",
        "uneven.join": "join",
    }
    _HOMES = {name: f"acollpy.{home}" for home, names in _NAMES.items() for name in names.split()}
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'acollpy' has no attribute {name!r}")
        _ending.restore_imports()
        globals()[name] = found = getattr(__import__(_HOMES[name], fromlist=[name]), name)
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


def _register_with_torch() -> None:
    """For where no entry point is installed, or torch skips them."""
    if hasattr(_sys.modules["torch.distributed"], "Backend"):
        from acollpy.torch_backend import register

        register()


_after_import("torch.distributed", _register_with_torch)
if _loaded.AVAILABLE:
    _ending.watch(_hooks)
