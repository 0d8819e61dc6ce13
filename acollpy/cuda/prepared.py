"""The engine's reading of a call with device buffers. It is shown arrays at the device's addresses, and reads none."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from mpi4py import MPI

from acollpy.cuda.job import OPS
from acollpy.cuda.views import ForeignMemory, View, view_of, with_arrays
from acollpy.model.arguments import Arguments, Buffer
from acollpy.model.collectives import InPlace
from acollpy.runtime.engine import calls

Views = tuple[View | None, View | None]  # Of sbuf and rbuf.

_LASTING_OPS = {id(op) for op in (None, *OPS)}
_MOST_READINGS = 1024
_readings: dict[Hashable, tuple[Any, ...]] = {}


class Side(NamedTuple):
    """Data in a device array. `items` is as in `calls.describe`, and None if the data is contiguous from `address`."""

    view: View
    address: int
    nbytes: int
    items: tuple[int, int, MPI.Datatype] | bool | None


class Prepared(NamedTuple):
    """A side is None if this rank has none, as with the input in place, or else `on_host` is set.

    `sides` has the others, the output first.
    """

    block: int
    element: int
    op: int
    root: int
    nbytes: int
    moved: int
    send: Side | None
    receive: Side | None
    on_host: bool
    sides: tuple[Side, ...]
    packs: bool


def is_in_place(call: Arguments) -> bool:
    return call.sbuf is None or call.sbuf is MPI.IN_PLACE


def views_of(call: Arguments) -> Views:
    received = _view(call, call.rbuf, "buf" if call.row.in_place is InPlace.ALWAYS else "rbuf")
    return received if call.sbuf is call.rbuf else _view(call, call.sbuf, "sbuf"), received


def cuda_views(call: Arguments) -> Views:
    """None at all for a call with another maker's memory."""
    try:
        return views_of(call)
    except ForeignMemory:
        return None, None


def _view(call: Arguments, buffer: Buffer, name: str) -> View | None:
    """To mpi4py, an array is its memory."""
    view = view_of(buffer, name)
    if not (call.as_mpi and view and view.strides):
        return view
    if not view.over().flags.f_contiguous:
        raise BufferError(f"{name} is not contiguous, and mpi4py's methods take only arrays that are")
    return view._replace(shape=view.shape[::-1], strides=None)


def prepare(call: Arguments, sent: View | None, received: View | None, rank: int, size: int) -> Prepared:
    """Raises what the call would on the host."""
    *numbers, send, receive = _read(call, sent, received, rank, size)
    sent = received if is_in_place(call) else sent
    on_host = bool((send and not sent) or (receive and not received))
    send, receive = (
        Side(sent, *send) if sent and send else None,
        Side(received, *receive) if received and receive else None,
    )
    sides = (receive, send) if receive and send else (receive,) if receive else (send,) if send else ()
    packs = bool((send and send.items) or (receive and receive.items))
    return Prepared._make((*numbers, send, receive, on_host, sides, packs))


def _read(call: Arguments, sent: View | None, received: View | None, rank: int, size: int) -> tuple[Any, ...]:
    """Printing the arrays would crash, so no frame of a traceback holds one."""
    key = _key(call, sent, received, rank, size)
    if (reading := _readings.get(key)) is None:
        reading = calls.describe(with_arrays(call, sent and sent.over(), received and received.over()), rank, size)
        assert reading
        if len(_readings) >= _MOST_READINGS:
            _readings.clear()
        if key:
            _readings[key] = reading
    return reading


def _key(call: Arguments, sent: View | None, received: View | None, rank: int, size: int) -> Hashable:
    """All that the reading of a call on bare device arrays depends on. None for other calls."""
    number, sbuf, rbuf, op, root, _, as_mpi, counts = call
    if (
        isinstance(sbuf, list | tuple)
        or isinstance(rbuf, list | tuple)
        or not (received and (sent or is_in_place(call)))
    ):
        return None
    if counts is not None or type(root) is not int or id(op) not in _LASTING_OPS:
        return None
    return number, sent and sent.layout, received.layout, sbuf is rbuf, id(op), root, as_mpi, rank, size
