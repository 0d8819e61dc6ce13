"""The file behind a node's shared memory. Only its user can open it, and it has no name that could be left behind."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from acollpy.runtime.engine import ffi, lib

FOLDER = "/dev/shm"


class Offer(NamedTuple):
    """How another process opens the file, and recognises it."""

    path: str
    device: int
    inode: int


Maker = Callable[[int], contextlib.AbstractContextManager[Offer]]


def _offer(descriptor: int, path: str, size: int) -> Offer:
    os.fchmod(descriptor, 0o600)
    os.ftruncate(descriptor, size)
    status = os.fstat(descriptor)
    return Offer(path, status.st_dev, status.st_ino)


@contextlib.contextmanager
def anonymous(size: int) -> Iterator[Offer]:
    """Takes no room in /dev/shm, but peers must be allowed to see this process in /proc."""
    descriptor = lib.anonymous_file(b"acoll-segment")
    if descriptor < 0:
        raise OSError(ffi.errno, os.strerror(ffi.errno))
    try:
        yield _offer(descriptor, f"/proc/{os.getpid()}/fd/{descriptor}", size)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def named(size: int) -> Iterator[Offer]:
    """The name lasts only while the peers open it."""
    path = f"{FOLDER}/acoll-{os.urandom(12).hex()}"
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        yield _offer(descriptor, path, size)
    finally:
        os.close(descriptor)
        os.unlink(path)


MAKERS: tuple[Maker, ...] = (anonymous, named)


def accept(offer: Offer) -> int:
    """Open the file."""
    # In another pid namespace the path may lead to a stranger's file, which is better not opened at all.
    status = os.stat(offer.path)
    if (status.st_dev, status.st_ino) != offer[1:]:
        raise FileNotFoundError(offer.path)
    return os.open(offer.path, os.O_RDWR)
