"""The settings and tables that rank 0 finds, and that hold for its whole communicator."""

import os
import pickle
from typing import NamedTuple

from acollpy import tuning
from acollpy.base import machine
from acollpy.model.errors import TableError
from acollpy.runtime import settings
from acollpy.runtime.engine import lib
from acollpy.tuning import Table


class Policy(NamedTuple):
    settings: settings.Settings
    given: Table | None
    saved: Table | None


class Found(NamedTuple):
    """A packed policy, and what shows whether it still holds: see connect_allow in cext/engine/connect.c."""

    packed: bytes
    stamp: int
    paths: tuple[str, str]


def find(chosen: settings.Settings) -> Found:
    paths = chosen.tuning or "", tuning.saved_path(machine.cpu_name(), machine.mpi_name())
    stamps = [lib.connect_file(os.fsencode(path)) for path in paths]
    given = load(chosen.tuning, "ACOLL_TUNING: ") if chosen.tuning else None
    saved = load(paths[1], "the table that acoll tune saved: ") if stamps[1] else None
    packed = pickle.dumps((chosen, given, saved)) if given or saved or chosen != settings.Settings() else b""
    return Found(packed, (lib.connect_settings() + sum(stamps)) % 2**64, paths)


def unpack(packed: bytes) -> Policy:
    return Policy(*pickle.loads(packed)) if packed else Policy(settings.Settings(), None, None)


def load(path: str | os.PathLike[str], origin: str = "") -> Table:
    """Like tuning.load, with nothing but TableError for a file that can't be had."""
    try:
        return tuning.load(path)
    except (TableError, OSError) as error:
        raise TableError(f"{origin}{error}") from None
