"""The engine's reading of a call with device buffers. It is shown arrays at the device's addresses, and reads none."""

from typing import NamedTuple

from mpi4py import MPI

from acollpy.cuda.views import View, view_of, with_arrays
from acollpy.model.arguments import Arguments
from acollpy.runtime.engine import calls


class Side(NamedTuple):
    """Data in a device array. `items` is as in `calls.describe`, and None if the data is contiguous from `address`."""

    view: View
    address: int
    nbytes: int
    items: tuple[int, int, MPI.Datatype] | bool | None


class Prepared(NamedTuple):
    """A side is None if this rank has none, as with the input in place, or else `on_host` is set."""

    block: int
    element: int
    op: int
    root: int
    nbytes: int
    moved: int
    send: Side | None
    receive: Side | None
    on_host: bool

    @property
    def sides(self) -> list[Side]:
        return [side for side in (self.receive, self.send) if side]

    @property
    def packs(self) -> bool:
        return any(side.items for side in self.sides)


def is_in_place(call: Arguments) -> bool:
    return call.sbuf is None or call.sbuf is MPI.IN_PLACE


def views_of(call: Arguments) -> tuple[View | None, View | None]:
    """Of sbuf and rbuf."""
    received = view_of(call.rbuf, "rbuf" if "rbuf" in call.row.parameters else "buf")
    return received if call.sbuf is call.rbuf else view_of(call.sbuf, "sbuf"), received


def prepare(call: Arguments, sent: View | None, received: View | None, rank: int, size: int) -> Prepared:
    """Raises what the call would on the host. Printing the arrays would crash, so no frame of a traceback holds one."""
    *numbers, send, receive = calls.describe(
        with_arrays(call, sent and sent.over(), received and received.over()), rank, size
    )
    sent = received if is_in_place(call) else sent
    on_host = bool((send and not sent) or (receive and not received))
    sides = Side(sent, *send) if sent and send else None, Side(received, *receive) if received and receive else None
    return Prepared._make((*numbers, *sides, on_host))
