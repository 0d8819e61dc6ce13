"""Sort measurements into curves, pair each with its baseline, and find the winners. Nothing here draws."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from acollpy.bench.results import WITH_ACOLL, Measurement, Results
from acollpy.model.collectives import NAMES

_PROGRAMS = {"osu": "OSU", "imb": "IMB", "osu" + WITH_ACOLL: "OSU with acoll", "imb" + WITH_ACOLL: "IMB with acoll"}


class Job(NamedTuple):
    """0 stands for a number that the benchmark didn't print."""

    ranks: int
    nodes: int

    def __str__(self) -> str:
        ranks = f"{self.ranks} rank{'s' * (self.ranks > 1)}" if self.ranks else "ranks not recorded"
        return f"{ranks} on {self.nodes} nodes" if self.nodes > 1 else ranks


class Conditions(NamedTuple):
    """What must be equal for two algorithms to have been in the same race."""

    file: str
    datatype: str
    in_place: bool
    rewrite: bool
    shared: bool
    cuda: bool
    derived: bool
    # Counts from 1 where a file has the same measurement more than once.
    run: int = 0

    def words(self) -> tuple[str, ...]:
        modes = ("in place" * self.in_place, "rewritten buffers" * self.rewrite, "shared arrays" * self.shared)
        buffers = ("GPU buffers" * self.cuda, "derived datatype" * self.derived)
        return (self.datatype, *modes, *buffers, f"run {self.run}" if self.run else "", self.file)

    def same_work(self, other: "Conditions") -> bool:
        """Whether a time of `other` may be the baseline. Shared arrays are acoll's advantage, so they may differ."""
        datatypes = {self.datatype, other.datatype}
        alike = self._replace(file=other.file, datatype=other.datatype, shared=other.shared, run=other.run) == other
        return alike and (len(datatypes) == 1 or datatypes <= {"", "MPI_BYTE", "MPI_CHAR"})


@dataclass(eq=False)
class Curve:
    program: str
    forced: str
    conditions: Conditions
    points: dict[int, Measurement] = field(default_factory=dict)
    label: str = ""
    baseline: "Curve | None" = None

    @property
    def name(self) -> str:
        return self.forced or _PROGRAMS.get(self.program, self.program)

    @property
    def uses_acoll(self) -> bool:
        return self.program == "acoll" or self.program.endswith(WITH_ACOLL)

    def latencies(self) -> dict[int, float]:
        """A wrong result has no speed worth showing, and a time of 0 is below the benchmark's resolution."""
        return {size: row.avg_us for size, row in sorted(self.points.items()) if row.valid is not False and row.avg_us}

    def spread(self, low: str, high: str) -> dict[int, tuple[float, float]]:
        """The values of these two fields, at the sizes that have both."""
        ends = {size: (getattr(self.points[size], low), getattr(self.points[size], high)) for size in self.latencies()}
        return {size: pair for size, pair in ends.items() if all(pair)}

    def speedups(self) -> dict[int, float]:
        theirs = self.baseline.latencies() if self.baseline else {}
        return {size: theirs[size] / ours for size, ours in self.latencies().items() if size in theirs}


@dataclass(frozen=True)
class Panel:
    """The curves of one collective in one job."""

    collective: str
    job: Job
    curves: list[Curve]


def panels(files: Mapping[str, Results]) -> list[Panel]:
    series: dict[tuple[str, Job, str, str, Conditions], list[Measurement]] = defaultdict(list)
    for file, results in files.items():
        for row in results.measurements:
            job, forced = Job(row.ranks or 0, row.nodes or 1), row.algorithm if row.forced else ""
            conditions = Conditions(file, row.datatype, row.in_place, row.rewrite, row.shared, row.cuda, row.derived)
            series[row.collective, job, row.program, forced, conditions].append(row)
    found: dict[tuple[str, Job], list[Curve]] = defaultdict(list)
    for (collective, job, program, forced, conditions), rows in series.items():
        runs = _runs(rows)
        for number, points in enumerate(runs, len(runs) > 1):
            found[collective, job].append(Curve(program, forced, conditions._replace(run=number), points))
    arranged = [Panel(collective, job, curves) for (collective, job), curves in found.items()]
    for panel in arranged:
        _label(panel.curves)
        for curve in panel.curves:
            curve.baseline = _baseline(curve, panel.curves)
    order = {name: place for place, name in enumerate(NAMES)}
    return sorted(arranged, key=lambda panel: (order.get(panel.collective, len(order)), panel.collective, panel.job))


