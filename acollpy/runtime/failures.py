"""The engine's errors as exceptions, and words for the waits that Python does itself."""

import re
import sys
import warnings
import zlib
from collections.abc import Sequence

from acollpy import catalog
from acollpy.model.collectives import COLLECTIVES
from acollpy.model.enums import ERRORS
from acollpy.model.errors import CollectiveTimeout, Error, MismatchError, PeerLostError, TableError
from acollpy.runtime.engine import ffi, lib

WARN_AFTER = 60.0
_CLASSES: dict[str, type[Exception]] = {
    "mismatch": MismatchError,
    "peer_lost": PeerLostError,
    "timeout": CollectiveTimeout,
    "table": TableError,
    "value": ValueError,
    "memory": MemoryError,
}

# By fingerprint, those that this process has built.
algorithm_names: dict[int, str] = {}


def error_for(kind: int, text: bytes) -> Exception:
    words = re.sub(r"algorithm ([0-9a-f]{8})\b", _algorithm, text.decode(errors="replace"))
    return _CLASSES.get(ERRORS[kind], Error)(words)


def latest() -> Exception:
    """Why this thread's last call of `lib` has failed."""
    error = lib.error_latest()
    return error_for(error.kind, ffi.string(error.text))


def kind_and_words(error: BaseException) -> tuple[int, bytes]:
    kind = next((kind for kind, cls in _CLASSES.items() if isinstance(error, cls)), "other")
    return ERRORS.index(kind), str(error).replace("\0", "").encode(errors="replace")


def _algorithm(number: re.Match[str]) -> str:
    known = {zlib.crc32(name.encode()): name for each in COLLECTIVES for name in catalog.names(each)} | algorithm_names
    return repr(name) if (name := known.get(int(number[1], 16))) else "another algorithm"


def timed_out(absent: Sequence[int], seconds: float) -> str:
    return f"gave up on {_name(absent)} after {seconds:g} s (ACOLL_TIMEOUT)"


def waiting(absent: Sequence[int]) -> str:
    return f"still waiting for {_name(absent)} after {WARN_AFTER:g} s. Set ACOLL_TIMEOUT to make this an error"


def _name(ranks: Sequence[int]) -> str:
    return ", ".join(f"rank {rank}" for rank in ranks) or "the other ranks"


def warn(message: str, as_mpi: bool) -> None:
    """In a call of mpi4py's, a filter that makes warnings errors doesn't end a job that mpi4py would let go on."""
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    except RuntimeWarning:
        if not as_mpi:
            raise
        print(f"acoll: {message}", file=sys.stderr, flush=True)
