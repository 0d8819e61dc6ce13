"""Becomes a program that isn't Python's, with libacoll loaded ahead of its MPI library."""

import mmap
import os
import re
import signal
import sys
from typing import NoReturn

from acollpy.dropin import profiling, programs
from acollpy.runtime import engine

# Linux allows a variable 128 KiB.
_PIECE = 100_000


def become(path: str, words: list[str], *, serve: bool, profile: str | None) -> NoReturn:
    """Python has changed some variables and signals, so the program gets those with which this process started."""
    environment = dict(os.environb)
    if engine.AVAILABLE:
        with open("/proc/self/environ", "rb") as file:
            environment = dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0") if entry)
    if serve and engine.AVAILABLE and _is_reachable(path):
        environment |= _variables(environment, profile)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(path, words, environment)


def _is_reachable(path: str) -> bool:
    if not os.access(path, os.R_OK):
        return True
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data[:4] != b"\x7fELF" or re.search(rb"[\0/]lib\w*mpi[\w-]*\.so", data) or data.find(b"MPI_Init") < 0:
            return True
    if os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK", "0")) == "0":
        print(f"acoll run: {path} has its MPI library linked in statically, so it runs unchanged.", file=sys.stderr)
    return False


def _variables(before: dict[bytes, bytes], profile: str | None) -> dict[bytes, bytes]:
    """A profiler that is preloaded already stays first. LD_PRELOAD has no way to quote a space."""
    from acollpy.runtime import rules

    folder = os.path.dirname(os.path.dirname(os.fsencode(__file__)))
    names = [os.fsencode(profiling.LIBRARY)] * (profile is not None) + [b"libacoll.so"]
    lists = {b"LD_PRELOAD": b":".join(os.path.join(folder, name) for name in names)}
    if b" " in folder:
        lists = {b"LD_PRELOAD": b":".join(names), b"LD_LIBRARY_PATH": folder}
    found = {name: b":".join(filter(None, [before.get(name), value])) for name, value in lists.items()}
    # The address sanitizer refuses to start behind a preloaded library.
    found[b"ASAN_OPTIONS"] = b"verify_asan_link_order=0:" + before.get(b"ASAN_OPTIONS", b"")
    if profile is not None:
        found[os.fsencode(profiling.VARIABLE)] = os.fsencode(profiling.instructions(profile))
    if labels := programs.labels():
        found[b"_ACOLL_PROGRAMS"] = programs.as_runs(labels).encode()
    text = rules.read()[0]
    for k in range(len(text) // _PIECE + 2):  # An empty one ends them.
        found[f"_ACOLL_RULES{k or ''}".encode()] = text[k * _PIECE : (k + 1) * _PIECE]
    return found
