"""Reads a call on device buffers whose blocks are all of one size.

It refuses nothing itself. What it can't read goes to the engine as host copies, and the engine has the errors.
"""

import operator
from typing import Any, NamedTuple

from mpi4py import MPI

from acollpy.cuda.views import View
from acollpy.model import elements
from acollpy.model.arguments import Arguments
from acollpy.model.collectives import REDUCTIONS
from acollpy.runtime import datatypes
from acollpy.runtime.engine import lib

OPS = [*(getattr(MPI, name) for name in elements.OPERATIONS[: lib.OP_AVG]), elements.AVG]
_OP_NUMBERS = {id(op): number for number, op in enumerate(OPS)} | {id(None): lib.OP_SUM}
_predefined: dict[int, datatypes.Description] = {}


class Unreadable(Exception):
    pass


class Operand(NamedTuple):
    """`nbytes` of data, at `address` unless they must be packed. `items` is a sparse datatype's part of the buffer."""

    view: View
    address: int
    nbytes: int
    element: int
    scattered: bool = False
    items: tuple[tuple[int, int], MPI.Datatype] | None = None


class Operands(NamedTuple):
    """In place, `send` is `receive`, and the input is `offset` bytes into it. A bcast has only one of the two."""

    send: Operand | None
    receive: Operand | None
    block: int
    element: int
    op: int = 0
    root: int = 0
    offset: int = 0


def is_in_place(call: Arguments) -> bool:
    twice = call.sbuf is call.rbuf and not call.collective.startswith("allgather")
    return twice or call.sbuf is None or call.sbuf is MPI.IN_PLACE


def op_number(op: Any) -> int:
    number = _OP_NUMBERS.get(id(op))
    if number is None:
        return OPS.index(op) if isinstance(op, MPI.Op) and op in OPS else elements.OTHER_OPERATION
    return number


def read(call: Arguments, sent: View | None, received: View | None, rank: int, size: int) -> Operands | None:
    """None if the call is wrong, or one of its buffers is in host memory. The op may still be one without a kernel."""
    try:
        return _read(call, sent, received, rank, size)
    except (Unreadable, TypeError, ValueError):
        return None


def fits(buffer: Any, view: View | None, blocks: int) -> bool:
    """Whether all that a buffer describes is within its device array, if it has one."""
    try:
        return view is None or bool(_operand(buffer, view, blocks, True))
    except (Unreadable, TypeError, ValueError):
        return False


def _require(condition: object) -> None:
    if not condition:
        raise Unreadable


def _read(call: Arguments, sent: View | None, received: View | None, rank: int, size: int) -> Operands:
    collective = call.collective
    if collective == "bcast":
        root, only = operator.index(call.root), _operand(call.rbuf, received, None, call.strict)
        _require(0 <= root < size and (rank == root or only.view.writable))
        is_root = rank == root
        return Operands(only if is_root else None, None if is_root else only, only.nbytes, only.element, root=root)
    in_place, op = is_in_place(call), op_number(call.op) if collective in REDUCTIONS else 0
    sends = size if collective in ("alltoall", "reduce_scatter_block") else None
    receives = size if collective in ("alltoall", "allgather") else sends if in_place else None
    receive = _operand(call.rbuf, received, receives, call.strict)
    _require(receive.view.writable)
    block = receive.nbytes // (receives or 1)
    own = rank * block if collective == "allgather" else 0
    if in_place:
        return Operands(receive, receive, block, receive.element, op, 0, own)
    send = _operand(call.sbuf, sent, sends, call.strict)
    _require(send.nbytes == block * (sends or 1) and (send.element == receive.element or collective not in REDUCTIONS))
    overlap = send.address < receive.address + receive.nbytes and receive.address < send.address + send.nbytes
    if overlap and block and not (send.scattered or receive.scattered):
        _require(send.address == receive.address + own and collective != "reduce_scatter_block")
    return Operands(send, receive, block, receive.element, op)


def _operand(buffer: Any, view: View | None, blocks: int | None, strict: bool) -> Operand:
    """`blocks` is None for a buffer that isn't cut."""
    if view is None or view.dtype.hasobject:
        raise Unreadable
    if isinstance(buffer, list | tuple):
        return _described(buffer, view, blocks or 1)
    _require(view.dtype.isnative and view.nbytes % ((blocks or 1) * view.dtype.itemsize or 1) == 0)
    if view.strides is not None:
        _require(view.is_fortran() if strict else not (blocks and view.is_fortran()))
    return Operand(view, view.address, view.nbytes, view.element, view.strides is not None and not strict)


def _described(buffer: Any, view: View, blocks: int) -> Operand:
    """As in cext/python/buffer_read.c."""
    _require(2 <= len(buffer) <= 4 and (view.strides is None or view.is_fortran()))
    count, skipped, datatype = buffer[1], buffer[2] if len(buffer) == 4 else None, buffer[-1]
    if len(buffer) == 2:
        count, datatype = (None, count) if isinstance(count, MPI.Datatype | str) else (count, None)
    if len(buffer) < 4 and isinstance(count, list | tuple):
        count, skipped = count
    if datatype is None:
        _require(view.dtype.isnative)
        size = view.dtype.itemsize
        kind = datatypes.Description(True, size, size, 0, size, view.element, 0, size, [])
    else:
        datatype = datatype if isinstance(datatype, MPI.Datatype) else datatypes.named(datatype, "")
        kind = _describe(datatype)
    skipped = 0 if skipped is None else operator.index(skipped)
    offset = skipped * kind.extent
    _require(skipped >= 0 and 0 <= offset <= view.nbytes)
    if count is None:
        rest = view.nbytes - offset
        _require(not rest or (kind.extent > 0 and rest % (kind.extent * blocks) == 0))
        count = rest and rest // kind.extent
    else:
        count = operator.index(count) * blocks
    _require(count >= 0)
    if count and kind.size:
        reach = (count - 1) * kind.extent
        _require(offset + kind.low + min(reach, 0) >= 0 and offset + kind.high + max(reach, 0) <= view.nbytes)
    whole = Operand(view, view.address + offset, count * kind.size, kind.element)
    if whole.nbytes and not _is_dense(kind):
        return whole._replace(scattered=True, items=((count, skipped), datatype))
    return whole


def _describe(datatype: MPI.Datatype) -> datatypes.Description:
    kind = _predefined.get(datatype.handle) or datatypes.describe(datatype)
    if kind.is_named:  # The handles of other types are reused.
        _predefined[datatype.handle] = kind
    return kind


def _is_dense(kind: datatypes.Description) -> bool:
    if kind.levels is None or kind.first:
        return False
    run = kind.run
    for count, stride in kind.levels:
        if count != 1 and stride != run:
            return False
        run *= count
    return run == kind.extent
