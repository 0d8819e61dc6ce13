"""The nonblocking calls that cext/python/post.c can't post by itself.

One that needs Python when its turn comes becomes a *task*: a blocking call that a progress thread makes, in the
communicator's order. The others go to the library. All ranks must choose alike between those two ways.
"""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from mpi4py import MPI

from acollpy import catalog
from acollpy.fallback import requests
from acollpy.fallback.methods import original
from acollpy.model import elements
from acollpy.model.arguments import Arguments, Buffer
from acollpy.model.collectives import Shape
from acollpy.model.request import Request
from acollpy.runtime import background, settings, stats
from acollpy.runtime.context import Context
from acollpy.runtime.engine import calls, rows
from acollpy.runtime.selection import Question

if TYPE_CHECKING:
    from acollpy._calls import Binding

# Until a communicator is set up, rank 0's settings are unknown. Up to this many bytes on each rank, a reduction by the
# library then gathers the inputs and adds in rank order, which suits any setting.
_GATHER_UP_TO = 1 << 20
# Beyond this a call takes several of the library's, which can't wait for a later turn.
_PIECE = 1 << 30


def post(comm: "MPI.Comm | Binding", binding: "Binding | None", call: Arguments, on_device: bool) -> object:
    """A Request. For a strict call it is an MPI.Request, or None if mpi4py is to make the call."""
    if binding is None:
        assert isinstance(comm, MPI.Comm)
        stats.count(call.collective, "mpi", "mpi", 0)
        return requests.post(comm, call, "intercommunicators and excluded ones go to the MPI library")
    deliver = None
    if on_device and call.strict:
        from acollpy.api import foreign
        from acollpy.cuda.requests import is_foreign

        if is_foreign(call):  # The library may know the memory, if CUDA doesn't.
            if not isinstance(comm, MPI.Comm) or not (copies := foreign.on_host(comm, call)):
                return None
            (call, deliver), on_device = copies, False
    context, threaded = binding.owner, MPI.Query_thread() == MPI.THREAD_MULTIPLE
    forced = None if call.algorithm is None else catalog.parse(call.collective, call.algorithm, None).name
    if block := binding.intercept if comm is not binding else None:
        return _as_task(context, call, block, on_device, threaded, deliver)
    question = _question(context, call, on_device)
    if (own := context.comm) is not None and (why := _obstacle(context, own, question, forced, threaded)):
        return None if call.strict else _in_library(context, own, call, question, on_device, why)
    if own is not None and not binding.started:
        calls.start_set_up(binding)
    settled = binding.ready

    def make(kept: Arguments) -> None:
        algorithm = kept.algorithm if settled else background.algorithm_after(context, question, kept.algorithm)
        calls.replay(binding, kept._replace(algorithm=algorithm))

    return _as_task(context, call, make, on_device, threaded, deliver)


def _question(context: Context, call: Arguments, on_device: bool) -> Question:
    describe: Callable[[Arguments, int, int], tuple[Any, ...]] = calls.describe
    if on_device:
        from acollpy.cuda.requests import describe
    _, element, op, root, nbytes, *_ = describe(call, context.rank, context.size)
    return Question(call.collective, nbytes, element, op, root)


def _obstacle(context: Context, comm: MPI.Comm, question: Question, forced: str | None, threaded: bool) -> str | None:
    """Why the call has to be the library's own, on the program's communicator."""
    if question.op == elements.OTHER_OPERATION:
        return "only the MPI library can apply this op to this datatype"
    if not threaded:
        return "MPI was initialised below THREAD_MULTIPLE"
    if not context.binding.started and not background.is_possible(comm):
        return "across nodes, acoll's own algorithms need a blocking call to come first"
    chosen = forced == "mpi" if forced else context.binding.ready and context.selects_library(question)
    return "it is the MPI library's" if chosen and not context.status.network else None


