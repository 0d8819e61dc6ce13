"""The calls that the engine can't make by itself: those of the library, those with GPU buffers, and those in a join.

A nonblocking one becomes a task, or goes to the library at once. It has to do as ranks with host buffers do.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

from acollpy.cuda import dispatch, mirror, prepared
from acollpy.cuda import requests as device_requests
from acollpy.cuda.prepared import Views
from acollpy.cuda.views import ForeignMemory
from acollpy.fallback import requests
from acollpy.fallback.calls import call_library
from acollpy.model.arguments import Arguments
from acollpy.model.collectives import Flow
from acollpy.runtime import tasks
from acollpy.runtime.context import Context, find
from acollpy.runtime.engine import calls, ffi, lib
from acollpy.runtime.selection import STAGING


def by_library(comm: MPI.Comm | Context, call: Arguments, nonblocking: bool) -> object:
    """acoll's call on an intercommunicator or an excluded one, or with an op or GPU that only the library knows."""
    context, own = find(comm), comm.comm if isinstance(comm, Context) else comm
    if own is None:
        raise ValueError(f"this {call.collective} needs the MPI library, and no MPI launcher started the job")
    call = call._replace(algorithm=None) if (call.algorithm or "").startswith(STAGING) else call
    why = "intercommunicators and excluded ones go to the MPI library"
    why = "only the MPI library can apply this op to this datatype" if context else why
    if not nonblocking:
        dispatch.between_groups(call, functools.partial(call_library, own, why=why))
        return None
    request = requests.post(own, call, why)
    return tasks.post(context, call, request.wait, in_library=True) if context and tasks.have_threads() else request


def on_device(comm: MPI.Comm | Context, call: Arguments, nonblocking: bool) -> object:
    """NotImplemented leaves a call of mpi4py's to that, since it has no memory of CUDA's."""
    try:
        if not any(views := prepared.views_of(call)):
            raise ForeignMemory(f"a buffer of {call.collective} is neither in host memory nor in CUDA's")
    except ForeignMemory:
        if call.as_mpi:
            return NotImplemented
        raise
    if (context := find(comm)) is None or not (nonblocking or calls.set_up(context)):
        return NotImplemented if nonblocking else by_library(comm, call, False)
    if call.row.flow is Flow.NEIGHBORS:
        return _staged(comm, context, call, views, nonblocking)
    if not nonblocking:
        dispatch.run(context, call, views)
        return None
    kept, release = _kept(call)
    try:
        found = prepared.prepare(kept, *views, context.rank, context.size)
    except BaseException:
        release()
        raise
    if _is_queued(context, call, found):
        make = device_requests.after_posted_work(views, lambda call: dispatch.run(context, call, views, found))
        return _as_task(context, kept, make, release)
    release()
    return _staged(comm, context, call, views, True, writes=bool(found.receive))


def _staged(
    comm: MPI.Comm | Context, context: Context, call: Arguments, views: Views, nonblocking: bool, writes: bool = True
) -> object:
    """The call on host copies, unless the library can make it as it is."""
    if call.as_mpi and (lib.mpi_takes_gpu_memory() or (nonblocking and not tasks.have_threads())):
        return NotImplemented
    if not nonblocking:
        mirror.run(call, *views, functools.partial(calls.replay, comm))
        return None
    if not call.as_mpi:  # The copies must have the results of earlier calls.
        calls.drain(context)
    copied, copy_back = device_requests.on_host(call, views, writes)
    request: Any = calls.replay(comm, copied, True)
    return tasks.post(context, call, lambda: (request.wait(), copy_back()))


def _is_queued(context: Context, call: Arguments, found: prepared.Prepared) -> bool:
    """An algorithm that is forced, but for the library's, makes all ranks set the communicator up."""
    if found.op == lib.OP_OTHER:
        return False
    if context.size == 1 or call.algorithm not in (None, "mpi"):
        return context.is_set_up or calls.set_up(context)
    algorithm = ffi.new("char[]", (call.algorithm or STAGING).encode())
    asked = (call.number, found.element, found.op, found.root, found.nbytes, algorithm, 1 + bool(call.algorithm))
    return tasks.have_threads() and lib.collective_is_queued(
        context.communicator, ffi.new("struct question *", asked), call.as_mpi
    )


def intercepted(comm: MPI.Comm, call: Arguments, nonblocking: bool) -> object:
    context = find(comm)
    assert context and context.intercept
    make = context.intercept
    if not nonblocking:
        calls.drain(context)
        return make(call)
    kept, release = _kept(call)
    if any(views := prepared.cuda_views(call)):
        make = device_requests.after_posted_work(views, make)
    elif not call.as_mpi:
        calls.describe(call, context.rank, context.size)  # Its refusal comes now.
    return _as_task(context, kept, make, release)


def _as_task(context: Context, call: Arguments, make: Callable[[Arguments], None], release: Callable[[], None]) -> Any:
    def task() -> None:
        try:
            make(call)
        finally:
            release()

    return tasks.post(context, call, task)


def _kept(call: Arguments) -> tuple[Arguments, Callable[[], None]]:
    """As in MPI, the caller may change a list or free a datatype once the call is posted, so a task has copies."""
    datatypes: list[MPI.Datatype] = []

    def copy(item: Any, memory: bool) -> Any:
        if isinstance(item, list | tuple):
            items = [part if memory and not k else copy(part, False) for k, part in enumerate(item)]
            return tuple(items) if isinstance(item, tuple) else items
        if isinstance(item, MPI.Datatype) and item and not item.is_predefined:
            datatypes.append(item.Dup())
            return datatypes[-1]
        return item.copy() if isinstance(item, np.ndarray) and not memory else item

    def release() -> None:
        for datatype in datatypes:
            datatype.Free()

    rbuf = copy(call.rbuf, True)
    sbuf = rbuf if call.sbuf is call.rbuf else copy(call.sbuf, True)
    return call._replace(sbuf=sbuf, rbuf=rbuf, counts=copy(call.counts, False)), release
