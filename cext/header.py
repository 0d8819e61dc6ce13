"""Makes the generated headers: `python cext/header.py FOLDER` writes them there."""

import json
import re
import runpy
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# Importing the package would need the extension that is being built.
_CEXT = Path(__file__).resolve().parent
_MODEL = _CEXT.parent / "acollpy" / "model"
_collectives, _enums = (runpy.run_path(str(_MODEL / name)) for name in ("collectives.py", "enums.py"))
_ENGINE = runpy.run_path(str(_CEXT / "layers.py"))["ENGINE"]


def _enum(name: str, prefix: str, members: Iterable[str], count: str = "") -> str:
    return f"enum {name} {{ {', '.join(filter(None, [*(prefix + member.upper() for member in members), count]))} }};"


def enums() -> str:
    """Plain declarations, which cffi can parse too."""
    columns = {"Shape": "shape", "Flow": "flow", "InPlace": "in_place", "Size": "size"}
    lines = [
        _enum("collective", "", _collectives["NAMES"], "COLLECTIVES"),
        *(_enum(name, f"{name.upper()}_", _collectives[column].__members__) for column, name in columns.items()),
        _enum("element", "TYPE_", _enums["ELEMENTS"]),
        _enum("operation", "OP_", _enums["OPERATIONS"]),
        _enum("transport", "BY_", _enums["TRANSPORTS"], "TRANSPORTS"),
        _enum("verb", "VERB_", _enums["VERBS"]),
        _enum("schedule_buffer", "IN_", _enums["BUFFERS"], "BUFFERS"),
        _enum("method", "METHOD_", _enums["METHODS"]),
        _enum("rule_flag", "RULE_", _enums["RULE_FLAGS"]),
        _enum("error_kind", "ERROR_", _enums["ERRORS"]),
    ]
    return "\n".join(lines) + "\n"


def _row(row: Any) -> str:
    shapes = f"SHAPE_{row.input.name}, SHAPE_{row.output.name}, FLOW_{row.flow.name}"
    rules = f"{int(row.reduces)}, IN_PLACE_{row.in_place.name}, SIZE_{row.size.name}"
    return f"X({row.name.upper()}, {row.name}, {shapes}, {rules})"


def _signature(row: Any) -> str:
    spellings = {"counts": "counts=None", "op": "op=None", "root": "root=0"}
    parameters = "".join(f", {spellings.get(name, name)}" for name in row.parameters)
    parameters += ", *, algorithm=None" * (row in _collectives["TABLE"])
    return f"X({row.name.upper()}, {row.name}, {row.method}, {json.dumps(parameters)}, {json.dumps(row.summary)})"


def _macro(comment: str, name: str, rows: Iterable[str]) -> str:
    return f"/* {comment} */\n" + " \\\n    ".join([f"#define {name}(X)", *rows]) + "\n"


def _names(macro: str, names: Iterable[str]) -> str:
    return f"#define {macro} {{{', '.join(map(json.dumps, names))}}}"


def _model() -> list[str]:
    table = _collectives["ROWS"]
    return [
        enums(),
        _names("COLLECTIVE_NAMES", _collectives["NAMES"]),
        _names("ELEMENT_NAMES", _enums["ELEMENTS"]),
        _names("OPERATION_NAMES", _enums["OBJECT_OPERATIONS"]),
        _macro("number, name, input, output, flow, reduces, in place, size", "EACH_COLLECTIVE", map(_row, table)),
        _macro("the same, but for those among neighbours", "EACH_AMONG_ALL", map(_row, _collectives["TABLE"])),
        _macro("number, function, method, parameters, summary", "EACH_SIGNATURE", map(_signature, table)),
    ]


def _exports() -> list[str]:
    """libacoll gets loaded into any program, so what its headers declare has a prefix for the linker."""
    headers = [_CEXT / "api.h", *(path for folder in _ENGINE for path in _CEXT.glob(f"{folder}/*.h"))]
    text = "\n".join(re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL) for path in headers)
    functions = re.findall(r"^(?!static|typedef|extern)[a-z][\w *]*[ *](\w+)\(", text, re.MULTILINE)
    variables = re.findall(r"^(?:extern [\w *]*?|\} |extern [\w *]*\(\*)(\w+)(?:;|\[|\)\()", text, re.MULTILINE)
    return [f"#pragma redefine_extname {name} acoll_{name}" for name in sorted({*functions, *variables})]


def write(folder: Path) -> None:
    """Leaves a header alone that is up to date, so that builds stay incremental."""
    folder.mkdir(parents=True, exist_ok=True)
    for path, lines in ((folder / "model.h", _model()), (folder / "exports.h", _exports())):
        text = "\n".join(["/* Made by cext/header.py. */", "#pragma once", *lines, ""])
        if not path.exists() or path.read_text() != text:
            path.write_text(text)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