def _runs(rows: list[Measurement]) -> list[dict[int, Measurement]]:
    """The rows by size. If a size repeats there are several runs, and each ends where the sizes stop rising."""
    repeats = len({row.bytes for row in rows}) < len(rows)
    runs = [{rows[0].bytes: rows[0]}]
    for before, row in pairwise(rows):
        if repeats and row.bytes <= before.bytes:
            runs.append({})
        runs[-1][row.bytes] = row
    return runs


def _differences(mine: Conditions, group: list[Conditions]) -> list[str]:
    """Only the words that tell `mine` from the others, and the file's name only as a last resort."""
    *words, file = mine.words()
    telling = [word for k, word in enumerate(words) if word and any(other.words()[k] != word for other in group)]
    twins = any(other != mine and other._replace(file=file) == mine for other in group)
    return telling + [file] * twins


def _label(curves: list[Curve]) -> None:
    for curve in curves:
        words = _differences(curve.conditions, [other.conditions for other in curves if other.name == curve.name])
        always = ("shared arrays" * curve.conditions.shared, "GPU buffers" * curve.conditions.cuda)
        words += [word for word in always if word and word not in words]
        curve.label = f"{curve.name} ({', '.join(words)})" if words else curve.name


def _baseline(curve: Curve, curves: list[Curve]) -> Curve | None:
    """The MPI library under the same conditions, best of all timed in the same run."""
    if not curve.uses_acoll:
        return None
    mine = curve.conditions
    libraries = [
        other
        for other in curves
        if other is not curve and (not other.uses_acoll or other.forced == "mpi") and mine.same_work(other.conditions)
    ]

    partner = "mpi4py" if curve.program == "acoll" else curve.program.removesuffix(WITH_ACOLL)

    def distance(other: Curve) -> tuple[bool, ...]:
        return other.conditions.file != mine.file, other.program != partner, other.conditions.run != mine.run

    return min(libraries, key=distance, default=None)


def algorithm_map(of_one_collective: list[Panel]) -> dict[str, dict[int, str]]:
    """Rows with the algorithm at each size, at least one for each file and job. Empty if no file names any."""
    rows: dict[str, dict[int, str]] = {}
    if not any(row.algorithm for panel in of_one_collective for curve in panel.curves for row in curve.points.values()):
        return rows
    several_files = len({curve.conditions.file for panel in of_one_collective for curve in panel.curves}) > 1
    for panel in of_one_collective:
        ours = {curve.conditions.file for curve in panel.curves if curve.uses_acoll}
        groups: dict[tuple[str, Conditions], list[Curve]] = defaultdict(list)
        for curve in panel.curves:
            if curve.uses_acoll or curve.conditions.file not in ours:
                kind = "forced" if curve.forced else "acoll's choice" if curve.program == "acoll" else curve.name
                groups[kind, curve.conditions].append(curve)
        for (kind, conditions), curves in groups.items():
            words = _differences(conditions, [other for _, other in groups if other.file == conditions.file])
            label = [str(panel.job), "fastest" if len(curves) > 1 else kind, *words, *[conditions.file] * several_files]
            rows[", ".join(label)] = _fastest(curves)
    return rows


def _fastest(curves: list[Curve]) -> dict[int, str]:
    times = [
        (time, size, curve.points[size].algorithm or ("not recorded" if curve.uses_acoll else "mpi"))
        for curve in curves
        for size, time in curve.latencies().items()
    ]
    return {size: algorithm for _, size, algorithm in sorted(times, reverse=True)}


def machines(files: Mapping[str, Results]) -> list[tuple[list[str], dict[str, str]]]:
    """Each different machine with its files. The files of a sweep differ only in date and command."""
    groups: dict[frozenset[tuple[str, str]], list[str]] = defaultdict(list)
    for file, results in files.items():
        groups[frozenset(item for item in results.machine.items() if item[0] not in ("date", "command"))].append(file)
    described = []
    for names in groups.values():
        first, *others = (files[name].machine for name in names)
        common = {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}
        if dates := sorted({files[name].machine.get("date", "")[:10] for name in names} - {""}):
            common.setdefault("date", ", ".join(dates))
        described.append((names, common))
    return described
