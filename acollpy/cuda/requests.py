"""Device buffers in nonblocking calls and joins."""

from collections.abc import Callable

import numpy as np
from mpi4py import MPI

from acollpy.cuda.mirror import Mirror
from acollpy.cuda.streams import Mark
from acollpy.cuda.views import memory_of, view_of
from acollpy.model import elements
from acollpy.model.arguments import Arguments, Buffer
from acollpy.runtime.context import Context
from acollpy.runtime.selection import Question


def after_posted_work(
    call: Arguments, context: Context, make: Callable[[Arguments], None]
) -> Callable[[Arguments], None]:
    """`make` for a task: on a stream of its own, after the work that is queued now. It returns when the GPU is done."""
    mark = Mark(call.sbuf, call.rbuf)

    def run(call: Arguments) -> None:
        # The program may use its own communicator meanwhile.
        bootstrap, network = context.bootstrap, context.status.network
        shared = bootstrap.comm
        bootstrap.comm = MPI.Intracomm(MPI.Comm.fromhandle(network)) if network else shared
        try:
            with mark.aside():
                make(call)
        finally:
            bootstrap.comm = shared

    return run


def question_for(call: Arguments, size: int) -> Question:
    """What ranks with host buffers ask about this call, taking rbuf for a whole array."""
    array = view_of(call.rbuf) or np.asarray(memory_of(call.rbuf))
    element = elements.element_of(array.dtype) if isinstance(array, np.ndarray) else array.element
    nbytes = array.nbytes // size if call.collective in ("alltoall", "allgather") else array.nbytes
    nbytes *= size if call.collective == "reduce_scatter_block" and not _is_in_place(call) else 1
    ops = [getattr(MPI, name, elements.AVG) for name in elements.OPERATIONS[: elements.OTHER_OPERATION]]
    op = next((k for k, known in enumerate(ops) if known == (call.op or MPI.SUM)), elements.OTHER_OPERATION)
    return Question(call.collective, nbytes, element, op, call.root)


def _is_in_place(call: Arguments) -> bool:
    return call.sbuf is None or call.sbuf is MPI.IN_PLACE or call.sbuf is call.rbuf


def _mirrored(buffer: Buffer, name: str, strict: bool) -> tuple[Buffer, Mirror | None]:
    if buffer is None or buffer is MPI.IN_PLACE or (view := view_of(buffer, name)) is None:
        return buffer, None
    low, high = view.span()
    mirror = Mirror(view, np.empty(high - low, np.uint8))
    mirror.download()
    array = mirror.array(memory_order=strict)
    return [array, *buffer[1:]] if isinstance(buffer, list | tuple) else array, mirror


def on_host(call: Arguments, rank: int) -> tuple[Arguments, Callable[[], None]]:
    """The call on host copies of its device buffers, and what brings the result back."""
    rbuf, mirror = _mirrored(call.rbuf, "rbuf", call.strict)
    sbuf = rbuf if call.sbuf is call.rbuf else _mirrored(call.sbuf, "sbuf", call.strict)[0]
    written = mirror and (call.collective != "bcast" or rank != call.root)
    return call._replace(sbuf=sbuf, rbuf=rbuf), mirror.upload if mirror and written else lambda: None
