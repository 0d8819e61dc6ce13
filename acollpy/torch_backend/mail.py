"""Messages between two ranks of a group, and how MPI carries them."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from acollpy.fallback.requests import LibraryRequest
from acollpy.model.errors import MismatchError, PeerLostError
from acollpy.model.request import Request
from acollpy.runtime.engine import lib

Bytes = NDArray[np.uint8]

# Some libraries take no count above 2**31 - 1.
PIECE = 2**30


@contextlib.contextmanager
def bytes_type(nbytes: int) -> Iterator[tuple[int, MPI.Datatype]]:
    """A count and a datatype for that many bytes."""
    if nbytes <= PIECE:
        yield nbytes, MPI.BYTE
        return
    pieces, rest = divmod(nbytes, PIECE)
    piece = MPI.BYTE.Create_contiguous(PIECE)
    whole = MPI.Datatype.Create_struct([pieces, rest], [0, nbytes - rest], [piece, MPI.BYTE]).Commit()
    try:
        yield 1, whole
    finally:
        whole.Free()
        piece.Free()


class Mail(Protocol):
    """Messages from one rank with one tag arrive in order."""

    def send(self, data: Bytes, to: int, tag: int) -> Request: ...

    def receive(self, data: Bytes, source: int | None, tag: int, arrived: Callable[[int], None]) -> Request:
        """`arrived` gets the sender's rank once `data` is filled. Without a `source`, any rank's message will do."""

    def close(self) -> None: ...


def check_length(source: int, sent: int, expected: int) -> None:
    if sent != expected:
        raise MismatchError(f"recv: rank {source} sent {sent} bytes, and the tensor has {expected} bytes.")


def recv_from(source: int | None) -> str:
    return "recv from any rank" if source is None else f"recv from rank {source}"


def lost(what: str, rank: int | None) -> PeerLostError:
    return PeerLostError(f"{what}: rank {rank} has exited or destroyed the group. See its own output for why.")


class MpiMail:
    """The engine sends no messages on the group's own communicator, so they can't be confused."""

    def __init__(self, comm: MPI.Intracomm, world_ranks: list[int]) -> None:
        self._comm, self._world_ranks = comm, world_ranks

    def send(self, data: Bytes, to: int, tag: int) -> Request:
        with bytes_type(data.nbytes) as whole:
            part = self._comm.Isend((data, *whole), to, tag)
        return LibraryRequest(f"send to rank {to}", part, lambda: data, self._watch("send", [to]))

    def receive(self, data: Bytes, source: int | None, tag: int, arrived: Callable[[int], None]) -> Request:
        def finish() -> None:
            check_length(request.status.source, request.status.Get_elements(MPI.BYTE), data.nbytes)
            arrived(request.status.source)

        with bytes_type(data.nbytes) as whole:
            part = self._comm.Irecv((data, *whole), MPI.ANY_SOURCE if source is None else source, tag)
        sources = [rank for rank in range(self._comm.size) if rank != self._comm.rank] if source is None else [source]
        request = LibraryRequest(recv_from(source), part, finish, self._watch("recv", sources))
        return request

    def _watch(self, what: str, peers: list[int]) -> Callable[[], None]:
        """After an uncaught exception a peer stays in MPI_Finalize, so the library would wait for ever."""
        suspected = False

        def look() -> None:
            nonlocal suspected
            if suspected:  # Its last message has had the time between two looks to arrive.
                raise lost(what, peers[0])
            suspected = bool(peers) and all(lib.mpi_has_left(self._world_ranks[peer]) for peer in peers)

        return look

    def close(self) -> None:
        """The communicator is the group's to free."""
