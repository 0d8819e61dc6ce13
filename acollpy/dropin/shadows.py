"""Keeps a program's modules apart from the standard ones of the same names, such as array.py.

The program gets its own, as under `python`, and acoll gets the standard ones.
"""

from __future__ import annotations

import builtins
import os
import sys

from acollpy.base.imports import Hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any, TypeVar

    from acollpy.base.imports import Load

    T = TypeVar("T")


def separate(folder: str) -> None:
    """`folder` has just been put first on sys.path."""
    try:
        entries = os.listdir(folder or os.curdir)
    except OSError:
        return
    names = {
        name
        for entry in entries
        if (name := entry.removesuffix(".py")) in sys.stdlib_module_names
        and (entry != name or os.path.exists(os.path.join(folder, name, "__init__.py")))
        and getattr(getattr(sys.modules.get(name), "__spec__", None), "origin", None) not in ("built-in", "frozen")
    }
    if names:
        _Importer(folder, names)


class _Importer:
    """Is `__import__` for those of acoll's modules that are loaded from now on."""

    def __init__(self, folder: str, names: set[str]) -> None:
        self._folder, self._names = folder, names
        self._standard, self._inside = self._exchange({}), False
        self._builtins = vars(builtins) | {"__import__": self}
        Hook(lambda name: name.startswith("acollpy."), self._load)

    def __call__(self, name: str, *arguments: Any, **keywords: Any) -> ModuleType:
        if name in sys.modules and name.partition(".")[0] not in self._names:
            return __import__(name, *arguments, **keywords)
        return self._among_standard(lambda: __import__(name, *arguments, **keywords))

    def _load(self, module: ModuleType, execute: Load) -> None:
        vars(module)["__builtins__"] = self._builtins
        self._among_standard(lambda: execute(module))

    def _among_standard(self, work: Callable[[], T]) -> T:
        if self._inside:
            return work()
        path, own, self._inside = sys.path, self._exchange(self._standard), True
        sys.path = [entry for entry in path if entry != self._folder]
        try:
            return work()
        finally:
            sys.path, self._standard, self._inside = path, self._exchange(own), False

    def _exchange(self, modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
        taken = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in self._names}
        sys.modules.update(modules)
        return taken
