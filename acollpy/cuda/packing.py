"""Gives an algorithm contiguous device memory, whatever a rank's own layout."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np
from mpi4py import MPI

from acollpy.cuda import driver, kernels
from acollpy.cuda.mirror import mirrors
from acollpy.cuda.operands import Operand, Operands
from acollpy.cuda.views import View
from acollpy.model.arguments import Buffer
from acollpy.runtime.engine import calls
from acollpy.runtime.selection import ON_NODE


@contextlib.contextmanager
def packed(operands: Operands, stream: int) -> Iterator[tuple[int, int]]:
    """The addresses of the input and of the output, 0 where there is none."""
    send, receive = operands.send, operands.receive
    with contextlib.ExitStack() as stack:

        def place(operand: Operand | None) -> int:
            if operand and operand.scattered:
                return stack.enter_context(operand.view.gpu.temporary(operand.nbytes, stream))
            return operand.address if operand else 0

        source = place(send)
        target = source if send is receive else place(receive)
        if send and send.scattered:
            _convert(send, source, stream, unpack=False)
        yield source + operands.offset, target
        if receive and receive.scattered:
            _convert(receive, target, stream, unpack=True)


def _convert(operand: Operand, address: int, stream: int, unpack: bool) -> None:
    if operand.items is None and not kernels.missing(operand.view.gpu):
        _on_device(operand.view, address, stream, unpack)
    else:
        _on_host(operand, address, stream, unpack)


def _on_device(view: View, address: int, stream: int, unpack: bool) -> None:
    unit = math.gcd(view.dtype.itemsize, 16)
    axes = [*zip(view.shape, view.strides or (), strict=True), (view.dtype.itemsize // unit, unit)]
    numbers = [number for length, stride in reversed(axes) if length > 1 for number in (length, stride)]
    numbers += [0] * (2 * kernels.AXES - len(numbers))
    units = view.nbytes // unit
    parameter = kernels.STRIDED.pack(view.address, address, units, unit, unpack, *numbers)
    function = kernels.function(view.gpu, "strided.cu", "strided")
    driver.launch(function, (kernels.blocks_for(units), 1), kernels.THREADS, stream, parameter)


def _on_host(operand: Operand, address: int, stream: int, unpack: bool) -> None:
    flat = np.empty(operand.nbytes, np.uint8)
    with mirrors([operand.view]) as (mirror,):
        mirror.download()
        if unpack:
            driver.copy(flat.ctypes.data, address, flat.nbytes, stream)
            driver.finish(stream)
        if operand.items:  # The engine packs, in an allgather of one rank.
            sides: list[Buffer] = [[mirror.elements, *operand.items], flat]
            calls.allgather(MPI.COMM_SELF, sides[unpack], sides[not unpack], algorithm=ON_NODE)
        else:
            sides = [mirror.elements, flat.view(operand.view.dtype).reshape(operand.view.shape)]
            np.copyto(sides[not unpack], sides[unpack])
        if unpack:
            mirror.upload()
        else:
            driver.copy(address, flat.ctypes.data, flat.nbytes, stream)
            driver.finish(stream)
