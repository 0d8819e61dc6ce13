"""Where a program's MPI calls come from."""

import contextlib
import ctypes
import functools
import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import PurePath
from types import FrameType

import mpi4py

import acollpy
from acollpy.dropin.summary import Line

_PLUMBING = tuple(f"{os.path.dirname(package.__file__ or '')}{os.sep}" for package in (acollpy, mpi4py))
_STANDARD = (f"{os.path.dirname(os.__file__)}{os.sep}", "<frozen ")


def calling_line() -> Line:
    """The innermost line that is the program's own, or if all of it is installed, the innermost of a package."""
    frame: FrameType | None = sys._getframe(1)
    inner = None
    # What started the launcher is not the program.
    while frame and frame.f_globals.get("__name__") != "acollpy.dropin.launcher":
        path = frame.f_code.co_filename
        if (package := _package_of(path)) is None:
            return Line(path, frame.f_lineno, inner.through if inner else "")
        if package and not inner:
            inner = Line(path, frame.f_lineno, package)
        frame = frame.f_back
    return inner._replace(through="") if inner else Line("", 0, "")


@functools.cache
def _package_of(path: str) -> str | None:
    """The installed package that has this file. "" for Python, mpi4py and acoll, and None for the program."""
    parts = PurePath(path).parts
    homes = [at for at, part in enumerate(parts[:-1]) if part in ("site-packages", "dist-packages")]
    if path.startswith(_PLUMBING) or (path.startswith(_STANDARD) and not homes):
        return ""
    return parts[homes[-1] + 1].removesuffix(".py") if homes else None


def compiled_callers() -> set[str]:
    """The loaded packages with an extension that links to the MPI library."""
    found = set()
    for name, module in list(sys.modules.items()):
        # getattr would wake a lazy module.
        path = vars(module).get("__file__") if type(module) is type(sys) else None
        if isinstance(path, str) and path.endswith(tuple(EXTENSION_SUFFIXES)) and not path.startswith(_PLUMBING):
            with contextlib.suppress(OSError):
                if hasattr(ctypes.CDLL(path, os.RTLD_NOLOAD | os.RTLD_LAZY), "MPI_Init"):
                    found.add(name.partition(".")[0])
    return found
