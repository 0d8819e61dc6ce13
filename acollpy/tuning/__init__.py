"""Tuning tables: which algorithm serves which call."""

import importlib
from typing import TYPE_CHECKING

from acollpy.tuning.place import saved_folder, saved_path
from acollpy.tuning.shipped import builtin
from acollpy.tuning.table import Rule, Table

__all__ = ["Rule", "Table", "add", "builtin", "load", "loads", "saved", "saved_folder", "saved_path", "to_json"]

if TYPE_CHECKING:
    from acollpy.tuning.native import to_json
    from acollpy.tuning.reader import load, loads
    from acollpy.tuning.store import add, saved
else:
    _HOMES = {"to_json": "native", "load": "reader", "loads": "reader", "add": "store", "saved": "store"}

    def __getattr__(name: str) -> object:
        """Most jobs read no table but the built-in one, and every job waits for this import."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
