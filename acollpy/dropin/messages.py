"""Stand-ins for mpi4py's point-to-point methods. cext/python/messages has their code."""

from __future__ import annotations

import pickle

import mpi4py
from mpi4py import MPI

from acollpy.runtime.engine import calls

_TYPE_CODES = "?bBhHiIlLqQfdgFDG"  # In the order of NumPy's numbers for them.
_POINTER_BYTES = 8


def stand_ins() -> dict[type, dict[str, object]]:
    """By class and name. With an mpi4py whose objects are laid out in an unknown way, there are none."""
    if not (_has_known_layout() and _start()):
        return {}
    return {
        cls: {
            name: method
            for name, original in vars(cls).items()
            if (method := calls.message_method(f"{cls.__name__}.{name}", original))
        }
        for cls in (MPI.Comm, MPI.Message)
    }


def _has_known_layout() -> bool:
    instances = (MPI.COMM_NULL, MPI.BYTE, MPI.Request(), MPI.Message(), MPI.Status())
    places = {MPI._addressof(instance) - id(instance) for instance in instances}
    return len(places) == 1 and MPI.Request.__basicsize__ == MPI.Message.__basicsize__


def _start() -> bool:
    """After a request to try `kept_at` on come the fields of `struct mpi4py`."""
    return calls.start_messages(
        MPI.Request(),
        MPI.Request.__basicsize__ - _POINTER_BYTES,
        MPI.ANY_SOURCE,
        MPI.ANY_TAG,
        MPI.PROC_NULL,
        mpi4py.rc.recv_mprobe not in (False, "no"),
        tuple(map(MPI.Datatype.fromcode, _TYPE_CODES)),
        pickle.loads,
        MPI.Status,
        MPI.Message,
    )
