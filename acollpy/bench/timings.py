"""Say which of several noisy timings is the fastest, and which differences are real."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

# mpi4py's own method. It runs as the baseline, and is not something that a table can choose.
LIBRARY = "mpi4py"

# A difference below the first is never worth a rule. One below the second counts only if it shows in most rounds.
_NEGLIGIBLE, _DOUBTFUL, _MOST = 1.03, 1.06, 0.8
# With fewer rounds than this, a median says too little, and a difference must be clear in every one.
_ENOUGH, _CLEAR = 5, 1.1
_ELIMINATED = 1.5


@dataclass(frozen=True)
class Timings:
    """Each candidate's time in each round. One that was dropped early has only the first rounds."""

    times: dict[str, list[float]]

    @property
    def algorithms(self) -> list[str]:
        return [name for name in self.times if name != LIBRARY]

    def ratio(self, name: str, other: str) -> float:
        """The time of `name` over that of `other`. Comparing within rounds cancels the machine's slow spells."""
        return median(self._ratios(name, other))

    def _ratios(self, name: str, other: str) -> list[float]:
        return [mine / theirs for mine, theirs in zip(self.times[name], self.times[other], strict=False)]

    def best(self) -> str:
        rounds = max(len(self.times[name]) for name in self.algorithms)
        finalists = [name for name in self.algorithms if len(self.times[name]) == rounds]
        return min(finalists, key=lambda name: max(self.ratio(name, other) for other in finalists))

    def ties_with_best(self, name: str) -> bool:
        if name not in self.times:
            return False
        ratios = self._ratios(name, self.best())
        if len(ratios) < _ENOUGH:
            return min(ratios) <= _CLEAR
        loses_mostly = sum(ratio > 1 for ratio in ratios) >= _MOST * len(ratios)
        return median(ratios) <= (_NEGLIGIBLE if loses_mostly else _DOUBTFUL)

    def choose(self, incumbents: Iterable[str]) -> str:
        """The first incumbent that is within noise of the best, or else the best."""
        return next(filter(self.ties_with_best, incumbents), self.best())


def pool(races: Sequence[Timings]) -> Timings:
    """Races at one size, each as one round. A candidate that missed a race must have missed all the later ones."""
    if len(races) == 1:
        return races[0]
    winners = [(race, race.best()) for race in races]
    return Timings(
        {name: [race.ratio(name, best) for race, best in winners if name in race.times] for name in races[0].times}
    )


def surviving(races: Sequence[Timings]) -> list[str]:
    """The algorithms that are worth another race: all after one, and then those that have once been near the best."""
    return [name for name in races[-1].algorithms if len(races) == 1 or min(pool(races).times[name]) < _ELIMINATED]
