"""Messages between two ranks of one node that no MPI launcher started, over Unix sockets with abstract names.

A sender connects at its first message to a rank. From its first receive on, a rank has a thread read each connection,
so a send never waits for its own receive to be posted.
"""

import atexit
import contextlib
import os
import socket
import struct
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from acollpy.model.request import Request
from acollpy.torch_backend.mail import Bytes, check_length, lost, recv_from
from acollpy.torch_backend.meeting import Meeting
from acollpy.torch_backend.threads import Sender, ThreadRequest

_HEADER = struct.Struct("qq")  # The tag and the length.
_CREDENTIALS = struct.Struct("iII")


class _Receive(NamedTuple):
    source: int | None
    tag: int
    data: Bytes
    arrived: Callable[[int], None]
    future: Future[None]

    def accepts(self, source: int, tag: int) -> bool:
        return tag == self.tag and self.source in (None, source)

    def complete(self, source: int, message: Bytes) -> None:
        try:
            check_length(source, message.nbytes, self.data.nbytes)
            self.data[:] = message
            self.arrived(source)
        except Exception as error:
            self.future.set_exception(error)
        else:
            self.future.set_result(None)


class SocketMail:
    """Making one is collective."""

    def __init__(self, meeting: Meeting) -> None:
        address = f"\0acoll-mail-{os.urandom(12).hex()}"
        self._listener = socket.create_server(address, family=socket.AF_UNIX, backlog=meeting.size)
        self._rank, self._addresses = meeting.rank, meeting.allgather(address)
        self._senders: dict[int, Sender] = {}
        self._connections: dict[int, socket.socket] = {}
        self._acceptor = threading.Thread(target=self._accept, name="acoll's mail", daemon=True)
        self._lock = threading.Lock()
        self._posted: list[_Receive] = []
        self._early: list[tuple[int, int, Bytes]] = []
        self._gone: set[int] = set()

    def send(self, data: Bytes, to: int, tag: int) -> Request:
        if to not in self._senders:
            self._senders[to] = Sender(f"acoll's mail to rank {to}")
        return ThreadRequest(f"send to rank {to}", self._senders[to].submit(lambda: self._write(data, to, tag)))

    def receive(self, data: Bytes, source: int | None, tag: int, arrived: Callable[[int], None]) -> Request:
        receive = _Receive(source, tag, data, arrived, Future())
        with self._lock:
            if self._acceptor.ident is None:
                self._acceptor.start()
                atexit.register(self._await_readers)
            index = next((k for k, early in enumerate(self._early) if receive.accepts(*early[:2])), None)
            if index is not None:
                receive.complete(*self._early.pop(index)[::2])
            elif source in self._gone:
                receive.future.set_exception(lost("recv", source))
            else:
                self._posted.append(receive)
        return ThreadRequest(recv_from(source), receive.future)

    def close(self) -> None:
        for to, sender in self._senders.items():
            sender.submit(lambda to=to: self._connections.pop(to).close())  # type: ignore[misc]
            sender.close()
        self._listener.shutdown(socket.SHUT_RDWR)  # Wakes the thread that accepts.
        self._listener.close()
        atexit.unregister(self._await_readers)
        self._await_readers()

    def _await_readers(self) -> None:
        """They let go of tensors under the lock, and torch aborts if Python ends meanwhile."""
        if self._lock.acquire(timeout=1):  # In a forked child nobody would release it.
            self._lock.release()

    def _write(self, data: Bytes, to: int, tag: int) -> None:
        try:
            if to not in self._connections:
                connection = self._connections[to] = socket.socket(socket.AF_UNIX)
                connection.settimeout(None)
                connection.connect(self._addresses[to])
                if not _is_same_user(connection):
                    connection.close()
                connection.sendall(self._rank.to_bytes(4))
            self._connections[to].sendall(_HEADER.pack(tag, data.nbytes))
            if data.nbytes:
                self._connections[to].sendall(data.data)
        except OSError:
            raise lost("send", to) from None

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            self._listener.settimeout(None)
            while True:
                connection, _ = self._listener.accept()
                if _is_same_user(connection):  # An abstract name has no permissions.
                    threading.Thread(target=self._read, args=[connection], name="acoll's mail", daemon=True).start()
                else:
                    connection.close()

    def _read(self, connection: socket.socket) -> None:
        source = -1
        with connection, contextlib.suppress(OSError):
            connection.settimeout(None)
            source = int.from_bytes(_fill(connection, np.empty(4, np.uint8)).data)
            while True:
                self._read_message(connection, source)
        with self._lock:
            self._gone.add(source)
            for receive in self._posted:
                if receive.source == source:
                    receive.future.set_exception(lost("recv", source))
            self._posted = [receive for receive in self._posted if receive.source != source]

    def _read_message(self, connection: socket.socket, source: int) -> None:
        tag, length = _HEADER.unpack(_fill(connection, np.empty(_HEADER.size, np.uint8)).data)
        message = _fill(connection, np.empty(length, np.uint8))
        with self._lock:
            index = next((k for k, receive in enumerate(self._posted) if receive.accepts(source, tag)), None)
            if index is None:
                self._early.append((source, tag, message))
            else:
                self._posted.pop(index).complete(source, message)


def _fill(connection: socket.socket, data: Bytes) -> Bytes:
    rest = data.data
    while rest:
        if not (count := connection.recv_into(rest)):
            raise ConnectionResetError
        rest = rest[count:]
    return data


def _is_same_user(connection: socket.socket) -> bool:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(credentials)[1] == os.getuid())
