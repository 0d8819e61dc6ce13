"""Gives an algorithm contiguous device memory, whatever a rank's own layout."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np
from mpi4py import MPI

from acollpy.cuda import driver, kernels
from acollpy.cuda.job import Job
from acollpy.cuda.mirror import mirrors
from acollpy.cuda.prepared import Prepared, Side
from acollpy.cuda.views import View
from acollpy.model.arguments import Buffer
from acollpy.runtime.engine import calls
from acollpy.runtime.selection import ON_NODE


@contextlib.contextmanager
def packed(found: Prepared, job: Job) -> Iterator[Job]:
    with contextlib.ExitStack() as stack:

        def place(side: Side | None) -> int:
            if side and side.items:
                return stack.enter_context(side.view.gpu.temporary(side.nbytes, job.stream))
            return side.address if side else 0

        send, receive = found.send, found.receive
        source, target, offset = place(send), place(receive), 0
        if job.inputs and not send:
            send, source, offset = receive, target, job.source - job.target
        if send and send.items:
            _convert(send, source, job.stream, unpack=False)
        yield job._replace(source=source + offset, target=target, views=(None, None))
        if receive and receive.items:
            _convert(receive, target, job.stream, unpack=True)


def _convert(side: Side, address: int, stream: int, unpack: bool) -> None:
    if side.items is True and not kernels.failure(side.view.gpu, "strided.cu"):
        _on_device(side.view, address, stream, unpack)
    else:
        _on_host(side, address, stream, unpack)


def _on_device(view: View, address: int, stream: int, unpack: bool) -> None:
    unit = math.gcd(view.dtype.itemsize, 16)
    axes = [*zip(view.shape, view.strides or (), strict=True), (view.dtype.itemsize // unit, unit)]
    numbers = [number for length, stride in reversed(axes) if length > 1 for number in (length, stride)]
    numbers += [0] * (2 * kernels.AXES - len(numbers))
    units = view.nbytes // unit
    parameter = kernels.STRIDED.pack(view.address, address, units, unit, unpack, *numbers)
    function = kernels.function(view.gpu, "strided.cu", "strided")
    driver.launch(function, (kernels.blocks_for(units), 1), kernels.THREADS, stream, parameter)


def _on_host(side: Side, address: int, stream: int, unpack: bool) -> None:
    flat = np.empty(side.nbytes, np.uint8)
    with mirrors([side.view]) as (mirror,):
        mirror.download()
        if unpack:
            driver.copy(flat.ctypes.data, address, flat.nbytes, stream)
            driver.finish(stream)
        if isinstance(side.items, tuple):  # The engine packs, in an allgather of one rank.
            ends: list[Buffer] = [[mirror.elements, side.items[:2], side.items[2]], flat]
            calls.allgather(MPI.COMM_SELF, ends[unpack], ends[not unpack], algorithm=ON_NODE)
        else:
            ends = [mirror.elements, flat.view(side.view.dtype).reshape(side.view.shape)]
            np.copyto(ends[not unpack], ends[unpack])
        if unpack:
            mirror.upload()
        else:
            driver.copy(address, flat.ctypes.data, flat.nbytes, stream)
            driver.finish(stream)
