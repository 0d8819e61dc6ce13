"""Runs a program in this interpreter as `python` would, with acoll in mpi4py's methods.

It imports NumPy and mpi4py no sooner than the program does, so that whatever the program sets before that takes effect.
"""

from __future__ import annotations

import builtins
import os
import sys
from importlib import machinery

from acollpy import dropin
from acollpy.base.imports import after_import
from acollpy.dropin import shadows
from acollpy.runtime import engine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, ModuleType


class Launcher:
    """What acoll does around the program. `profile` is a file's path, "" for stderr, or None."""

    def __init__(self, profile: str | None, shared_arrays: bool) -> None:
        self._pid, self._profile_path, self._shared_arrays = os.getpid(), profile, shared_arrays

    def run(self, program: list[str]) -> int:
        try:
            start = _prepare(program)
            if engine.AVAILABLE:
                self._load_profile()
                dropin.serve_compiled_code()
            after_import("mpi4py.MPI", self._install)
            if self._shared_arrays:
                after_import("numpy", _share_arrays)
            start()
        except SystemExit:  # The other ranks may still have work to finish.
            raise
        except BaseException as error:
            trace = error.__traceback__
            while trace and trace.tb_frame.f_globals is globals():
                trace = trace.tb_next
            sys.last_type, sys.last_value, sys.last_traceback = type(error), error.with_traceback(trace), trace
            sys.excepthook(type(error), error, trace)
            status = 130 if isinstance(error, KeyboardInterrupt) else 1
            self._abort_at_exit(status)
            return status
        return 0

    def _load_profile(self) -> None:
        if self._profile_path is not None:
            from acollpy.dropin import profiling

            profiling.load(self._profile_path)

    def _install(self) -> None:
        dropin.install()
        if self._profile_path is not None and engine.AVAILABLE:
            from acollpy.dropin import profiling

            profiling.time_methods()

    def _abort_at_exit(self, status: int) -> None:
        """Other ranks may be waiting for this one, and MPI_Finalize would wait for them."""
        mpi = sys.modules.get("mpi4py.MPI")
        running = mpi and os.getpid() == self._pid and mpi.Is_initialized() and not mpi.Is_finalized()
        if not (mpi and running and (mpi.COMM_WORLD.Get_size() > 1 or mpi.Comm.Get_parent())):
            return
        from mpi4py.run import set_abort_status

        set_abort_status(status)
        for stream in (sys.stdout, sys.stderr):
            try:  # noqa: SIM105  Importing contextlib would slow every start.
                stream.flush()
            except (OSError, ValueError, AttributeError):
                pass


def _share_arrays() -> None:
    if engine.AVAILABLE:
        engine.calls.set_memory_handler(engine.calls.memory_handler(True))


def _prepare(program: list[str]) -> Callable[[], object]:
    """Unlike runpy's public functions, this leaves `__main__` in place for threads and exit handlers."""
    kind, target = program[0], program[program[0] in ("-m", "-c")]
    path = os.path.join(os.getcwd(), target)
    is_archive = kind not in ("-m", "-c", "-") and _is_importable(path)
    if kind == "-m" or is_archive:
        import runpy

        run_module: Callable[..., None] = runpy._run_module_as_main  # type: ignore[attr-defined]
    main = type(sys)("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    # Under `python -m acoll`, the old one is still running.
    globals()["_old_main"], sys.modules["__main__"] = sys.modules["__main__"], main
    sys.argv[:] = [kind, *program[1 + (kind in ("-m", "-c")) :]]
    if not sys.flags.safe_path:
        del sys.path[0]
    if is_archive or not sys.flags.safe_path:
        folders = {"-m": os.getcwd(), "-c": "", "-": ""}
        sys.path.insert(0, path if is_archive else folders.get(kind, os.path.dirname(os.path.realpath(path))))
        shadows.separate(sys.path[0])
    if kind == "-m" or is_archive:
        return lambda: run_module("__main__" if is_archive else target, alter_argv=not is_archive)
    if kind == "-c":
        code = compile(target, "<string>", "exec", dont_inherit=True)
    elif kind == "-":
        vars(main).update(__file__="<stdin>", __cached__=None)
        code = compile(sys.stdin.buffer.read(), "<stdin>", "exec", dont_inherit=True)
    else:
        code = _load_script(path, main)
    return lambda: exec(code, vars(main))


def _is_importable(path: str) -> bool:
    """Whether it is a folder or a zip file."""
    for hook in sys.path_hooks:
        try:
            return bool(hook(path))
        except ImportError:
            continue
    return False


def _load_script(path: str, main: ModuleType) -> CodeType:
    compiled = path.endswith(".pyc")
    loader = (machinery.SourcelessFileLoader if compiled else machinery.SourceFileLoader)("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    try:
        source = loader.get_data(path)
    except OSError as error:
        print(f"acoll run: can't open file {path!r}: {error.strerror}", file=sys.stderr)
        sys.exit(2)
    return (compiled and loader.get_code("__main__")) or compile(source, path, "exec", dont_inherit=True)
