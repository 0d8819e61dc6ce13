"""Where `acoll tune` saves its table, and every job looks for one."""

import os
import re
import zlib


def saved_folder() -> str:
    config = os.environ.get("XDG_CONFIG_HOME", "")
    # The XDG specification has a relative path ignored.
    return os.path.join(config if os.path.isabs(config) else os.path.expanduser("~/.config"), "acoll")


def saved_path(cpu: str, mpi: str) -> str:
    """Where the table for this CPU and MPI library belongs."""
    words = ("-".join(re.findall("[a-z0-9]+", text.lower()))[:60] or "unknown" for text in (cpu, mpi))
    # The checksum keeps apart the names that differ only in what the words leave out.
    checksum = zlib.crc32(ascii((cpu, mpi)).encode())
    return os.path.join(saved_folder(), f"{'_'.join(words)}_{checksum:08x}.json")
