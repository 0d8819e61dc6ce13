"""Contexts for ranks that share a node but no MPI communicator."""

import os
from collections.abc import Callable
from typing import Any

from acollpy.runtime import context, failures
from acollpy.runtime.context import Context
from acollpy.runtime.engine import calls, ffi, lib


def standalone(rank: int, size: int, name: str, allgather: Callable[[bytes], list[bytes]]) -> Context:
    """It lives as long as it is referenced. Making it is collective, over `allgather`."""
    if not lib.engine_start() or not (held := lib.communicator_create(rank, size)):
        raise failures.latest()
    made = context.at(int(ffi.cast("intptr_t", held)))
    made.memory["hold"] = ffi.gc(held, lib.communicator_release)
    made.status.name = made.memory["name"] = ffi.new("char[]", os.fsencode(name))
    exchange = ffi.new("struct exchange *", (lib.exchange_allgather, lib.exchange_bcast))
    raised: list[BaseException] = []
    _setting_up[made.engine] = allgather, raised
    try:
        calls.set_up(made, int(ffi.cast("intptr_t", exchange)))
    except Exception:
        if raised:
            raise raised[0] from None
        raise
    finally:
        del _setting_up[made.engine]
    return made


_setting_up: dict[Any, tuple[Callable[[bytes], list[bytes]], list[BaseException]]] = {}


def _exchange(engine: Any, mine: bytes, to: Any, pick: Callable[[list[bytes]], bytes]) -> bool:
    allgather, raised = _setting_up[engine]
    try:
        data = pick(allgather(mine))
    except BaseException as error:
        raised.append(error)
        lib.context_give_up(engine)
        return False
    ffi.memmove(to, data, len(data))
    return True


def exchange_allgather(engine: Any, mine: Any, everybody: Any, nbytes: int) -> bool:
    return _exchange(engine, ffi.buffer(mine, nbytes)[:], everybody, b"".join)


def exchange_bcast(engine: Any, start: Any, nbytes: int, root: int) -> bool:
    return _exchange(engine, ffi.buffer(start, nbytes)[:], start, lambda items: items[root])


for _callback in (exchange_allgather, exchange_bcast):
    ffi.def_extern()(_callback)
