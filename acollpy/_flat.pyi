"""The functions of cext/python/flat.c."""

def prepare(
    rank: int, size: int, collective: int, sbuf: object, rbuf: object, op: object, root: object, strict: bool, /
) -> tuple[object, int, int, int, int, int] | None:
    """What holds the memory, both addresses, the size, the element and the op; None for device buffers."""

def finish(holder: object, /) -> None:
    """Bring the result to the caller's memory."""
