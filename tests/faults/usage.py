"""What a process holds, to show that it stays flat."""

import ctypes
import gc
import os
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    descriptors: int
    mappings: int
    resident: int

    def assert_level_with(self, before, slack=4 << 20):
        assert self.descriptors <= before.descriptors, (before, self)
        if "ASAN_OPTIONS" not in os.environ:  # ASan holds freed memory back on purpose.
            assert self.mappings <= before.mappings + 16 and self.resident <= before.resident + slack, (before, self)


def usage():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # glibc may keep tens of MiB that were freed.
    # Private memory only: the library's shared rings are touched bit by bit, and acoll's segments show as mappings.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    mappings = len(Path("/proc/self/maps").read_text().splitlines())
    return Usage(len(os.listdir("/proc/self/fd")), mappings, int(status["RssAnon"].split()[0]) << 10)


def segment_bytes():
    """The memory behind the shared segments that this process has made."""
    with open("/proc/sysvipc/shm") as table:
        names, *rows = map(str.split, table)
    return sum(int(row[names.index("rss")]) for row in rows if int(row[names.index("cpid")]) == os.getpid())
