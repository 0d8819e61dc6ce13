"""What acoll does as the program ends."""

import atexit
import os
import sys

from acollpy.base.imports import after_import


def _say_goodbye(pid: int) -> None:
    if "mpi4py.MPI" in sys.modules:
        from acollpy.runtime import presence

        presence.say_goodbye(pid)


def watch() -> None:
    atexit.register(_say_goodbye, os.getpid())
    after_import("mpi4py.MPI", lambda: __import__("acollpy.runtime.presence"))
