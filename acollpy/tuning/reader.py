"""Reading a table in whichever format it has."""

import os

from acollpy.base.text import format_size, read_text
from acollpy.model.errors import TableError
from acollpy.tuning import document, native
from acollpy.tuning.table import Table

MAX_FILE_BYTES = 16 << 20


def load(path: str | os.PathLike[str], everywhere: bool = False) -> Table:
    """Read acoll's, Open MPI's or MPICH's table.

    Another library's rules hold across nodes only, unless `everywhere`; the table's `notes` say what they lose.
    """
    return loads(read(path), os.fspath(path), everywhere)


def read(path: str | os.PathLike[str]) -> str:
    try:
        return read_text(path, MAX_FILE_BYTES)
    except ValueError as error:
        raise TableError(str(error)) from None


def loads(text: str, source: str, everywhere: bool = False) -> Table:
    """Like `load`, for a text. Errors name `source`."""
    if len(text) > MAX_FILE_BYTES:
        raise TableError(f"{source}: the table is larger than {format_size(MAX_FILE_BYTES)}")
    try:
        return _detect_and_read(text, source, everywhere)
    except document.Flaw as flaw:
        raise TableError(f"{source}, {flaw}") from None


def _detect_and_read(text: str, source: str, everywhere: bool) -> Table:
    # Every job reads tables that acoll wrote and few read any other, so all else is imported on demand.
    if not text.startswith("{"):
        from acollpy.tuning import lenient, openmpi_classic

        start = next(lenient.tokens(text)).text
        if start[:1].isdigit() or start.lower().startswith("rule-file"):
            return openmpi_classic.read(text.removeprefix("\ufeff"), source, everywhere)
        if start != "{":
            found = f"starts with {document.quote(start)}" if start else "is empty"
            raise TableError(f"{source}: the file {found}; a table is a JSON object, or Open MPI's list of numbers")
    return document.read(text, lambda root: _interpret(root, source, everywhere))


def _interpret(root: document.Node, source: str, everywhere: bool) -> Table:
    keys = root.members().keys()
    if keys.isdisjoint(native.REQUIRED_KEYS):
        from acollpy.tuning import mpich, openmpi_json

        if not keys.isdisjoint(("rule_file_version", "module", "collectives")):
            return openmpi_json.read(root, source, everywhere)
        if any("=" in key or "<" in key for key in keys):
            return mpich.read(root, source, everywhere)
    return native.read(root, source)
