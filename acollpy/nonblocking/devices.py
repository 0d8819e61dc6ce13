"""Device buffers in nonblocking calls and joins."""

from collections.abc import Callable
from concurrent.futures import Future

import numpy as np
from mpi4py import MPI

from acollpy.cuda.mirror import Mirror
from acollpy.cuda.streams import Mark
from acollpy.cuda.views import memory_of, view_of
from acollpy.model import elements
from acollpy.model.arguments import Arguments, Buffer
from acollpy.nonblocking.flat import Flat, flatten
from acollpy.nonblocking.requests import ThreadRequest
from acollpy.runtime.selection import Question


class DeviceRequest(ThreadRequest):
    """Complete once its work is queued on a stream of its own. The waiter's current stream then waits for that work."""

    def __init__(self, name: str, call: Arguments, absent: Callable[[], list[int]]) -> None:
        super().__init__(name, Future(), absent)
        self._call, self._mark = call, Mark(call.sbuf, call.rbuf)
        self._late_error: BaseException | None = None

    def run(self, make: Callable[[Arguments], None]) -> None:
        """On the worker. It returns only when the device is done, so the buffers and the order of calls are safe."""
        try:
            with self._mark.aside():
                make(self._call)
                self._mark = Mark(self._call.sbuf, self._call.rbuf)
                self.future.set_result(None)
        except BaseException as error:
            if self.future.done():
                self._late_error = error
            else:
                self.future.set_exception(error)

    def _complete_within(self, seconds: float | None) -> bool:
        if not super()._complete_within(seconds):
            return False
        if self._late_error:
            raise self._late_error
        self._mark.precede(self._call.sbuf, self._call.rbuf)
        return True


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
    if (view := view_of(buffer, name)) is None:
        return buffer, None
    low, high = view.span()
    mirror = Mirror(view, np.empty(high - low, np.uint8))
    mirror.download()
    array = mirror.array(memory_order=strict)
    return [array, *buffer[1:]] if isinstance(buffer, list | tuple) else array, mirror


def on_host(call: Arguments, rank: int, size: int) -> Flat:
    """Like `flatten`, with host copies of device buffers."""
    if flat := flatten(call, rank, size):
        return flat
    rbuf, mirror = _mirrored(call.rbuf, "rbuf", call.strict)
    sbuf = None if _is_in_place(call) else _mirrored(call.sbuf, "sbuf", call.strict)[0]
    flat = flatten(call._replace(sbuf=sbuf, rbuf=rbuf), rank, size)
    if flat is None or flat.by_library:
        raise TypeError(f"here {call.collective} takes GPU buffers only with a predefined op; copy them to the host")
    if mirror and (call.collective != "bcast" or rank != call.root):
        flat.copy_back = mirror.upload
    return flat
