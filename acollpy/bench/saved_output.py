"""Read what the OSU micro-benchmarks and Intel's IMB-MPI1 print.

A title names the collective, a header names the columns, and rows of numbers follow. Columns are found by name,
because flags add some and the two suites order them differently. Any other line is the launcher's noise.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from acollpy.bench.columns import AUTOMATIC_MARK, FORCED_NOTE
from acollpy.bench.results import Measurement, Results, printable
from acollpy.model.collectives import COLLECTIVES, REDUCTIONS

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# How Open MPI (--tag-output), Hydra (-prepend-rank) and srun (--label) mark a line with its rank.
_RANK_TAG = re.compile(r"^\s*(\[[^\]]*\]<stdout>:|\[\d+\]|\d+:(?=\s|$))")
_OSU_TITLE = re.compile(r"# ?(OSU|acoll) (?:MPI\S{0,20} )?(.{1,80}?) Test\b(?: v(\S+))?", re.IGNORECASE)
_IMB_TITLE = re.compile(r"# ?Benchmarking (\S+)", re.IGNORECASE)
_IMB_VERSION = re.compile(r"# ?(Intel ?\(R\) MPI Benchmarks? [^,]+)")
_IMB_RANKS = re.compile(r"# ?#processes ?= ?([1-9]\d{0,8})$")
_IMB_DATATYPE = re.compile(r"# ?MPI_Datatype( for reductions)? ?: ?(\w+)$")
_OSU_DATATYPE = re.compile(r"# ?Datatype: (\w+)", re.IGNORECASE)
_COLUMN = re.compile(r"(?:avg|min|max) latency ?\(us\)|p\d+ tail lat ?\(us\)|\S+")


def _time(word: str) -> float:
    # Both suites print at least two decimals, so fewer mean that the line was cut.
    if not re.fullmatch(r"[0-9]{1,12}\.[0-9]{2,}", word):
        raise ValueError(word)
    return float(word)


def _count(word: str) -> int:
    if not re.fullmatch(r"[0-9]{1,12}", word):
        raise ValueError(word)
    return int(word)


def _verdict(word: str) -> bool:
    return bool(["fail", "pass"].index(word.lower()))


_FIELDS: dict[str, tuple[str, Callable[[str], object]]] = {
    "size": ("bytes", _count),
    "avglatency(us)": ("avg_us", _time),
    "minlatency(us)": ("min_us", _time),
    "maxlatency(us)": ("max_us", _time),
    "p50taillat(us)": ("p50_us", _time),
    "p90taillat(us)": ("p90_us", _time),
    "p99taillat(us)": ("p99_us", _time),
    "iterations": ("iterations", _count),
    "validation": ("valid", _verdict),
    "algorithm": ("algorithm", printable),
    "bytes": ("bytes", _count),
    "repetitions": ("iterations", _count),
    "t_avg[usec]": ("avg_us", _time),
    "t_min[usec]": ("min_us", _time),
    "t_max[usec]": ("max_us", _time),
    "defects": ("valid", lambda word: float(word) == 0),
}


@dataclass(frozen=True)
class Parsed:
    results: Results
    warnings: list[str]


def parse(text: str, collective: str | None = None, ranks: int | None = None) -> Parsed:
    """Read every table of one of acoll's collectives.

    `collective` keeps only that one, and names a table whose title is lost. `ranks` is for OSU, which prints none.
    """
    reader = _Reader(collective, ranks)
    for number, line in enumerate(text.splitlines(keepends=True), 1):
        reader.read(number, line)
    if not reader.measurements:
        causes = "".join(f"; {warning}" for warning in reader.warnings[:3])
        raise ValueError(f"found no timings of {collective or 'a collective'} by OSU or IMB-MPI1{causes}")
    return Parsed(Results(reader.machine, reader.measurements), reader.warnings)


def _collective_named(title: str) -> str:
    name = title.lower().removesuffix(" latency").removesuffix(" personalized exchange")
    return name.replace("all-to-all", "alltoall").replace("broadcast", "bcast")


class _Reader:
    def __init__(self, collective: str | None, ranks: int | None) -> None:
        self.machine: dict[str, str] = {}
        self.measurements: list[Measurement] = []
        self.warnings: list[str] = []
        self._wanted = collective
        self._given_ranks = ranks
        self._imb_datatypes = {False: "", True: ""}
        # What the rows of the current table have in common.
        self._common = Measurement(collective or "", "osu", 0, 0.0, ranks=ranks)
        self._columns: list[str] = []
        self._last_width = 0

    def read(self, number: int, raw: str) -> None:
        untagged = _RANK_TAG.sub("", _COLOUR.sub("", raw)).rstrip()
        line = " ".join(untagged.split())
        # Noise may share a title's line, and missing the title would credit its rows to the collective before.
        if match := _OSU_TITLE.search(line):
            self._title(match[1].lower(), _collective_named(match[2]))
            self.machine["benchmark"] = printable(f"{match[1]} {match[3] or ''}")
        elif match := _IMB_TITLE.search(line):
            self._title("imb", match[1].lower())
        elif line.startswith("#"):
            self._comment(number, line, len(untagged))
        elif self._columns and line[:1].isdigit():
            # Columns have fixed widths, so a last line that is narrower than the one before has lost digits.
            cut = raw == raw.rstrip() and len(untagged) < self._last_width
            self._last_width = len(untagged)
            if cut or not self._row(line):
                self.warnings.append(f"line {number} is not a whole row, and is left out: {printable(line[:80])}")

    def _comment(self, number: int, line: str, width: int) -> None:
        if match := _IMB_VERSION.match(line):
            self.machine["benchmark"] = printable(match[1])
        elif match := _IMB_RANKS.match(line):
            self._common = replace(self._common, ranks=int(match[1]))
        elif match := _IMB_DATATYPE.match(line):
            self._imb_datatypes[bool(match[1])] = printable(match[2])
        elif match := _OSU_DATATYPE.match(line):
            self._common = replace(self._common, datatype=printable(match[1]))
        elif line.endswith(FORCED_NOTE):
            self._common = replace(self._common, forced=True)
        else:
            self._header(number, line, width)

    def _title(self, program: str, collective: str) -> None:
        datatype = self._imb_datatypes[collective in REDUCTIONS] if program == "imb" and collective != "barrier" else ""
        self._common = Measurement(collective, program, 0, 0.0, ranks=self._given_ranks, datatype=datatype)
        self._columns = []

    def _header(self, number: int, line: str, width: int) -> None:
        columns = [name.replace(" ", "") for name in _COLUMN.findall(line.lower().replace("#", " "))]
        if "avglatency(us)" not in columns and "t_avg[usec]" not in columns:
            return
        if "t_avg[usec]" in columns:
            self._common = replace(self._common, program="imb")
        name = self._common.collective
        self._columns, self._last_width = [], width
        if not name:
            self.warnings.append(f"line {number} starts a table that has no title: name its collective")
        elif name not in COLLECTIVES:
            self.warnings.append(f"line {number} starts a table of {printable(name[:40])}, which acoll doesn't have")
        elif self._wanted in (None, name):
            self._columns = columns

    def _row(self, line: str) -> bool:
        # IMB remarks on a row whose repetitions it had to reduce.
        words = line.partition(" time-out")[0].split()
        values: dict[str, Any] = {}
        try:
            for column, word in zip(self._columns, words, strict=True):
                if column in _FIELDS:
                    field, convert = _FIELDS[column]
                    values[field] = convert(word)
        except ValueError:
            return False
        row = replace(self._common, **values)
        if row.algorithm.startswith(AUTOMATIC_MARK):
            row = replace(row, algorithm=row.algorithm.removeprefix(AUTOMATIC_MARK), forced=False)
        if row.program == "imb" and row.collective == "reduce_scatter_block":
            # IMB counts one rank's block, where OSU and acoll count the whole vector.
            if row.ranks is None or row.bytes * row.ranks >= 1 << 63:
                return False
            row = replace(row, bytes=row.bytes * row.ranks)
        self.measurements.append(row)
        return True
