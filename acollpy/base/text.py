"""Text as people write it: files, sizes and misspelt names."""

import json
import os
import re
import stat
from collections.abc import Iterable

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
_SIZE = re.compile(r"([0-9]{1,24})(?:(?:\.([0-9]{1,24}))?\s*([kmgt])(?:i?b|i)?|\s*(?:b|bytes?)?)")


def read_text(path: str | os.PathLike[str], limit: int, holes: bool = False) -> str:
    """The text of a file of at most `limit` bytes, with "\\n" for line ends. Every failure is a ValueError.

    With `holes` the text may start after NUL bytes, such as a job's log has where several nodes wrote to it.
    """
    try:
        with open(path, "rb") as file:
            # A pipe has no size to ask for, so read one byte too many.
            data = file.read(limit + 1)
    except OSError as error:
        raise ValueError(f"{os.fspath(path)}: {error.strerror}") from error
    if len(data) > limit:
        raise ValueError(f"{os.fspath(path)}: the file is larger than {format_size(limit)}")
    return decode(data.lstrip(b"\0") if holes else data)


def decode(data: bytes) -> str:
    """Text from UTF-8, UTF-16 or UTF-32. All that acoll interprets is ASCII, so other bytes may become U+FFFD."""
    return data.decode(json.detect_encoding(data), "replace").replace("\r\n", "\n").replace("\r", "\n")


def write_atomically(path: str | os.PathLike[str], text: str) -> None:
    """Write UTF-8 so that a reader sees the old file or the new one. Links and permissions stay."""
    if os.path.exists(path) and not os.path.isfile(path):
        # Renaming would replace a device such as /dev/stdout.
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)
        return
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".acoll-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "x", encoding="utf-8") as file:
            if os.path.exists(target):
                os.fchmod(file.fileno(), stat.S_IMODE(os.stat(target).st_mode))
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if os.path.lexists(draft):
            os.unlink(draft)


def parse_size(text: str) -> int:
    """The bytes in "512", "4K", "1 MiB" or "1.5 MB". Every unit is a power of 1024, as is usual for messages."""
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise ValueError(f"{text[:60]!r} is not a size; write it like 512, 4K or 1 MiB")
    whole, decimals, prefix = match.groups("")
    unit = 1 << 10 * ["", "k", "m", "g", "t"].index(prefix)
    size, remainder = divmod(int(whole + decimals) * unit, int("1" + "0" * len(decimals)))
    if remainder:
        raise ValueError(f"{text!r} is not a whole number of bytes")
    return size


def format_size(n: int) -> str:
    """A size in the largest unit that keeps it exact: "4 KiB", but "4097 B"."""
    power = max(p for p in range(len(_UNITS)) if n % (1 << 10 * p) == 0) if n else 0
    return f"{n >> 10 * power} {_UNITS[power]}"


def nearest(word: str, valid: Iterable[str]) -> str:
    """The name in `valid`, which must not be empty, that is most like `word`."""
    # Only errors come here, so a good run doesn't pay for the import.
    from difflib import get_close_matches

    names = {name.lower(): name for name in valid}
    return names[get_close_matches(word[:100].lower(), names, n=1, cutoff=0)[0]]
