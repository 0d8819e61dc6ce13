"""The settings and tables that rank 0 finds, and that hold for its whole communicator."""

import os
import pickle
from functools import lru_cache
from typing import NamedTuple

from acollpy import tuning
from acollpy.base import machine
from acollpy.model.errors import TableError
from acollpy.runtime import settings
from acollpy.tuning import Table

# What tells one version of a file from the next; None if there is no such file.
_Stamp = tuple[int, int, int] | None


class Policy(NamedTuple):
    settings: settings.Settings
    given: Table | None
    saved: Table | None


def find(chosen: settings.Settings) -> bytes:
    """This process's policy, packed. Programs make many communicators, so files are read only when they change."""
    saved = _saved_path(os.environ.get("XDG_CONFIG_HOME"), os.environ.get("HOME"))
    return _pack(chosen, chosen.tuning and _stamp(chosen.tuning), saved, _stamp(saved))


@lru_cache(maxsize=8)
def unpack(packed: bytes) -> Policy:
    return Policy(*pickle.loads(packed)) if packed else Policy(settings.Settings(), None, None)


def load(path: str | os.PathLike[str], origin: str = "") -> Table:
    """Like tuning.load, with nothing but TableError for a file that can't be had."""
    try:
        return tuning.load(path)
    except (TableError, OSError) as error:
        raise TableError(f"{origin}{error}") from None


@lru_cache(maxsize=2)
def _saved_path(*_environment: str | None) -> str:
    return tuning.saved_path(machine.cpu_name(), machine.mpi_name())


def _stamp(path: str) -> _Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


@lru_cache(maxsize=8)
def _pack(chosen: settings.Settings, _given_stamp: object, saved_path: str, saved_stamp: _Stamp) -> bytes:
    given = load(chosen.tuning, "ACOLL_TUNING: ") if chosen.tuning else None
    saved = load(saved_path, "the table that acoll tune saved: ") if saved_stamp else None
    return pickle.dumps((chosen, given, saved)) if given or saved or chosen != settings.Settings() else b""
