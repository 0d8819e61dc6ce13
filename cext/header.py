"""Makes model.h from the tables in acollpy/model: `python cext/header.py FOLDER` writes it there."""

import json
import runpy
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# Importing the package would need the extension that is being built.
_MODEL = Path(__file__).resolve().parents[1] / "acollpy" / "model"
_collectives, _enums = (runpy.run_path(str(_MODEL / name)) for name in ("collectives.py", "enums.py"))


def _enum(name: str, prefix: str, members: Iterable[str], count: str = "") -> str:
    return f"enum {name} {{ {', '.join(filter(None, [*(prefix + member.upper() for member in members), count]))} }};"


def enums() -> str:
    """Plain declarations, which cffi can parse too."""
    columns = {"Shape": "shape", "Flow": "flow", "InPlace": "in_place", "Size": "size"}
    lines = [
        _enum("collective", "", _collectives["COLLECTIVES"], "COLLECTIVES"),
        *(_enum(name, f"{name.upper()}_", _collectives[column].__members__) for column, name in columns.items()),
        _enum("element", "TYPE_", _enums["ELEMENTS"]),
        _enum("operation", "OP_", _enums["OPERATIONS"]),
        _enum("transport", "BY_", _enums["TRANSPORTS"], "TRANSPORTS"),
        _enum("verb", "VERB_", _enums["VERBS"]),
        _enum("schedule_buffer", "IN_", _enums["BUFFERS"], "BUFFERS"),
        _enum("route", "ROUTE_", _enums["ROUTES"]),
    ]
    return "\n".join(lines) + "\n"


def _row(row: Any) -> str:
    shapes = f"SHAPE_{row.input.name}, SHAPE_{row.output.name}, FLOW_{row.flow.name}"
    rules = f"{int(row.reduces)}, IN_PLACE_{row.in_place.name}, SIZE_{row.size.name}"
    return f"X({row.name.upper()}, {row.name}, {shapes}, {rules})"


def _signature(row: Any) -> str:
    spellings = {"counts": "counts=None", "op": "op=None", "root": "root=0"}
    theirs = spellings | {"sbuf": "sendbuf", "rbuf": "recvbuf", "counts": "recvcounts=None", "op": "op=..."}
    lists = ["".join(f", {words.get(name, name)}" for name in row.parameters) for words in (spellings, theirs)]
    return f"X({row.name.upper()}, {row.name}, {row.method}, {', '.join(map(json.dumps, [*lists, row.summary]))})"


def _macro(comment: str, name: str, rows: Iterable[str]) -> str:
    return f"/* {comment} */\n" + " \\\n    ".join([f"#define {name}(X)", *rows]) + "\n"


def write(folder: Path) -> None:
    """Leaves a header alone that is up to date, so that builds stay incremental."""
    table = _collectives["TABLE"]
    text = "\n".join(
        [
            "/* Made by cext/header.py. */\n#pragma once",
            enums(),
            _macro("number, name, input, output, flow, reduces, in place, size", "EACH_COLLECTIVE", map(_row, table)),
            _macro("number, function, method, their parameters, summary", "EACH_SIGNATURE", map(_signature, table)),
        ]
    )
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "model.h"
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
