"""Read what the OSU micro-benchmarks and Intel's IMB-MPI1 print.

A title names the collective, a header names the columns, and rows of numbers follow. Columns are found by name,
because flags add some and the two suites order them differently. Any other line is the launcher's noise.
No line is known by its "#" alone, since text that has been through Markdown has lost it.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from acollpy.bench import line_prefixes
from acollpy.bench.columns import AUTOMATIC_MARK, FORCED_NOTE
from acollpy.bench.comparison import HEADINGS
from acollpy.bench.results import WITH_ACOLL, Measurement, Results, printable
from acollpy.model.collectives import BY_NAME

_OSU_TITLE = re.compile(
    r"(?:# ?|\b(?=OSU |OMB |acoll MPI))(OSU|OMB|acoll) (?:MPI(-(?:CUDA MANAGED|CUDA|MANAGED|ROCM|OPENACC|SYCL))? )?"
    r"(.{1,80}?) Test\b(?: v(\S+))?",
    re.IGNORECASE,
)
_OSU_DATATYPE = re.compile(r"(?:# ?|\b(?=Datatype: \w+\.?$))Datatype: (\w+)", re.IGNORECASE)
_IMB_TITLE = re.compile(r"(?:# ?|\b(?=Benchmarking [\w-]+$))Benchmarking (\S+)", re.IGNORECASE)
_IMB_VERSION = re.compile(r"(Intel ?\(R\) MPI Benchmarks? [^,\d]{0,20}(\d{0,9})[^,]{0,40})")
_IMB_RANKS = re.compile(r"\bprocesses ?= ?([1-9]\d{0,8})(?:$|;)")
_IMB_DATATYPE = re.compile(r"\bMPI_Datatype( for reductions)? ?: ?(\w+)$")
_IMB_MEMORY = re.compile(r"-mem_alloc_type (\w+)")
_IMB_LAYOUT = re.compile(r"-contig_type (\w+)")
_IMB_WRONG_RESULT = re.compile(r"Error (\w{1,40}), ?size = (\d{1,18}), ?sample")
# The Group column of IMB's -multi 1 is the only one before the first "#".
_COMMENT = re.compile(r"(?:\bGroup\s+)?#")
_BARE_HEADER = re.compile(r"\b(?:Group|Size|bytes|repetitions|Avg Latency|Overall)\b(?!.*\s\d)")
# What opens a line, and is never the rest of one. IMB's header may open with its second column.
_OPENING = re.compile(r"\s*(?:#(?!repetitions)|OSU |Benchmarking )")
_NUMBERS = re.compile(r"(?:\d+ )*\d+\.\d+(?: |$)")
_LONGEST_LINE = 1000
_UNIT = re.compile(r"\(us\)|\[usec\]|MB/s")
_COLUMN = re.compile(r"(?:avg|min|max) latency ?\(us\)|p[\d.]+ tail lat ?\(us\)|transmit size|\S+")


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
    reader.end_table()
    if not reader.measurements:
        causes = "".join(f"; {warning}" for warning in reader.warnings[:3])
        raise ValueError(f"found no timings of {collective or 'a collective'} by OSU or IMB-MPI1{causes}")
    return Parsed(Results(reader.machine, reader.measurements), reader.warnings)


def _cells(row: str) -> list[str]:
    # IMB remarks on a row whose repetitions it had to reduce.
    return row.partition(" time-out")[0].split()


def _collective_named(title: str) -> str:
    name = title.lower().removesuffix(" latency").removesuffix(" personalized exchange")
    return name.replace("all-to-all", "alltoall").replace("broadcast", "bcast")


@dataclass(frozen=True)
class _ImbRun:
    """What IMB says before its tables."""

    year: int = 2019
    datatype: str = ""
    reduction_datatype: str = ""
    gpu: bool = False
    derived: bool = False

    def describe(self, table: Measurement) -> Measurement:
        row = BY_NAME[table.collective]
        datatype = self.reduction_datatype if row.reduces else self.datatype * row.moves_data
        return replace(table, program="imb", datatype=datatype, cuda=self.gpu, derived=self.derived and row.moves_data)

    def blocks_in_size(self, table: Measurement) -> int | None:
        """Since 2019 IMB prints one rank's block, also where OSU and acoll count the whole vector."""
        row = BY_NAME[table.collective]
        return 1 if self.year < 2019 or row.blocks_in_size(2) == 1 else table.ranks


