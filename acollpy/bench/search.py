"""Find the best algorithm at every size of one collective, given a way to race them. Nothing here uses MPI."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import geometric_mean
from typing import Protocol

from acollpy.bench.timings import BUILT_IN, FEWEST_ROUNDS, LIBRARY, Timings, pool, surviving

# Two halvings place a crossover to within a quarter of its size.
_HALVINGS = 2
# From this size the cost per byte rules, so an algorithm that is this far behind twice running won't catch up.
_BANDWIDTH_BOUND, _OUT_OF_REACH = 64 << 10, 4.0


class Racer(Protocol):
    # The algorithms that have given a wrong result, and at which size.
    wrong: dict[str, int]

    def race(self, size: int, names: Sequence[str], races_left: int) -> Timings | None:
        """Race those of `names` that can run and are right, the built-in choice, its control and the library.

        None if no algorithm is left, or if time is up.
        """

    def fit(self, size: int) -> int:
        """The largest size up to `size` that a call can have."""


@dataclass
class Findings:
    """The choice at each size that was settled, and its speed-ups at the sizes that were asked for."""

    choices: dict[int, str] = field(default_factory=dict)
    # By what the speed-up is over: BUILT_IN or LIBRARY.
    gains: dict[str, list[float]] = field(default_factory=lambda: {BUILT_IN: [], LIBRARY: []})

    def note(self, size: int, choice: str, timings: Timings) -> None:
        self.choices[size] = choice
        chosen = timings.built_in if choice == BUILT_IN else choice
        for baseline, name in ((BUILT_IN, timings.built_in), (LIBRARY, LIBRARY)):
            if {name, chosen} <= timings.times.keys():
                self.gains[baseline].append(timings.ratio(name, chosen))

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
    several short passes that are far apart, and leaves the built-in choice only for one that wins most of them.
    """

    def __init__(self, racer: Racer, sizes: Sequence[int], names: Sequence[str]) -> None:
        self._racer, self._sizes, self._names = racer, sizes, names
        self._races: dict[int, list[Timings]] = {}

    def survey(self) -> None:
        """Climb the sizes with every algorithm."""
        names, behind = self._names, set[str]()
        for place, size in enumerate(self._sizes):
            timings = self._racer.race(size, names, len(self._sizes) - place)
            if timings is None:
                break
            self._races[size] = [timings]
            if size >= _BANDWIDTH_BOUND:
                best, before = timings.best(), behind
                behind = {name for name in timings.algorithms if timings.ratio(name, best) >= _OUT_OF_REACH}
                names = [name for name in timings.algorithms if name not in behind & before]

    def _challengers(self, size: int) -> list[str]:
        races = self._races[size]
        return [name for name in surviving(races) if name != races[0].built_in]

    def repeat(self) -> bool:
        """Race again wherever the built-in choice may lose. Returns whether any race was held."""
        held = False
        doubtful = {size: names for size in self._races if (names := self._challengers(size))}
        for place, (size, names) in enumerate(doubtful.items()):
            if timings := self._racer.race(size, names, len(doubtful) - place):
                self._races[size].append(timings)
                held = True
        return held

    def _settled(self) -> dict[int, Timings]:
        """The sizes up to the first that was raced too seldom. An algorithm that was wrong at one is in none."""
        found = {}
        for size, races in self._races.items():
            timings = pool(races).only(name for name in races[0].times if name not in self._racer.wrong)
            if not timings.algorithms or (len(races) < FEWEST_ROUNDS and self._challengers(size)):
                break
            found[size] = timings
        return found

    def by_size(self) -> Findings:
        """Where the choice changes from one size to the next, the crossover is narrowed."""
        findings, choice = Findings(), BUILT_IN
        for size, timings in self._settled().items():
            choice = timings.choose(choice)
            findings.note(size, choice, timings)
        choices, wrong = findings.choices, len(self._racer.wrong)
        crossovers = [(low, high) for low, high in pairwise(choices) if choices[low] != choices[high]]
        for place, (low, high) in enumerate(crossovers):
            self._narrow(choices, low, high, _HALVINGS, _HALVINGS * (len(crossovers) - place))
        return findings if len(self._racer.wrong) == wrong else self.by_size()

    def _narrow(self, choices: dict[int, str], low: int, high: int, halvings: int, left: int) -> None:
        middle = self._racer.fit((low + high) // 2)
        if halvings == 0 or middle <= low or choices[low] == choices[high]:
            return
        if timings := self._racer.race(middle, [choices[end] for end in (low, high) if choices[end] != BUILT_IN], left):
            choices[middle] = timings.choose(choices[low])
            self._narrow(choices, low, middle, halvings - 1, left - 1)
            self._narrow(choices, middle, high, halvings - 1, left - 1)

    def for_all_sizes(self) -> Findings:
        """One choice for a collective whose ranks have no common size to choose by."""
        findings, by_size = Findings(), self._settled()
        # The small sizes alone would be a poor basis for a rule that covers all.
        if len(by_size) < len(self._sizes):
            return findings
        first, *_ = every = list(by_size.values())
        passes = max(map(len, self._races.values()))
        # An algorithm that was dropped at some size keeps the times that it had there.
        overall = {
            name: [geometric_mean(t.times[name][k % len(t.times[name])] for t in every) for k in range(passes)]
            for name in first.times
            if all(name in timings.times for timings in every)
        }
        choice = Timings(overall, first.built_in).choose()
        for size, timings in by_size.items():
            findings.note(size, choice, timings)
        return findings
