"""Tell whether the machine is quiet enough for its times to mean anything."""

from dataclasses import dataclass, field
from statistics import median

from acollpy.base import machine
from acollpy.bench.timings import CONTROL, Timings

_MOST_WAITING, _MOST_DIFFERENCE = 0.2, 0.1
# A shorter disturbance may be the job's own start.
_ENOUGH_SECONDS = 2.0


def seconds_waited() -> float:
    """For how long this thread has been ready to run while its core ran another. 0 where the system doesn't say."""
    numbers = machine.read("/proc/thread-self/schedstat").split()
    return int(numbers[1]) / 1e9 if numbers else 0.0


@dataclass
class Noise:
    """What disturbed the races of one communicator. It is the same on all its ranks.

    Both measures are needed. Where every call waits for the scheduler, equal candidates are equally slow; and a
    neighbour that takes only memory bandwidth, or a virtual machine's host, makes no rank wait.
    """

    seconds: float = 0.0
    waited: float = 0.0
    differences: list[float] = field(default_factory=list)

    def note(self, timings: Timings, seconds: float, waited: float) -> None:
        self.seconds += seconds
        self.waited += waited
        if CONTROL in timings.times:
            ratio = timings.ratio(CONTROL, timings.built_in)
            self.differences.append(max(ratio, 1 / ratio) - 1)

    @property
    def difference(self) -> float:
        """By what fraction an algorithm differs from itself in a typical race."""
        return median(self.differences or [0.0])

    @property
    def is_hopeless(self) -> bool:
        """Whether there is no point in going on."""
        return self.seconds > _ENOUGH_SECONDS and self.waited > _MOST_WAITING * self.seconds

    def complaint(self) -> str | None:
        if self.waited > _MOST_WAITING * self.seconds:
            return f"a rank waited for its core for {self.waited / self.seconds:.0%} of the time"
        if self.difference > _MOST_DIFFERENCE:
            return f"an algorithm that raced against itself typically differed by {self.difference:.0%}"
        return None
