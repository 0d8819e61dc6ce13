"""Where the engine can run. setup.py reads this too, and builds nothing elsewhere."""

import os
import sys


def _has_glibc() -> bool:
    try:
        return bool(os.confstr("CS_GNU_LIBC_VERSION"))
    except (OSError, ValueError):
        return False


def _missing() -> str:
    if sys.platform != "linux" or sys.maxsize <= 2**32:
        return "64-bit Linux"
    if "t" in sys.abiflags:  # The extension keeps its caches under the GIL, and has only the stable ABI.
        return "a Python with the GIL"
    return "" if _has_glibc() else "glibc"  # musl has no makecontext for the fibers.


# What the engine needs and this system lacks, or "".
MISSING = _missing()
