"""Device buffers, for the calls that are made on the host."""

import contextlib
from collections.abc import Iterator

from acollpy.arguments import Arguments
from acollpy.training.flat import Flat, flatten


@contextlib.contextmanager
def on_host(call: Arguments, rank: int, size: int) -> Iterator[Flat]:
    """The call on host copies. Leaving the block without an error delivers the result."""
    sbuf, rbuf = (buffer.cpu() if getattr(buffer, "is_cuda", False) else buffer for buffer in (call.sbuf, call.rbuf))
    flat = flatten(call._replace(sbuf=sbuf, rbuf=rbuf), rank, size)
    if flat is None:
        raise TypeError(f"{call.collective}: can't copy this kind of device buffer to the host")
    yield flat
    if rbuf is not call.rbuf:
        call.rbuf.copy_(rbuf)
