"""The pickles that acoll sends, and its reader of them, on a single rank that has acoll installed."""

import ctypes
import io
import mmap
import pickle

from mpi4py import MPI
from objects.samples import describe

from acollpy.runtime.engine import calls

REFUSED = object()
LONGEST = 1 << 20
MAKERS = ("_frombuffer", "scalar", "dtype", "complex")

# The page after the room can't be read, so a reader that goes past a stream's end crashes.
_room = mmap.mmap(-1, LONGEST + mmap.PAGESIZE)
_guard = ctypes.addressof(ctypes.c_char.from_buffer(_room, LONGEST))
assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(_guard), mmap.PAGESIZE, 0) == 0
_loads = calls.fast_loads(lambda _: REFUSED)


class _OnlyMakers(pickle.Unpickler):
    def find_class(self, module, name):
        assert name in MAKERS
        return super().find_class(module, name)


def sent(thing):
    """The bytes of the message."""
    request, status = MPI.COMM_SELF.isend(thing, 0), MPI.Status()
    MPI.COMM_SELF.Probe(status=status)
    MPI.COMM_SELF.Recv(stream := bytearray(status.count))
    request.wait()
    return bytes(stream)


def read(stream):
    """The object, or REFUSED where acoll would ask pickle."""
    _room[LONGEST - len(stream) : LONGEST] = stream
    return _loads(memoryview(_room)[LONGEST - len(stream) : LONGEST])


def is_read_as_by_pickle(stream):
    """False if acoll refuses it. Only what acoll accepts is safe to give to pickle."""
    if (ours := read(stream)) is REFUSED:
        return False
    assert describe(ours) == describe(_OnlyMakers(io.BytesIO(stream)).load()), stream
    return True


def damaged(rng, stream, donor):
    """In one or two places, a few bytes give way to a random one or to a piece of `donor`."""
    stream = bytearray(stream)
    for _ in range(rng.randint(1, 2)):
        at, source = rng.randint(0, len(stream)), rng.randrange(len(donor))
        piece = donor[source : source + rng.randrange(rng.choice((4, 4, 80)))]
        stream[at : at + rng.randrange(3)] = rng.choice((rng.randbytes(1), piece))
    return bytes(stream)
