"""An algorithm with values for its parameters, as in "parallel_split:factor=4"."""

import zlib
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from acollpy.catalog.parameters import int_or_text
from acollpy.catalog.registry import Algorithm, generation, lookup, names
from acollpy.catalog.spelling import suggest
from acollpy.model.collectives import MEMORIES, ROOTED
from acollpy.model.topology import Topology

if TYPE_CHECKING:
    from acollpy.schedule import Plan, Program
    from acollpy.schedule.verifier import Report


class Spec(NamedTuple):
    """A choice of algorithm. `str(spec)` is its canonical text, which `parse` turns back into it."""

    algorithm: Algorithm
    given: tuple[tuple[str, object], ...] = ()  # The parameters that the text names, in declared order.
    internal: bool = False  # For acoll's own messages. Their text starts with _, and statistics leave them out.

    @property
    def name(self) -> str:
        return self.algorithm.name

    @property
    def parameters(self) -> dict[str, object]:
        """The value of every parameter, given or default."""
        return {key: parameter.default for key, parameter in self.algorithm.parameters.items()} | dict(self.given)

    def __str__(self) -> str:
        settings = ",".join(f"{key}={value}" for key, value in self.given)
        return "_" * self.internal + (f"{self.name}:{settings}" if settings else self.name)

    def obstacle(self, topology: Topology, root: int = 0) -> str | None:
        """Why it can't run there, or None. A user's schedule that is wrong there raises ScheduleError."""
        if self.algorithm.one_node and len(topology.nodes) > 1:
            return f"it needs all ranks on one node, and these are on {len(topology.nodes)}"
        if not self.algorithm.builtin:
            proof = _prove(self, topology, self._root(root))
            if isinstance(proof, str):
                return proof
        return None

    def ordered_on(self, topology: Topology, root: int = 0) -> bool:
        """Whether sums are the left fold in rank order there. For a user's algorithm only the verifier can tell."""
        return self.algorithm.ordered or (not self.algorithm.builtin and self.verify(topology, root).ordered)

    def verify(self, topology: Topology, root: int = 0) -> "Report":
        """Prove the schedules of all ranks."""
        return self._proof(topology, self._root(root)).report

    def program(self, topology: Topology, rank: int, root: int = 0) -> "Program":
        """One rank's schedule, for the executor. A user's algorithm is proved first."""
        from array import array

        from acollpy.schedule import ScheduleError, checksum, lower

        root = self._root(root)
        if self.algorithm.width is not None:
            width = max(1, self.algorithm.width(topology, **self.parameters))
            return lower(self._plan(topology, rank, root), width, zlib.crc32(str(self).encode()))
        report, checksums = self._proof(topology, root)
        plan = self._plan(topology, rank, root)
        if checksum(plan) != checksums[rank]:
            raise ScheduleError(
                f"{self._title(topology, root)}: rank {rank} gets another schedule than the one that was verified. "
                "A builder must depend on its arguments alone"
            )
        return lower(plan, report.width, zlib.crc32(array("I", checksums)))

    def _root(self, root: int) -> int:
        return root if self.algorithm.collective in ROOTED else 0

    def _plan(self, topology: Topology, rank: int, root: int) -> "Plan":
        from acollpy.schedule import build_plan

        collective, build = self.algorithm.collective, self.algorithm.build
        if build is None:
            raise ValueError(f"{collective}'s algorithm {self.name!r} is native code and has no schedule")
        return build_plan(collective, build, topology, rank, root, self.parameters)

    def _proof(self, topology: Topology, root: int) -> "_Proof":
        from acollpy.schedule import Unsupported

        proof = _prove(self, topology, root)
        if isinstance(proof, str):
            raise Unsupported(f"{self._title(topology, root)} can't run: {proof}")
        return proof

    def _title(self, topology: Topology, root: int) -> str:
        title = f"{self.algorithm.collective} {str(self)!r} on {topology.size} rank{'s' * (topology.size > 1)}"
        if len(topology.nodes) > 1:
            title += f" in {len(topology.nodes)} nodes"
        return f"{title} with root {root}" if self.algorithm.collective in ROOTED else title


class _Proof(NamedTuple):
    report: "Report"
    checksums: tuple[int, ...]  # Of each rank's schedule, for a user's algorithm.


@lru_cache(maxsize=256)
def _prove(spec: Spec, topology: Topology, root: int) -> _Proof | str:
    """The proof, or the builder's reason to decline, which is returned so that it is cached too."""
    from acollpy.schedule import ScheduleError, Unsupported, checksum
    from acollpy.schedule.verifier import verify

    try:
        plans = [spec._plan(topology, rank, root) for rank in range(topology.size)]
        report = verify(plans)
    except Unsupported as reason:
        return str(reason)
    except ScheduleError as error:
        raise ScheduleError(f"{spec._title(topology, root)}: {error}") from error.__cause__
    return _Proof(report, () if spec.algorithm.builtin else tuple(map(checksum, plans)))


def parse(collective: str, text: str, memory: str | None = "host") -> Spec:
    """Read "name" or "name:key=value,key=value", or raise ValueError. `memory=None` accepts any kind."""
    if not isinstance(text, str):
        raise TypeError(f"an algorithm is a string such as 'parallel_split:factor=4', not {text!r}")
    return _parse(collective, text, memory, generation())


@lru_cache(maxsize=1024)
def _parse(collective: str, text: str, memory: str | None, _generation: int) -> Spec:
    name, _, settings = text.partition(":")
    name = name.strip().lower()
    if memory is not None:
        return _with_settings(lookup(collective, name, memory), settings)
    try:
        return _with_settings(lookup(collective, name, None), settings)
    except ValueError:
        # The same name may take other parameters for another kind of memory.
        if all(name in names(collective, kind) for kind in MEMORIES):
            return _with_settings(lookup(collective, name, MEMORIES[-1]), settings)
        raise


def _with_settings(algorithm: Algorithm, settings: str) -> Spec:
    declared = {key.lower(): key for key in algorithm.parameters}
    given: dict[str, object] = {}
    for setting in settings.split(",") if settings.strip() else ():
        key, _, value = (part.strip() for part in setting.partition("="))
        if not key.isidentifier() or not value:
            raise ValueError(f"{algorithm.name}: write each parameter as name=value, not {setting.strip()!r}")
        key = declared.get(key.lower(), key.lower())
        if key in given:
            raise ValueError(f"{algorithm.name}: the parameter {key!r} is given twice")
        given[key] = _value(algorithm, key, value)
    order = [key for key in algorithm.parameters if key in given] + sorted(given.keys() - algorithm.parameters.keys())
    return Spec(algorithm, tuple((key, given[key]) for key in order))


def _value(algorithm: Algorithm, key: str, text: str) -> object:
    if key not in algorithm.parameters:
        if algorithm.any_parameters:
            return int_or_text(text)
        raise ValueError(f"{algorithm.name} has no parameter {key!r}. {suggest(key, algorithm.parameters)}")
    try:
        return algorithm.parameters[key].check(text)
    except ValueError as error:
        raise ValueError(f"{algorithm.name}: {key} {error}") from None


def candidates(collective: str, topology: Topology, memory: str = "host") -> list[Spec]:
    """What a tuner should time: each algorithm that can run there, with the parameters that may pay."""
    specs = []
    for name in names(collective, memory):
        algorithm = lookup(collective, name, memory)
        for values in algorithm.variants(topology) if algorithm.variants else [{}]:
            specs.append(Spec(algorithm, tuple((key, values[key]) for key in algorithm.parameters if key in values)))
    return [spec for spec in specs if spec.obstacle(topology) is None]
