"""Find the best algorithm at every size of one collective, given a way to race them. Nothing here uses MPI."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean
from typing import Protocol

from acollpy.bench.judge import LIBRARY, Outcome

# A lead below this has to be repeated, on newly allocated buffers, before it unseats an incumbent.
_SURE_LEAD = 1.3
# Two halvings place a crossover to within a quarter of its size.
_HALVINGS = 2
# From this size the cost per byte rules, so an algorithm that is this far behind won't catch up.
_BANDWIDTH_BOUND, _OUT_OF_REACH = 64 << 10, 4.0


class Arena(Protocol):
    def race(self, size: int, names: Sequence[str], races_left: int) -> Outcome | None:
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

    def note(self, size: int, name: str, outcome: Outcome) -> None:
        self.choices[size] = name
        if LIBRARY in outcome.times:
            self.gains[size] = outcome.ratio(LIBRARY, name)

    def ranges(self) -> list[tuple[int, str]]:
        """Each run of one choice, as its largest size and its name."""
        runs: list[tuple[int, str]] = []
        for size, name in sorted(self.choices.items()):
            if runs and runs[-1][1] == name:
                runs.pop()
            runs.append((size, name))
        return runs


def by_size(arena: Arena, sizes: Sequence[int], names: Sequence[str]) -> Findings:
    """Climb the sizes. A choice holds until another is better beyond noise, and then the crossover is narrowed."""
    findings = Findings()
    for place, size in enumerate(sizes):
        left = len(sizes) - place
        outcome = arena.race(size, [*names, LIBRARY], left)
        if outcome is None:
            break
        previous = [findings.choices[sizes[place - 1]]] if place else []
        choice = _settle(arena, size, outcome, [*previous, arena.incumbent(size)], left)
        findings.note(size, choice, outcome)
        if previous:
            _narrow(arena, findings.choices, sizes[place - 1], size, _HALVINGS, left)
        if size >= _BANDWIDTH_BOUND:
            names = [name for name in outcome.algorithms if outcome.ratio(name, choice) < _OUT_OF_REACH]
    return findings


def _settle(arena: Arena, size: int, outcome: Outcome, incumbents: list[str], left: int) -> str:
    choice, holder = outcome.choose(incumbents), incumbents[0]
    if choice == holder or holder not in outcome.times or outcome.ratio(holder, choice) > _SURE_LEAD:
        return choice
    rematch = arena.race(size, [holder, choice], left)
    if rematch is None or set(rematch.times) != {holder, choice}:
        return choice
    # Judging both races together keeps a clear lead in one from being undone by a draw in the other.
    rounds = min(len(times[name]) for times in (outcome.times, rematch.times) for name in (holder, choice))
    both = Outcome({name: outcome.times[name][:rounds] + rematch.times[name][:rounds] for name in (holder, choice)})
    return both.choose([holder])


def _narrow(arena: Arena, choices: dict[int, str], low: int, high: int, halvings: int, left: int) -> None:
    middle = arena.fit((low + high) // 2)
    if halvings == 0 or middle <= low or choices[low] == choices[high]:
        return
    if outcome := arena.race(middle, [choices[low], choices[high]], left):
        choices[middle] = outcome.choose([choices[low]])
        _narrow(arena, choices, low, middle, halvings - 1, left)
        _narrow(arena, choices, middle, high, halvings - 1, left)


def for_all_sizes(arena: Arena, sizes: Sequence[int], names: Sequence[str]) -> Findings:
    """One choice for alltoallv or alltoallw, whose ranks have no common size to choose by."""
    outcomes: dict[int, Outcome] = {}
    for place, size in enumerate(sizes):
        outcome = arena.race(size, [*names, LIBRARY], len(sizes) - place)
        if outcome is None:
            # The small sizes alone would be a poor basis for a rule that covers all.
            return Findings()
        outcomes[size], names = outcome, outcome.algorithms
    overall = Outcome(
        {name: [geometric_mean(race.ratio(name, race.best()) for race in outcomes.values())] for name in names}
    )
    choice = overall.choose([arena.incumbent(0)])
    findings = Findings()
    for size, outcome in outcomes.items():
        findings.note(size, choice, outcome)
    return findings
