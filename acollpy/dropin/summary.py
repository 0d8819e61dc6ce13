"""The table that `acoll run --profile` prints."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")
_HEADINGS = ("collective", "size up to", "algorithm", "calls", "bytes", "time ms", "waiting ms", "passed through")
_FLUSH_LEFT = (0, 2, 7)


class Kind(NamedTuple):
    """A row. `size` is a power of two, or None where acoll didn't read the buffers."""

    collective: str
    size: int | None
    algorithm: str
    passed_through: str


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
    rows: dict[Kind, Totals]
    waited_for: dict[int, int]


def render(ranks: Sequence[RankProfile]) -> str:
    rows, waited_for = defaultdict[Kind, Totals](Totals), Counter[int]()
    for rank in ranks:
        waited_for.update(rank.waited_for)
        for kind, totals in rank.rows.items():
            rows[kind] = rows[kind].plus(totals)
    title = f"acoll profile of {len(ranks)} rank{'s' * (len(ranks) != 1)}"
    if not rows:
        return f"{title}: no collective was called through acoll or a wrapped communicator\n"
    share = sum(totals.elapsed_ns for totals in rows.values()) / 1e9 / sum(rank.seconds for rank in ranks)
    title += f": {max(rank.seconds for rank in ranks):.3f} s, {share:.1%} of it in collectives. Sums over all ranks:"
    cells = [_cells(*row) for row in sorted(rows.items(), key=lambda row: -row[1].elapsed_ns)]
    return "\n".join([title, *_align([_HEADINGS, *cells]), _straggler(+waited_for), ""])


def _cells(kind: Kind, totals: Totals) -> tuple[str, ...]:
    size, moved = ("-", "-") if kind.size is None else (_bytes(kind.size), _bytes(totals.bytes))
    waited = "-" if kind.size is None and kind.passed_through else f"{totals.waited_ns / 1e6:.3f}"
    elapsed = f"{totals.elapsed_ns / 1e6:.3f}"
    return kind.collective, size, kind.algorithm or "-", str(totals.calls), moved, elapsed, waited, kind.passed_through


def _bytes(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{count / 1024**power:.4g} {_UNITS[power]}"


def _align(table: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    pads = [str.ljust if column in _FLUSH_LEFT else str.rjust for column in range(len(widths))]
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
