"""Makes the report of `acoll run --profile` from the records that cext/profile writes to its standard input.

It runs as a script of its own, `summary.py FILE`, since the profiled program may have no Python, or none any more.
"""

import functools
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple, TypeVar

Key = TypeVar("Key")

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")
_LINES = 10
_HERE = os.path.dirname(os.path.abspath(__file__))
_PLUMBING = os.path.dirname(_HERE) + os.sep
_STANDARD = (os.path.dirname(os.__file__) + os.sep, "<frozen ")


class Row(NamedTuple):
    """`size` is a power of two, or negative where the buffers weren't read."""

    name: str
    size: int
    algorithm: str
    remark: str
    sees_waits: bool


class Totals(NamedTuple):
    calls: int = 0
    bytes: int = 0
    elapsed: int = 0
    waited: int = 0
    served: int = 0

    def plus(self, other: "Totals") -> "Totals":
        return Totals(*(a + b for a, b in zip(self, other, strict=True)))


class Profile:
    """The sums over all ranks, with times in nanoseconds. `time` leaves out what the profile itself has cost."""

    def __init__(self, records: Iterable[list[str]]) -> None:
        self.ranks = self.longest = self.time = 0
        self.late = Counter[int]()
        self.callers = defaultdict[tuple[str, str], Totals](Totals)
        self.rows = defaultdict[Row, Totals](Totals)
        self.places = defaultdict[tuple[str, str], Totals](Totals)
        for label, *fields in records:
            if label == "rank":
                elapsed, own = map(int, fields)
                self.ranks, self.longest = self.ranks + 1, max(self.longest, elapsed)
                self.time += max(elapsed - own, 1)
            elif label == "late":
                self.late[int(fields[0])] += int(fields[1])
            else:
                self._add(*fields)

    def _add(
        self, sums: str, kind: str, name: str, algorithm: str, why: str, file: str, symbol: str, *stack: str
    ) -> None:
        size, calls, nbytes, elapsed, waited = map(int, sums.split())
        totals = Totals(calls, nbytes, elapsed, max(waited, 0), elapsed * bool(algorithm))
        caller = "Python" if not file or "mpi4py" in PurePath(file).parent.parts[-1:] else os.path.basename(file)
        compiled = "" if caller == "Python" else f"{caller} ({symbol})" if symbol else caller
        place = ", through ".join(filter(None, [*_lines(stack), compiled])) or "-"
        row = Row(
            name,
            size,
            algorithm or ("-" if name in ("(set-up)", "Start", "Startall") or kind == "waits" else "mpi"),
            _remark(name, why),
            waited >= 0,
        )
        self.rows[row] = self.rows[row].plus(totals)
        for table, key in ((self.callers, (kind, caller)), (self.places, (name, place))):
            table[key] = table[key].plus(totals)

    def render(self) -> Iterator[str]:
        title = f"acoll profile of {self.ranks} rank{'s' * (self.ranks != 1)}: {self.longest / 1e9:.3f} s"
        if not self.rows:
            yield f"{title}, and no call of MPI's that communicates"
            return
        whole = functools.reduce(Totals.plus, self.rows.values())
        shares = f"{self._share(whole.elapsed)} of it in MPI, {self._share(whole.served)} in calls that acoll serves"
        yield f"{title}, {shares}."
        if any(row.sees_waits for row in self.rows):
            yield f"{self._share(whole.waited)} of the run is seen to be waiting in those, which no algorithm can save."
        yield "The tables have sums over all ranks."
        callers = (
            (*key, str(sums.calls), _ms(sums.elapsed), self._share(sums.elapsed), self._share(sums.served))
            for key, sums in _costliest(self.callers)
        )
        yield from _table("kind<|called by<|calls|time ms|of the run|served", callers)
        rows = (_cells(*row) for row in _costliest(self.rows))
        yield from _table("call<|size up to|algorithm<|calls|bytes|time ms|waiting ms|remark<", rows)
        places = [(name, str(sums.calls), _ms(sums.elapsed), place) for (name, place), sums in _costliest(self.places)]
        yield from _table("call<|calls|time ms|called from<", places[:_LINES])
        if not self.late:
            yield "\nNo wait could be traced to one rank."
        for rank, waited in self.late.most_common(1):
            share = f"{waited / self.late.total():.0%} of the waits traced to a rank"
            yield f"\nThe others waited most for rank {rank}: {_ms(waited)} ms, {share}."

    def _share(self, nanoseconds: int) -> str:
        return f"{nanoseconds / self.time:.1%}"


def _remark(name: str, why: str) -> str:
    starts = name.lower().startswith(("i", "start")) and not name.lower().endswith("probe") and "Intercomm" not in name
    return "; ".join(filter(None, ["only the start is timed" * starts, why]))


@functools.cache
def _lines(stack: tuple[str, ...]) -> list[str]:
    """The program's innermost line, and the line of the package that made the call if that is another.

    Where only an entry script lies outside all packages, the program is the package that the script has called.
    """
    lines: list[tuple[str | None, str]] = []
    for line in stack:
        path = line.rpartition(":")[0]
        if path == os.path.join(_HERE, "launcher.py"):
            break
        is_entry = lines and PurePath(path).parent.name == "bin"
        if (package := _package_of(path)) != "" and not is_entry:
            lines.append((package, line))
    own = next((line for package, line in lines if package in (None, lines[-1][0])), None)
    return list(dict.fromkeys([own, lines[0][1]])) if own else []


def _package_of(path: str) -> str | None:
    """The installed package that has this file. "" for Python, mpi4py and acoll, and None for the program."""
    parts = PurePath(path).parts
    homes = [at for at, part in enumerate(parts[:-1]) if part in ("site-packages", "dist-packages")]
    if path.startswith(_PLUMBING) or "mpi4py" in parts[-3:-1] or (path.startswith(_STANDARD) and not homes):
        return ""
    return parts[homes[-1] + 1] if homes else None


def _costliest(rows: dict[Key, Totals]) -> list[tuple[Key, Totals]]:
    return sorted(rows.items(), key=lambda row: -row[1].elapsed)


def _cells(row: Row, sums: Totals) -> tuple[str, ...]:
    size, moved = ("-", "-") if row.size < 0 else (_bytes(row.size), _bytes(sums.bytes))
    waited = _ms(sums.waited) if row.sees_waits else "-"
    return row.name, size, row.algorithm, str(sums.calls), moved, _ms(sums.elapsed), waited, row.remark


def _ms(nanoseconds: int) -> str:
    return f"{nanoseconds / 1e6:.3f}"


def _bytes(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{count / 1024**power:.4g} {_UNITS[power]}"


def _table(headings: str, rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """A heading that ends with < has its column flush left."""
    table = [headings.replace("<", "").split("|"), *rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    pads = [str.ljust if heading.endswith("<") else str.rjust for heading in headings.split("|")]
    yield ""
    for row in table:
        yield "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)).rstrip()


def _records() -> Iterator[list[str]]:
    rest = b""
    while piece := sys.stdin.buffer.read(1 << 20):
        *whole, rest = (rest + piece).split(b"\x1e")
        yield from (os.fsdecode(record).split("\x1f") for record in whole)


def main(path: str) -> None:
    report = "\n".join(Profile(_records()).render()) + "\n"
    if path:
        try:
            with open(path, "w", encoding="utf-8", errors="backslashreplace") as file:
                file.write(report)
            return
        except OSError as error:
            report = f"acoll run: can't write {path!r}: {error.strerror}\n{report}"
    sys.stderr.write(report)


if __name__ == "__main__":
    main(sys.argv[1])
