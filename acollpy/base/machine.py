"""What the operating system and the launcher say about this machine and this job."""

import contextlib
import os
import sys
from functools import cache
from typing import Any


def read(path: str | os.PathLike[str]) -> str:
    """A small system file's text, or "" if it can't be read."""
    try:
        with open(path, errors="replace") as file:
            return file.read().strip()
    except OSError:
        return ""


def _uname() -> Any:
    import platform

    return platform.uname()


@cache
def cpu_name() -> str:
    # Reading all of /proc/cpuinfo takes milliseconds on a large machine, and the first lines suffice.
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as lines:
        for line in lines:
            key, _, value = map(str.strip, line.partition(":"))
            if key == "model name":
                return value
            if key == "CPU part":
                return f"{_uname().machine} part {value}"
    return str(_uname().machine)


@cache
def mpi_name() -> str:
    """The library that mpi4py uses, and its version."""
    if not hasattr(sys.modules.get("mpi4py.MPI"), "get_vendor"):  # Importing it would change the program.
        import subprocess

        ask = f"import mpi4py; mpi4py.rc.initialize = False; import mpi4py.MPI, {__name__} as m; print(m.mpi_name())"
        return subprocess.run([sys.executable, "-c", ask], capture_output=True, text=True).stdout.strip()
    from mpi4py import MPI

    vendor, version = MPI.get_vendor()
    return f"{vendor} {'.'.join(map(str, version))}"


@cache
def host() -> str:
    """Equal for processes under one kernel, in whichever container."""
    return read("/proc/sys/kernel/random/boot_id") or _uname().node
