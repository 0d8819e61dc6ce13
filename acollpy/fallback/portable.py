"""The collectives where the engine can't exist: every call goes to the MPI library.

Each row gives a blocking and a nonblocking function.
"""

import functools
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any

import numpy as np

from acollpy.base.support import MISSING
from acollpy.fallback.calls import call_library
from acollpy.model import elements
from acollpy.model.arguments import Arguments
from acollpy.model.collectives import BY_NAME, TABLE, Collective

if TYPE_CHECKING:
    from mpi4py import MPI

WHY = f"acoll's own algorithms need {MISSING}"


def _average(comm: "MPI.Comm", call: Arguments) -> None:
    terms = len(call.row.sources(comm.Get_rank(), comm.Get_size(), call.root))
    result = np.asarray(call.rbuf if terms or not isinstance(call.sbuf, np.ndarray) else call.sbuf)
    if result.dtype.kind not in "fc":
        elements.refuse_pairing(elements.element_of(result.dtype), elements.OPERATIONS.index("AVG"))
    call_library(comm, call._replace(op=None), WHY)
    if terms:
        result /= terms


def signature_of(row: Collective) -> Signature:
    defaults = Arguments._field_defaults | dict.fromkeys(("comm", "buf", "sbuf", "rbuf"), Parameter.empty)
    named = [
        Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=defaults[name]) for name in ("comm", *row.parameters)
    ]
    return Signature(named + [Parameter("algorithm", Parameter.KEYWORD_ONLY, default=None)] * (row in TABLE))


@functools.cache
def __getattr__(name: str) -> Callable[..., object]:
    if (row := BY_NAME.get(name.removeprefix("i"))) is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    number, signature = row.number, signature_of(row)

    def collective(*args: Any, **kwargs: Any) -> object:
        given = signature.bind(*args, **kwargs).arguments
        comm = given.pop("comm")
        call = Arguments(number, **{"rbuf" if key == "buf" else key: value for key, value in given.items()})
        if name != row.name:
            from acollpy.fallback import requests

            return requests.post(comm, call, WHY)
        if call.op is elements.AVG:
            _average(comm, call)
        else:
            call_library(comm, call, WHY)
        return None

    collective.__name__ = collective.__qualname__ = name
    collective.__doc__ = row.summary
    vars(collective)["__signature__"] = signature
    return collective
