"""The script that `acoll run` becomes: `launcher.py FEATURES (script | -m | -c) PROGRAM [ARGS]`.

It imports NumPy, mpi4py and acollpy no sooner than the program imports one of them, so that whatever the program sets
before that still takes effect.
"""

import builtins
import contextlib
import importlib.machinery
import importlib.util
import os
import pkgutil
import runpy
import sys
import time
import types
from collections.abc import Callable
from typing import Any

# Seconds for which a rank that calls sys.exit with a failure lets the others finish their own output, before it aborts.
GRACE = 0.5


class AfterImport:
    """An import hook that calls `action` once the module has been loaded, by whichever finder."""

    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name, self._action = name, action

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name != self._name:
            return None
        later = (finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            loader: Any = spec.loader
            load = loader.exec_module

            def load_and_act(module: types.ModuleType) -> None:
                del loader.exec_module
                load(module)
                self._action()

            loader.exec_module = load_and_act
        return spec


def after_import(name: str, action: Callable[[], None]) -> None:
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, AfterImport(name, action))


class Program:
    """The user's program, and what acoll does around it."""

    def __init__(self, features: list[str]) -> None:
        self._features, self._pid = features, os.getpid()
        self._shares = False
        self._profile: Any = None
        after_import("mpi4py.MPI", self._install)
        if "shared_arrays" in features:
            after_import("numpy", self._share_arrays)
            after_import("acollpy", self._share_arrays)

    def _install(self) -> None:
        _acollpy().install()
        if "profile" in self._features and _acollpy().runtime.engine.AVAILABLE:
            from acollpy.dropin.profiling import Profile

            self._profile = Profile()

    def _share_arrays(self) -> None:
        # When it is acollpy that imports NumPy, it lacks this name until its own hook runs.
        if hasattr(_acollpy(), "empty") and not self._shares:
            self._shares = True
            _acollpy().runtime.arrays.share_from_now_on()

    def run(self, kind: str, target: str, arguments: list[str]) -> None:
        try:
            _run_as_main(kind, target, arguments)
        except SystemExit as leaving:
            if status := leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None):
                self._abort_at_exit(status, GRACE)
            raise
        except BaseException as error:
            trace = error.__traceback__
            while trace and trace.tb_frame.f_globals is globals():
                trace = trace.tb_next
            sys.excepthook(type(error), error.with_traceback(trace), trace)
            status = 130 if isinstance(error, KeyboardInterrupt) else 1
            self._abort_at_exit(status, 0)
            sys.exit(status)

    def _abort_at_exit(self, status: int, grace: float) -> None:
        """Other ranks may be waiting for this one, and MPI_Finalize would wait for them."""
        mpi = sys.modules.get("mpi4py.MPI")
        running = mpi and os.getpid() == self._pid and mpi.Is_initialized() and not mpi.Is_finalized()
        if not (mpi and running and (mpi.COMM_WORLD.Get_size() > 1 or mpi.Comm.Get_parent())):
            return
        from mpi4py.run import set_abort_status

        set_abort_status(status)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError, AttributeError):
                stream.flush()
        if self._profile:
            self._profile.report(patience=grace)
        time.sleep(grace)


def _acollpy() -> Any:
    if "acollpy" not in sys.modules and not importlib.util.find_spec("acollpy"):
        # `python -m acoll` found it in the working directory, which is not on a script's path.
        sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    return sys.modules.get("acollpy") or importlib.import_module("acollpy")


def _run_as_main(kind: str, target: str, arguments: list[str]) -> None:
    """Unlike runpy's public functions, this leaves `__main__` in place for threads and exit handlers."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    sys.argv[:] = [target if kind == "script" else kind, *arguments]
    run_module: Callable[..., None] = runpy._run_module_as_main  # type: ignore[attr-defined]
    path = os.path.join(os.getcwd(), target)
    if kind == "script" and pkgutil.get_importer(path):  # A folder or a zip file.
        sys.path.insert(0, path)
        return run_module("__main__", alter_argv=False)
    if not sys.flags.safe_path:
        sys.path.insert(0, {"-m": os.getcwd(), "-c": ""}.get(kind, os.path.dirname(os.path.realpath(path))))
    if kind == "-m":
        return run_module(target)
    exec(compile(target, "<string>", "exec") if kind == "-c" else _load_script(path, main), vars(main))


def _load_script(path: str, main: types.ModuleType) -> Any:
    machinery, compiled = importlib.machinery, path.endswith(".pyc")
    loader = (machinery.SourcelessFileLoader if compiled else machinery.SourceFileLoader)("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    try:
        source = loader.get_data(path)
    except OSError as error:
        print(f"acoll run: can't open file {path!r}: {error.strerror}", file=sys.stderr)
        sys.exit(2)
    return loader.get_code("__main__") if compiled else compile(source, path, "exec")


if __name__ == "__main__":
    if not sys.flags.safe_path:
        del sys.path[0]
    _this_module = sys.modules["__main__"]  # Kept alive, though the program takes its name.
    Program(sys.argv[1].split(",")).run(sys.argv[2], sys.argv[3], sys.argv[4:])
