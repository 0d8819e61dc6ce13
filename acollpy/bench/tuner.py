"""`acoll tune`: share the time among rank counts and collectives, and collect the rules."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from mpi4py import MPI

from acollpy import catalog
from acollpy.base.text import format_size
from acollpy.bench import job, rules, workload
from acollpy.bench.buffers import HostBuffers
from acollpy.bench.noise import Noise
from acollpy.bench.race import MpiRacer
from acollpy.bench.search import Findings, Search
from acollpy.bench.timings import BUILT_IN, FEWEST_ROUNDS, LIBRARY
from acollpy.model.collectives import BY_NAME, Collective
from acollpy.model.topology import Topology
from acollpy.runtime.context import context_of
from acollpy.tuning import Rule

# Every rank of a node allocates two such buffers at once.
BUFFER_LIMIT = 64 << 20
# How the time for one rank count is divided among the survey, the repeats and the crossovers.
_PASSES = (3.0, 2.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0)
# A task may run this much over its share.
_OVERRUN = 1.5
# A rule takes several passes, so until those are done each may use only this much of the time that is left.
_EARLY_LIMIT = 0.5


@dataclass(frozen=True)
class Task:
    collective: Collective
    ranks: int
    sizes: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.collective.name}, {self.ranks} ranks"


def plan(collectives: Sequence[str], counts: Sequence[int], bounds: tuple[int, int]) -> list[Task]:
    tasks = []
    for ranks in counts:
        for collective in map(BY_NAME.__getitem__, collectives):
            sizes = workload.sizes(collective, bounds, workload.default_datatype(collective), ranks, BUFFER_LIMIT)
            if not collective.sized:
                sizes = sizes[::3]
            if sizes:
                tasks.append(Task(collective, ranks, tuple(sizes)))
    return tasks


class Tuner:
    """Rank 0 takes part in every task, and only its attributes are complete."""

    def __init__(
        self, comm: MPI.Intracomm, bounds: tuple[int, int], buffers: HostBuffers, known: Sequence[Rule], insist: bool
    ) -> None:
        self._comm, self._bounds, self._buffers, self._known, self._insist = comm, bounds, buffers, known, insist
        self._start = 0.0
        # Those with BUILT_IN as their algorithm say where no rule is needed.
        self.rules: list[Rule] = []
        # By what they are over, and by task.
        self.gains: dict[str, dict[str, list[float]]] = {BUILT_IN: {}, LIBRARY: {}}
        self.noise = 0.0
        self.unfinished: list[str] = []
        self.wrong: list[str] = []

    def run(self, tasks: list[Task], budget: float) -> str | None:
        """Returns on every rank why the machine is too busy, if it is."""
        self._start = time.perf_counter()
        for ranks in sorted({task.ranks for task in tasks}):
            group = self._comm.Split(0 if self._comm.rank < ranks else MPI.UNDEFINED, self._comm.rank)
            noise = Noise()
            if group != MPI.COMM_NULL:
                mine = [task for task in tasks if task.ranks == ranks]
                share = _weight(mine) / _weight(task for task in tasks if task.ranks >= ranks)
                now = time.perf_counter()
                self._tune(MPI.Intracomm(group), mine, noise, now + share * (self._start + budget - now))
                group.Free()
            job.sleep_until_all_arrive(self._comm)
            self.noise = max(self.noise, noise.difference)
            if not self._insist and (complaint := self._comm.bcast(noise.complaint())):
                return f"on {ranks} ranks, {complaint}"
        return None

    def _tune(self, comm: MPI.Intracomm, tasks: list[Task], noise: Noise, deadline: float) -> None:
        topology = context_of(comm).topology
        self._buffers.warm_up(comm)
        racers = {task: MpiRacer(comm, task.collective, self._buffers, noise, self._insist) for task in tasks}
        searches = {}
        for task, racer in racers.items():
            specs = catalog.candidates(task.collective.name, topology, self._buffers.memory)
            # On one node, node_aware is shm.
            names = [str(spec) for spec in specs if spec.name != "node_aware" or len(topology.nodes) > 1]
            searches[task] = Search(racer, task.sizes, names)

        def in_turn(number: int) -> Iterator[tuple[Task, Search]]:
            now = time.perf_counter()
            end = now + (deadline - now) * _PASSES[number] / sum(_PASSES[number:])
            # The largest sizes can't be made short, so a pass may use the time of the later ones.
            limit = deadline if number + 1 >= FEWEST_ROUNDS else now + _EARLY_LIMIT * (deadline - now)
            for place, task in enumerate(tasks):
                if noise.is_hopeless and not self._insist:
                    return
                now, share = time.perf_counter(), _weight([task]) / _weight(tasks[place:])
                racers[task].allow(share * (end - now), min(_OVERRUN * share, 1) * (limit - now))
                yield task, searches[task]

        last = len(_PASSES) - 1
        for task, search in in_turn(0):
            search.survey()
            self._progress(f"{task}: pass 1 of {last}")
        for number in range(1, last):
            if sum(search.repeat() for _, search in in_turn(number)):
                self._progress(f"{comm.size} ranks: pass {number + 1} of {last}")
        if noise.complaint() and not self._insist:
            return
        for task, search in in_turn(last):
            findings = search.by_size() if task.collective.sized else search.for_all_sizes()
            self._progress(f"{task}: {self._record(task, findings, racers[task], topology)}")

    def _progress(self, text: str) -> None:
        job.say(self._comm, f"[{time.perf_counter() - self._start:3.0f} s] {text}")

    def _record(self, task: Task, findings: Findings, racer: MpiRacer, topology: Topology) -> str:
        self.wrong += [f"{task}: {name} at {format_size(size)}" for name, size in racer.wrong.items()]
        reached = max(findings.choices, default=-1)
        if reached < task.sizes[-1]:
            self.unfinished.append(f"{task} above {format_size(reached)}" if findings.choices else str(task))
        for baseline, gains in findings.gains.items():
            if gains:
                self.gains[baseline][str(task)] = gains
        # Rounding to whole blocks leaves the last size a little short of the power of two that it stands for.
        covered = (self._bounds[0], 1 << (reached - 1).bit_length())
        known = [*self.rules, *self._known]
        found = rules.from_findings(findings, task.collective.name, topology, covered, known, self._buffers.memory)
        self.rules += found
        return ", ".join(_in_words(rule) for rule in found) or "not tuned"

    def gain_table(self) -> str:
        rows = [("Speed-up over", "the built-in table", "mpi4py"), ("", *["mean   least    most"] * 2)]
        for task in self.gains[LIBRARY] | self.gains[BUILT_IN]:
            rows.append((task, *(_summary(by_task.get(task)) for by_task in self.gains.values())))
        width = max(len(row[0]) for row in rows)
        return "\n".join(f"{task:{width}}  {built_in:>23}  {library:>25}" for task, built_in, library in rows)


def _summary(gains: list[float] | None) -> str:
    return " ".join(f"{gain:6.2f}x" for gain in (geometric_mean(gains), min(gains), max(gains))) if gains else ""


def _weight(tasks: Iterable[Task]) -> int:
    return sum(len(task.sizes) for task in tasks)


def _in_words(rule: Rule) -> str:
    if rule.max_bytes is not None:
        return f"{rule.algorithm} to {format_size(rule.max_bytes)}"
    return f"{rule.algorithm} above" if rule.min_bytes else rule.algorithm
