"""`acoll.allreduce_init` and its kin: mpi4py's methods, on a wrapped communicator."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from acollpy.dropin import wrap
from acollpy.fallback.portable import signature_of
from acollpy.model.collectives import BY_NAME

if TYPE_CHECKING:
    from mpi4py import MPI


@functools.cache
def __getattr__(name: str) -> Callable[..., "MPI.Prequest"]:
    if (row := BY_NAME.get(name.removesuffix("_init"))) is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    signature = signature_of(row)
    signature = signature.replace(parameters=[signature.parameters[key] for key in ("comm", *row.parameters)])

    def init(*args: Any, **kwargs: Any) -> "MPI.Prequest":
        from mpi4py import MPI

        given = signature.bind(*args, **kwargs)
        given.apply_defaults()
        if row.reduces and given.arguments["op"] is None:
            given.arguments["op"] = MPI.SUM
        comm, *arguments = given.args
        request: MPI.Prequest = getattr(wrap(comm), f"{row.method}_init")(*arguments)
        return request

    init.__name__ = init.__qualname__ = name
    init.__doc__ = f"Make a persistent request for mpi4py's {row.method}. Each Start() and Wait() is one call."
    vars(init)["__signature__"] = signature
    return init
