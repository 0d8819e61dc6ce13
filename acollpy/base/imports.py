"""Hooks into the import system. `acoll run` loads this before the program, so it imports next to nothing."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Load = Callable[[ModuleType], None]


class Hook:
    """Has `load(module, execute)` execute each module whose name `matches`, whichever finder finds it."""

    def __init__(self, matches: Callable[[str], bool], load: Callable[[ModuleType, Load], None]) -> None:
        self._matches, self._load = matches, load
        sys.meta_path.insert(0, self)

    def remove(self) -> None:
        # A new list, since an import in another thread may be walking the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        finders = sys.meta_path
        if not self._matches(name) or self not in finders:
            return None
        later = (finder for finder in finders[finders.index(self) + 1 :] if hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def intercept(module: ModuleType) -> None:
                vars(loader).pop("exec_module", None)
                self._load(module, execute)

            loader.exec_module = intercept
        return spec


def after_import(name: str, action: Callable[[], object]) -> None:
    """Call `action` as soon as the module has been imported, which may be now."""
    if sys.modules.get(name):
        action()
        return

    def load(module: ModuleType, execute: Load) -> None:
        execute(module)
        hook.remove()
        action()

    hook = Hook(name.__eq__, load)