def _as_task(
    context: Context,
    call: Arguments,
    make: Callable[[Arguments], None],
    on_device: bool,
    threaded: bool,
    deliver: Callable[[], None] | None,
) -> Any:
    """As in MPI, the caller may change a list or free a datatype once the call is posted, so the task has copies."""
    datatypes: list[MPI.Datatype] = []
    rbuf = _kept(call.rbuf, datatypes)
    sbuf = rbuf if call.sbuf is call.rbuf else _kept(call.sbuf, datatypes)
    kept = call._replace(sbuf=sbuf, rbuf=rbuf, counts=_kept(call.counts, datatypes, memory=False))
    if on_device:
        from acollpy.cuda.requests import after_posted_work

        make = after_posted_work(kept, make)

    def task() -> None:
        try:
            make(kept)
            if deliver:
                deliver()
        finally:
            for datatype in datatypes:
                datatype.Free()

    if threaded:
        return calls.post_task(context.binding, kept, task)
    calls.drain(context.binding)
    task()
    return calls.completed(context.binding)


def _kept(item: Any, datatypes: list[MPI.Datatype], memory: bool = True) -> Any:
    """`memory` says that the item is a buffer, or a list that starts with one."""
    if isinstance(item, list | tuple):
        items = [part if memory and not k else _kept(part, datatypes, False) for k, part in enumerate(item)]
        return tuple(items) if isinstance(item, tuple) else items
    if isinstance(item, MPI.Datatype) and item and not item.is_predefined:
        datatypes.append(item.Dup())
        return datatypes[-1]
    return item.copy() if isinstance(item, np.ndarray) and not memory else item


def _in_library(
    context: Context, comm: MPI.Comm, call: Arguments, question: Question, on_device: bool, why: str
) -> Request:
    binding, size = context.binding, context.size
    requests.insist_on_library(call, why)
    # The library would run them side by side.
    if any(_may_share(ours, theirs) for theirs in calls.buffers_in_flight(binding) for ours in (call.sbuf, call.rbuf)):
        calls.drain(binding)
    given, copy_back = call, None
    if on_device:
        from acollpy.cuda.requests import on_host

        call, copy_back = on_host(call, context.rank, size)
    stats.count(call.collective, "mpi", "mpi", question.nbytes)
    if question.op == elements.OTHER_OPERATION:
        request = calls.adopt_request(binding, call, *requests.start(comm, call, why))
    else:
        if call.row.input is Shape.SLICES and call.counts is None:  # mpi4py waits for these too.
            own = calls.describe(call, context.rank, size)[7]
            counts = original("allgather")(comm, own[1] if own else 0)
            call = call._replace(counts=[count // elements.size_of(question.element) for count in counts])
        order_matters = call.row.reduces and size > 2 and elements.depends_on_order(question.element, question.op)
        wanted = context.status.rules.reproducible if binding.ready else question.nbytes * size <= _GATHER_UP_TO
        differs = call.row.reduces and elements.library_differs(question.element, question.op)
        request = calls.post_in_library(binding, call, differs, order_matters and wanted)
        if order_matters and not wanted and not binding.ready and settings.read().reproducible:
            return calls.post_task(binding, given, _refuse_order)
    if question.nbytes * size > _PIECE:
        calls.drain(binding)
    if copy_back is None:
        return request

    def deliver() -> None:
        request.wait()
        copy_back()

    return calls.post_task(binding, given, deliver)


def _refuse_order() -> None:
    raise ValueError(
        "ACOLL_REPRODUCIBLE=1 can't hold for a long nonblocking sum here until the communicator has had a blocking "
        "call, such as acoll.barrier"
    )


def _may_share(*buffers: Buffer) -> bool:
    memories = [buffer[0] if isinstance(buffer, list | tuple) else buffer for buffer in buffers]
    if any(memory is None or memory is MPI.IN_PLACE for memory in memories):
        return False
    with contextlib.suppress(TypeError, BufferError):
        first, second = map(rows.view, memories)
        if first and second:
            return bool(np.may_share_memory(first[0], second[0]))
    return memories[0] is memories[1]
