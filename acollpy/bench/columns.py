"""The table that `acoll bench` prints: OSU's columns in OSU's order and widths, and then acoll's own."""

from collections.abc import Callable
from dataclasses import dataclass

from acollpy.bench.results import Measurement

# Among the rows of forced algorithms, this comes before acoll's own choice.
AUTOMATIC_MARK = "auto="
FORCED_NOTE = "Forced with --algorithm."


@dataclass(frozen=True)
class Columns:
    sized: bool
    full: bool
    validation: bool
    percentiles: bool
    compare: bool
    several: bool

    def header(self) -> str:
        line = self._line("Size", [name for name, _ in self._cells()], "Algorithm", first_width=8)
        return "# " + (line if self.sized else line.lstrip())

    def row(self, ours: Measurement, library: Measurement | None) -> str:
        cells = [cell(ours, library or ours) for _, cell in self._cells()]
        mark = AUTOMATIC_MARK if self.several and not ours.forced else ""
        return self._line(str(ours.bytes), cells, mark + ours.algorithm, first_width=10)

    def _line(self, size: str, cells: list[str], algorithm: str, first_width: int) -> str:
        # The space keeps a number that fills its column apart from the one before.
        line = "".join(" " + cell.rjust(11 if place == 3 and self.full else 17) for place, cell in enumerate(cells))
        name = f"  {algorithm}" if self.compare or self.several else ""
        return (size.ljust(first_width) if self.sized else "") + line + name

    def _cells(self) -> list[tuple[str, Callable[[Measurement, Measurement], str]]]:
        cells = [_time("Avg Latency(us)", "avg_us")]
        if self.full:
            cells += [_time("Min Latency(us)", "min_us"), _time("Max Latency(us)", "max_us")]
            cells.append(("Iterations", lambda ours, _: str(ours.iterations)))
        if self.validation:
            cells.append(("Validation", lambda ours, _: "Pass" if ours.valid else "Fail"))
        if self.percentiles:
            cells += [_time(f"P{percent} Tail Lat(us)", f"p{percent}_us") for percent in (50, 90, 99)]
        if self.compare:
            cells.append(("mpi4py(us)", lambda _, library: f"{library.avg_us:.2f}"))
            cells.append(("Speed-up", lambda ours, library: f"{library.avg_us / ours.avg_us:.2f}"))
        return cells


def _time(name: str, field: str) -> tuple[str, Callable[[Measurement, Measurement], str]]:
    return name, lambda ours, _: f"{getattr(ours, field):.2f}"
