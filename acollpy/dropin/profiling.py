"""Puts libacoll_profile before a program's MPI calls: see cext/profile."""

import os
import sys

from acollpy.dropin import programs
from acollpy.model.collectives import COLLECTIVES
from acollpy.runtime.engine import calls

LIBRARY = "libacoll_profile.so"
VARIABLE = "_ACOLL_PROFILE"
_FOLDER = os.path.dirname(os.path.abspath(__file__))
# mpi4py's classes, by the word with which MPI's names for their methods may start.
_CLASSES = {
    "Comm": "Comm Intracomm Topocomm Intercomm",
    "Request": "Request Prequest Message",
    "Win": "Win",
    "File": "File",
}


def instructions(path: str) -> str:
    """The value of `VARIABLE`: which ranks report together, and the command that makes the report from their records.

    If that can't start, `cat` spares the rank a broken pipe.
    """
    import shlex

    command = shlex.join([sys.executable, "-I", "-S", os.path.join(_FOLDER, "summary.py"), path])
    return f"{programs.as_runs(programs.labels() or [])};{command} || command -p cat >/dev/null"


def load(path: str) -> None:
    """For a program in this interpreter, before libacoll gets its calls. With no `path` the report goes to stderr."""
    os.putenv(VARIABLE, instructions(path))
    calls.load_profile(os.fsencode(os.path.join(os.path.dirname(_FOLDER), LIBRARY)))
    os.unsetenv(VARIABLE)
    for name in (f"{form}{collective}" for collective in COLLECTIVES for form in ("", "i")):
        setattr(calls, name, calls.timed(name, getattr(calls, name)))
    _time(calls.Request, "Request")


def time_methods() -> None:
    """A method that acoll serves makes no call by MPI's names, and any other may make several."""
    from mpi4py import MPI

    for prefix, names in _CLASSES.items():
        for name in names.split():
            _time(getattr(MPI, name), prefix)
    calls.start_profile()  # MPI may have been initialised before acoll run.


def _time(cls: type, prefix: str) -> None:
    for name, member in list(vars(cls).items()):
        function = member.__func__ if isinstance(member, classmethod) else member
        if timed := calls.timed(f"{prefix}_{name.lower()}", function) or calls.timed(name, function):
            calls.update_type(cls, {name: timed if function is member else classmethod(timed)})
            _replaced.append(member)


# The interpreter's caches borrow these.
_replaced: list[object] = []
