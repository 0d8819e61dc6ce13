"""The table that `acoll run --profile` prints."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

Key = TypeVar("Key")

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")
_HEADINGS = ("collective", "size up to", "algorithm", "calls", "bytes", "time ms", "waiting ms", "remark")
_LINES = 10
_UNSEEN = "Not seen: point-to-point, one-sided and file calls, waits for requests, and the MPI calls of compiled code"


class Kind(NamedTuple):
    """A row. `size` is a power of two, or None where acoll didn't read the buffers."""

    collective: str
    size: int | None
    algorithm: str
    remark: str


class Line(NamedTuple):
    """A line of the program, and the package through which it made the call, if any."""

    path: str
    number: int
    through: str


class Totals(NamedTuple):
    calls: int = 0
    bytes: int = 0
    elapsed_ns: int = 0
    waited_ns: int = 0

    def plus(self, other: "Totals") -> "Totals":
        return Totals(*(a + b for a, b in zip(self, other, strict=True)))


class RankProfile(NamedTuple):
    """`waited_for` has nanoseconds by rank of COMM_WORLD."""

    seconds: float
    rows: dict[tuple[Kind, Line], Totals]
    waited_for: dict[int, int]
    compiled_callers: set[str]


def render(ranks: Sequence[RankProfile]) -> str:
    rows, lines = defaultdict[Kind, Totals](Totals), defaultdict[tuple[str, Line], Totals](Totals)
    waited_for = Counter[int]()
    for rank in ranks:
        waited_for.update(rank.waited_for)
        for (kind, line), totals in rank.rows.items():
            rows[kind] = rows[kind].plus(totals)
            lines[kind.collective, line] = lines[kind.collective, line].plus(totals)
    title = f"acoll profile of {len(ranks)} rank{'s' * (len(ranks) != 1)}"
    callers = ", ".join(sorted({name for rank in ranks for name in rank.compiled_callers}))
    unseen = f"{_UNSEEN}." + f"\nSuch code is loaded ({callers}), so the time in MPI may be far more." * bool(callers)
    if not rows:
        return f"{title}: no collective was called through mpi4py or acoll\n{unseen}\n"
    share = sum(totals.elapsed_ns for totals in rows.values()) / 1e9 / sum(rank.seconds for rank in ranks)
    title += f": {max(rank.seconds for rank in ranks):.3f} s, {share:.1%} of it in these calls. Sums over all ranks:"
    by_kind = _align([_HEADINGS, *(_cells(*row) for row in _costliest(rows))], flush_left=(0, 2, 7))
    sites = (_line_cells(*key, totals) for key, totals in _costliest(lines)[:_LINES])
    by_line = _align([("collective", "calls", "time ms", "called from"), *sites], flush_left=(0, 3))
    return "\n".join([title, *by_kind, "", *by_line, "", _straggler(+waited_for), unseen, ""])


def _costliest(rows: dict[Key, Totals]) -> list[tuple[Key, Totals]]:
    return sorted(rows.items(), key=lambda row: -row[1].elapsed_ns)


def _line_cells(collective: str, line: Line, totals: Totals) -> tuple[str, ...]:
    place = f"{line.path}:{line.number}" + f", through {line.through}" * bool(line.through) if line.path else "-"
    return collective, str(totals.calls), f"{totals.elapsed_ns / 1e6:.3f}", place


def _cells(kind: Kind, totals: Totals) -> tuple[str, ...]:
    size, moved = ("-", "-") if kind.size is None else (_bytes(kind.size), _bytes(totals.bytes))
    waited = "-" if kind.size is None and kind.remark else f"{totals.waited_ns / 1e6:.3f}"
    elapsed = f"{totals.elapsed_ns / 1e6:.3f}"
    return kind.collective, size, kind.algorithm or "-", str(totals.calls), moved, elapsed, waited, kind.remark


def _bytes(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{count / 1024**power:.4g} {_UNITS[power]}"


def _align(table: Sequence[Sequence[str]], flush_left: tuple[int, ...]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    pads = [str.ljust if column in flush_left else str.rjust for column in range(len(widths))]
    return [
        "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)).rstrip()
        for row in table
    ]


def _straggler(waited_for: Counter[int]) -> str:
    if not waited_for:
        return "No wait could be traced to one rank."
    rank, waited = waited_for.most_common(1)[0]
    share = waited / waited_for.total()
    return f"The others waited most for rank {rank}: {waited / 1e6:.3f} ms, {share:.0%} of the waits traced to a rank."
