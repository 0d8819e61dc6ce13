"""Find the best algorithm at every size of one collective, given a way to race them. Nothing here uses MPI."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import geometric_mean
from typing import Protocol

from acollpy.bench.timings import LIBRARY, Timings, pool, surviving

# Two halvings place a crossover to within a quarter of its size.
_HALVINGS = 2
# From this size the cost per byte rules, so an algorithm that is this far behind twice running won't catch up.
_BANDWIDTH_BOUND, _OUT_OF_REACH = 64 << 10, 4.0


class Racer(Protocol):
    # The algorithms that have given a wrong result, and at which size.
    wrong: dict[str, int]

    def race(self, size: int, names: Sequence[str], races_left: int) -> Timings | None:
        """Race those of `names` that can run and are right. None if there are none, or if time is up."""

    def incumbent(self, size: int) -> str:
        """What acoll chooses as things are."""

    def fit(self, size: int) -> int:
        """The largest size up to `size` that a call can have."""


@dataclass
class Findings:
    """The choice at each size that was measured, and its speed-up over mpi4py at the sizes that were asked for."""

    choices: dict[int, str] = field(default_factory=dict)
    gains: dict[int, float] = field(default_factory=dict)

    def note(self, size: int, name: str, timings: Timings) -> None:
        self.choices[size] = name
        if LIBRARY in timings.times:
            self.gains[size] = timings.ratio(LIBRARY, name)

    def ranges(self) -> list[tuple[int, str]]:
        """Each run of one choice, as its largest size and its name."""
        runs: list[tuple[int, str]] = []
        for size, name in sorted(self.choices.items()):
            if runs and runs[-1][1] == name:
                runs.pop()
            runs.append((size, name))
        return runs


class Search:
    """`survey` once, `repeat` as often as there is time, and then ask for the findings.

    A machine changes from one second to the next, and so does the luck of where buffers lie. So a size is raced in
    several short passes that are far apart, and goes to the algorithm that wins most of the time.
    """

    def __init__(self, racer: Racer, sizes: Sequence[int], names: Sequence[str]) -> None:
        self._racer, self._sizes, self._names = racer, sizes, names
        self._races: dict[int, list[Timings]] = {}

    def survey(self) -> None:
        """Climb the sizes with every algorithm."""
        names, behind = self._names, set[str]()
        for place, size in enumerate(self._sizes):
            timings = self._racer.race(size, [*names, LIBRARY], len(self._sizes) - place)
            if timings is None:
                break
            self._races[size] = [timings]
            if size >= _BANDWIDTH_BOUND:
                best, before = timings.best(), behind
                behind = {name for name in timings.algorithms if timings.ratio(name, best) >= _OUT_OF_REACH}
                names = [name for name in timings.algorithms if name not in behind & before]

    def repeat(self) -> bool:
        """Race again wherever more than one algorithm has a chance. Returns whether any race was held."""
        held = False
        doubtful = {size: names for size, races in self._races.items() if len(names := surviving(races)) > 1}
        for place, (size, names) in enumerate(doubtful.items()):
            if timings := self._racer.race(size, [*names, LIBRARY], len(doubtful) - place):
                self._races[size].append(timings)
                held = True
        return held

    def _pooled(self) -> dict[int, Timings]:
        """An algorithm that was wrong at one size is trusted at none."""
        found = {}
        for size, races in self._races.items():
            times = {name: times for name, times in pool(races).times.items() if name not in self._racer.wrong}
            if Timings(times).algorithms:
                found[size] = Timings(times)
        return found

    def by_size(self) -> Findings:
        """A choice holds until another is better beyond noise, and then the crossover is narrowed."""
        findings, previous = Findings(), list[str]()
        for size, timings in self._pooled().items():
            previous = [timings.choose([*previous, self._racer.incumbent(size)])]
            findings.note(size, previous[0], timings)
        choices = findings.choices
        crossovers = [(low, high) for low, high in pairwise(choices) if choices[low] != choices[high]]
        for place, (low, high) in enumerate(crossovers):
            self._narrow(choices, low, high, _HALVINGS, _HALVINGS * (len(crossovers) - place))
        return findings if self._racer.wrong.keys().isdisjoint(choices.values()) else self.by_size()

    def _narrow(self, choices: dict[int, str], low: int, high: int, halvings: int, left: int) -> None:
        middle = self._racer.fit((low + high) // 2)
        if halvings == 0 or middle <= low or choices[low] == choices[high]:
            return
        if timings := self._racer.race(middle, [choices[low], choices[high]], left):
            choices[middle] = timings.choose([choices[low]])
            self._narrow(choices, low, middle, halvings - 1, left - 1)
            self._narrow(choices, middle, high, halvings - 1, left - 1)

    def for_all_sizes(self) -> Findings:
        """One choice for a collective whose ranks have no common size to choose by."""
        findings, by_size = Findings(), self._pooled()
        # The small sizes alone would be a poor basis for a rule that covers all.
        if len(by_size) < len(self._sizes):
            return findings
        overall = {
            name: [geometric_mean(timings.ratio(name, timings.best()) for timings in by_size.values())]
            for name in self._names
            if all(name in timings.times for timings in by_size.values())
        }
        choice = Timings(overall).choose([self._racer.incumbent(0)])
        for size, timings in by_size.items():
            findings.note(size, choice, timings)
        return findings