class _Reader:
    def __init__(self, collective: str | None, ranks: int | None) -> None:
        self.machine: dict[str, str] = {}
        self.measurements: list[Measurement] = []
        self.warnings: list[str] = []
        self._wanted = collective
        self._given_ranks = ranks
        self._imb = _ImbRun()
        self._prefix = line_prefixes.Prefix()
        self._titled = self._under_acoll = False
        # A title has one table for each datatype. These have had theirs.
        self._datatypes: set[str] = set()
        # What the rows of the current table have in common.
        self._common = Measurement(collective or "", "osu", 0, 0.0, ranks=ranks)
        self._columns: list[str] = []
        self._rows: list[Measurement] = []
        self._wrong_sizes: dict[int, int] = {}
        self._last_width = 0

    def read(self, number: int, raw: str) -> None:
        prefixed = line_prefixes.without_markup(raw)
        # A header tells the prefix best, but the first one may already have it inside.
        title = None if self._titled else _OSU_TITLE.search(prefixed) or _IMB_TITLE.search(prefixed)
        if title and prefixed == line_prefixes.without_tags(prefixed):
            self._prefix = line_prefixes.Prefix(prefixed[: title.start()])
        for line, is_last in self._lines(prefixed):
            self._line(number, line_prefixes.without_tags(line), ended=not is_last or raw != raw.rstrip())

    def _lines(self, prefixed: str) -> Iterator[tuple[str, bool]]:
        """A prefix within a line either interrupts it, or stands where a line end was lost."""
        (prefix, text), *others = self._prefix.pieces(prefixed)
        for next_prefix, piece in others:
            if self._ends_before(text, piece):
                yield prefix + text, False
                prefix, text = next_prefix, ""
            text += piece
        yield prefix + text, True

    def _ends_before(self, text: str, piece: str) -> bool:
        if _OPENING.match(piece) or len(text) > _LONGEST_LINE:
            return True
        if text.lstrip()[:1].isdigit():
            return len(_cells(text)) >= len(self._columns) < len(_cells(text + piece))
        if _UNIT.search(text):
            return piece.lstrip()[:1].isdigit()
        return piece.lstrip().startswith("#") and "bytes" not in text

    def _line(self, number: int, prefixed: str, ended: bool) -> None:
        text = self._prefix.remove(prefixed).rstrip()
        line, whole = " ".join(text.split()), " ".join(prefixed.split())
        start = _COMMENT.search(prefixed) or _BARE_HEADER.search(prefixed[:_LONGEST_LINE])
        # Noise may share a title's line, and missing the title would leave out its table.
        if match := _OSU_TITLE.search(whole):
            self._interrupted(number, line)
            self._title("acoll" if match[1].lower() == "acoll" else "osu", _collective_named(match[3]), bool(match[2]))
            self.machine["benchmark"] = printable(f"{match[1]} {match[4] or ''}")
        elif match := _IMB_TITLE.search(whole):
            self._interrupted(number, line)
            self._title("imb", match[1].lower())
        elif match := _IMB_WRONG_RESULT.search(line):
            self._wrong_result(number, match[1].lower(), int(match[2]))
        elif start and _UNIT.search(prefixed, start.start()):
            self._prefix = line_prefixes.Prefix(prefixed[: start.start()])
            header = "".join(piece for _, piece in self._prefix.pieces(prefixed))
            self._header(number, " ".join(header.split()), len(header))
        elif self._comment(whole):
            self._interrupted(number, line)
        elif self._columns and line[:1].isdigit():
            # Columns have fixed widths, so a last line that is narrower than the one before has lost digits.
            cut = not ended and len(text) < self._last_width
            self._last_width = len(text)
            if cut or not self._row(line):
                self._left_out(number, line)
        elif self._titled and not self._datatypes and _NUMBERS.match(line):
            self.warnings.append(f"line {number} is a row under no header, and is left out: {printable(line[:80])}")

    def _interrupted(self, number: int, line: str) -> None:
        """For a line that is something else, though it may start as a row."""
        if self._columns and _NUMBERS.match(line):
            self._left_out(number, line)

    def _left_out(self, number: int, line: str) -> None:
        self.warnings.append(f"line {number} is not a whole row, and is left out: {printable(line[:80])}")

    def _comment(self, line: str) -> bool:
        if match := _IMB_VERSION.search(line):
            self.machine["benchmark"] = printable(match[1])
            self._imb = _ImbRun(int(match[2] or _ImbRun.year), gpu="(GPU)" in line)
        elif match := _IMB_RANKS.search(line):
            self._common = replace(self._common, ranks=int(match[1]))
        elif match := _IMB_DATATYPE.search(line):
            name = printable(match[2])
            self._imb = replace(self._imb, reduction_datatype=name) if match[1] else replace(self._imb, datatype=name)
        elif match := _OSU_DATATYPE.search(line):
            self._common = replace(self._common, datatype=printable(match[1]))
        elif line.endswith(tuple(HEADINGS.values())):
            self.end_table()
            self._under_acoll = line.endswith(HEADINGS[True])
        elif line.endswith(FORCED_NOTE):
            self._common = replace(self._common, forced=True)
        else:
            # IMB repeats its command line, and says nowhere else what these flags do.
            if memory := _IMB_MEMORY.search(line):
                self._imb = replace(self._imb, gpu=memory[1] in ("device", "shared"))
            if layout := _IMB_LAYOUT.search(line):
                self._imb = replace(self._imb, derived=layout[1] != "base")
            return bool(memory or layout)
        return True

    def _title(self, program: str, collective: str, gpu: bool = False) -> None:
        self.end_table()
        self._titled, self._datatypes = True, set()
        self._common = Measurement(collective, program, 0, 0.0, ranks=self._given_ranks, cuda=gpu)

    def _header(self, number: int, line: str, width: int) -> None:
        self.end_table()
        if "Library(us)" in line:  # The summary of `acoll osu --compare` ends it, and repeats its rows.
            self._under_acoll = False
            return
        self._last_width = width
        columns = [name.replace(" ", "") for name in _COLUMN.findall(line.lower().replace("#", " "))]
        name, datatype = self._common.collective, "" if "[usec]" in line else self._common.datatype
        if self._titled and datatype in self._datatypes:
            name = ""
            self._common = replace(self._common, collective=name)
        self._datatypes.add(datatype)
        if not name and self._titled:
            self.warnings.append(f"line {number} starts a table that has lost its title, and is left out")
        elif not name:
            self.warnings.append(f"line {number} starts a table that has no title: name its collective")
        elif name not in BY_NAME:
            self.warnings.append(f"line {number} starts a table of {printable(name[:40])}, which is left out")
        elif "avglatency(us)" not in columns and "t_avg[usec]" not in columns:
            self.warnings.append(f"line {number} starts a table that has no average latency, and is left out")
        elif self._wanted in (None, name):
            self._columns = columns
            imb = "t_avg[usec]" in columns
            derived = "transmitsize" in columns
            self._common = self._imb.describe(self._common) if imb else replace(self._common, derived=derived)

    def _row(self, line: str) -> bool:
        values: dict[str, Any] = {}
        try:
            for column, word in zip(self._columns, _cells(line), strict=True):
                if column in _FIELDS:
                    field, convert = _FIELDS[column]
                    values[field] = convert(word)
        except ValueError:
            return False
        row = replace(self._common, **values)
        if row.algorithm.startswith(AUTOMATIC_MARK):
            row = replace(row, algorithm=row.algorithm.removeprefix(AUTOMATIC_MARK), forced=False)
        blocks = self._imb.blocks_in_size(row) if row.program == "imb" else 1
        if blocks is None or row.bytes * blocks >= 1 << 63:
            return False
        program = row.program + WITH_ACOLL * (self._under_acoll and row.program != "acoll")
        self._rows.append(replace(row, program=program, bytes=row.bytes * blocks))
        return True

    def _wrong_result(self, number: int, collective: str, size: int) -> None:
        """IMB built with checks names the size of the output, and may print 0 defects in that size's row."""
        table = self._common
        if self._columns and collective == table.collective:
            blocks = (table.ranks or 1) if BY_NAME[collective].output.per_rank else 1
            self._wrong_sizes.setdefault(size // blocks * (self._imb.blocks_in_size(table) or 1), number)

    def end_table(self) -> None:
        """Any rank may report a wrong result, so the report may come before its row or after it."""
        self.measurements += [
            replace(row, valid=False) if row.bytes in self._wrong_sizes else row for row in self._rows
        ]
        sizes = {row.bytes for row in self._rows}
        for size, number in self._wrong_sizes.items():
            if size not in sizes:
                self.warnings.append(f"line {number} reports a wrong result at a size that has no row")
        self._columns, self._rows, self._wrong_sizes = [], [], {}
