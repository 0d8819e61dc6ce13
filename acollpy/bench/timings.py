"""Say which of several noisy timings is the fastest, and which differences are real."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

# Two entries of a race that no table can choose: mpi4py's own method, and the built-in choice a second time.
LIBRARY, CONTROL = "mpi4py", "control"
# As a choice: no rule, so that the built-in table decides.
BUILT_IN = "built-in"

# A lead over the built-in choice counts if there are this many rounds, and most show this much and more than noise.
FEWEST_ROUNDS, _MOST, _WORTH_A_RULE = 3, 0.8, 1.05
# Among those that have such a lead, a smaller difference isn't worth a further rule.
_TIE = 1.05
_ELIMINATED = 1.5


@dataclass(frozen=True)
class Timings:
    """Each candidate's time in each round. One that was dropped early has only the first rounds."""

    times: dict[str, list[float]]
    # The built-in table's algorithm. It has no times if it gave a wrong result.
    built_in: str

    @property
    def algorithms(self) -> list[str]:
        return [name for name in self.times if name not in (LIBRARY, CONTROL)]

    def only(self, names: Iterable[str]) -> "Timings":
        return Timings({name: self.times[name] for name in names}, self.built_in)

    def ratio(self, name: str, other: str) -> float:
        """The time of `name` over that of `other`. Comparing within rounds cancels the machine's slow spells."""
        return median(self._ratios(name, other))

    def _ratios(self, name: str, other: str) -> list[float]:
        return [mine / theirs for mine, theirs in zip(self.times[name], self.times[other], strict=False)]

    def best(self) -> str:
        rounds = max(len(self.times[name]) for name in self.algorithms)
        finalists = [name for name in self.algorithms if len(self.times[name]) == rounds]
        return min(finalists, key=lambda name: max(self.ratio(name, other) for other in finalists))

    def _beats_built_in(self, name: str) -> bool:
        if self.built_in not in self.times:
            return True
        leads = self._ratios(self.built_in, name)
        chance = sorted(max(ratio, 1 / ratio) for ratio in self._ratios(self.built_in, CONTROL))
        needed = max(_WORTH_A_RULE, chance[math.ceil(_MOST * len(chance)) - 1])
        return len(leads) >= FEWEST_ROUNDS and sum(lead > needed for lead in leads) >= _MOST * len(leads)

    def choose(self, previous: str = BUILT_IN) -> str:
        """The best of those that clearly beat the built-in choice, or `previous` if it is one of them and as good."""
        winners = self.only(filter(self._beats_built_in, self.algorithms))
        if not winners.times:
            return BUILT_IN
        best = winners.best()
        return previous if previous in winners.times and self.ratio(previous, best) <= _TIE else best


def pool(races: Sequence[Timings]) -> Timings:
    """Races at one size, each as one round. A candidate that missed a race must have missed all the later ones."""
    winners = [(race, race.best()) for race in races]
    times = {name: [race.ratio(name, best) for race, best in winners if name in race.times] for name in races[0].times}
    return Timings(times, races[0].built_in)


def surviving(races: Sequence[Timings]) -> list[str]:
    """The algorithms that are worth another race: all after one, and then those that have once been near the best."""
    return [name for name in races[-1].algorithms if len(races) == 1 or min(pool(races).times[name]) < _ELIMINATED]
