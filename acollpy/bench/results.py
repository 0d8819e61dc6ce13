"""The results file, which every benchmark writes and the report reads."""

import csv
import io
import json
import reprlib
from collections.abc import Callable
from dataclasses import MISSING, asdict, dataclass, fields
from pathlib import Path
from typing import Any

from acollpy.base.text import read_text, write_atomically

FORMAT = "acoll-results"
# A new optional key keeps the version, since readers skip keys that they don't know. A change of meaning raises
# it, and `loads` then has to convert the older versions: users keep these files.
VERSION = 1
FILE_LIMIT = 256 << 20
LONGEST_MICROSECONDS = 1e15
# In the description of the machine, if the run was stopped or is still going.
UNFINISHED = {"finished": "no"}
# Follows the name of a program that ran under `acoll run`.
WITH_ACOLL = "+acoll"


@dataclass(frozen=True)
class Measurement:
    """The time of one call at one size. None, or an empty text, stands for what the benchmark didn't say."""

    collective: str
    program: str
    bytes: int
    avg_us: float
    min_us: float | None = None
    max_us: float | None = None
    p50_us: float | None = None
    p90_us: float | None = None
    p99_us: float | None = None
    iterations: int | None = None
    valid: bool | None = None
    ranks: int | None = None
    nodes: int | None = None
    algorithm: str = ""
    forced: bool = False
    datatype: str = ""
    in_place: bool = False
    shared: bool = False
    rewrite: bool = False
    cuda: bool = False
    derived: bool = False


@dataclass(frozen=True)
class Results:
    machine: dict[str, str]
    measurements: list[Measurement]


def dumps(results: Results) -> str:
    """One measurement a line, so that grep and diff are of use."""
    head = json.dumps({"format": FORMAT, "version": VERSION, "machine": results.machine}, indent=1)
    rows = ",\n".join(
        "  " + json.dumps({key: value for key, value in asdict(row).items() if value not in (None, "")})
        for row in results.measurements
    )
    return head.removesuffix("\n}") + f',\n "measurements": [\n{rows}\n ]\n}}\n'


def to_csv(results: Results) -> str:
    """Every row repeats the machine, so that the file stays a plain table and files can be concatenated."""
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow([field.name for field in fields(Measurement)] + [f"machine_{key}" for key in results.machine])
    for row in results.measurements:
        writer.writerow(map(_cell, [*asdict(row).values(), *results.machine.values()]))
    return out.getvalue()


def _cell(value: object) -> object:
    # A spreadsheet runs a cell that starts with one of these as a formula, even when it is quoted.
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + value
    return value


def save(results: Results, json_path: Path | None, csv_path: Path | None) -> None:
    if json_path:
        write_atomically(json_path, dumps(results))
    if csv_path:
        write_atomically(csv_path, to_csv(results))


def load(path: Path) -> Results:
    text = read_text(path, FILE_LIMIT)
    try:
        return loads(text)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def loads(text: str) -> Results:
    advice = "Results come from `acoll bench --json`, and from `acoll osu --parse OUTPUT --json` for saved output."
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno}, column {error.colno}: not JSON ({error.msg}). {advice}") from None
    except RecursionError:
        raise ValueError(f"nested too deeply. {advice}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f'"format" is not "{FORMAT}". {advice}')
    version = _read(document.get("version"), _POSITIVE, '"version"')
    if version > VERSION:
        raise ValueError(f"this is version {version} of the format, and this acoll reads up to {VERSION}. Upgrade it.")
    machine = _read(document.get("machine", {}), _OBJECT, '"machine"')
    rows = _read(document.get("measurements"), _LIST, '"measurements"')
    return Results(
        {printable(key): printable(str(value)) for key, value in machine.items() if value is not None},
        [_measurement(row, f"measurement {number}") for number, row in enumerate(rows, 1)],
    )


def printable(text: str) -> str:
    """One line without the control characters that would break an SVG file or steer a terminal."""
    return "".join(letter if letter.isprintable() else "\ufffd" for letter in " ".join(text.split()))


_Kind = tuple[str, Callable[[Any], bool]]
_OBJECT: _Kind = ("an object", lambda value: isinstance(value, dict))
_LIST: _Kind = ("a list", lambda value: isinstance(value, list))
_TEXT: _Kind = ("text", lambda value: isinstance(value, str))
_NAME: _Kind = ("a name", lambda value: isinstance(value, str) and bool(value.strip()))
_FLAG: _Kind = ("true or false", lambda value: isinstance(value, bool))
_COUNT: _Kind = ("a whole number from 0", lambda value: type(value) is int and 0 <= value < 1 << 63)
_POSITIVE: _Kind = ("a whole number from 1", lambda value: type(value) is int and 0 < value < 1 << 63)
_TIME: _Kind = ("microseconds", lambda value: type(value) in (int, float) and 0 <= value < LONGEST_MICROSECONDS)
_KIND_OF = {
    **dict.fromkeys(("collective", "program"), _NAME),
    **dict.fromkeys(("algorithm", "datatype"), _TEXT),
    **dict.fromkeys(("avg_us", "min_us", "max_us", "p50_us", "p90_us", "p99_us"), _TIME),
    **dict.fromkeys(("valid", "forced", "in_place", "shared", "rewrite", "cuda", "derived"), _FLAG),
    **dict.fromkeys(("bytes", "iterations"), _COUNT),
    **dict.fromkeys(("ranks", "nodes"), _POSITIVE),
}


def _read(value: Any, kind: _Kind, place: str) -> Any:
    wanted, accepts = kind
    if value is None:
        raise ValueError(f"{place} is missing")
    # pandas and spreadsheets write whole numbers with a point.
    if kind in (_COUNT, _POSITIVE) and isinstance(value, float) and value.is_integer():
        value = int(value)
    if not accepts(value):
        raise ValueError(f"{place} must be {wanted}, not {reprlib.repr(value)}")
    return printable(value) if isinstance(value, str) else value


def _measurement(row: Any, place: str) -> Measurement:
    _read(row, _OBJECT, place)
    values = {
        field.name: _read(row.get(field.name), _KIND_OF[field.name], f'{place}: "{field.name}"')
        for field in fields(Measurement)
        if field.default is MISSING or row.get(field.name) is not None
    }
    return Measurement(**values | {key: values[key].lower() for key in ("collective", "program")})
