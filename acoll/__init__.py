"""Fast collectives for mpi4py: the public names of acollpy."""

import acollpy as _acollpy
from acollpy import __version__ as __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from acollpy import *  # noqa: F403
else:
    del TYPE_CHECKING
    __all__ = _acollpy.__all__

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'acoll' has no attribute {name!r}")
        # CPython caches no lookup in a module with this function, which adds a tenth to a short call.
        if name in _acollpy._COLLECTIVES:
            globals().update({each: getattr(_acollpy, each) for each in __all__})
            globals().pop("__getattr__", None)
        return globals().setdefault(name, getattr(_acollpy, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
