"""This rank's part of a profile."""

import atexit
import functools
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from mpi4py import MPI

from acollpy.dropin import whereabouts
from acollpy.dropin.summary import Kind, Line, RankProfile, Totals
from acollpy.model.collectives import COLLECTIVES, TABLE
from acollpy.model.enums import ROUTES
from acollpy.runtime import stats
from acollpy.runtime.bootstrap import translate
from acollpy.runtime.context import Context
from acollpy.runtime.engine import calls

# For each of ROUTES but the engine, the algorithm to show and why.
_DETOURS = {
    "op": ("mpi", "only the library has this op or datatype"),
    "buffers": ("mpi", "only mpi4py takes these buffers"),
    "device": ("(GPU)", ""),
    "intercomm": ("mpi", "intercommunicator, excluded, or shared with another program"),
}
# The collective methods of which the engine reports nothing, by the form of their names.
_UNREPORTED = {
    "I{}": ("", "nonblocking; only the start is timed"),
    "(Neighbor_)?{}_init": ("mpi", "persistent; only the creation is timed"),
    "Ineighbor_{}": ("mpi", "neighbourhood; only the start is timed"),
    "Neighbor_{}": ("mpi", "neighbourhood"),
}
_SET_UP = Kind("(set-up)", None, "", "")


class _Reported(NamedTuple):
    """Becomes a `Kind` at the end, which is quicker."""

    collective: int
    objects: int
    route: int
    counter: int
    size: int

    def kind(self, algorithms: dict[int, str]) -> Kind:
        row, route = TABLE[self.collective], ROUTES[self.route]
        algorithm, reason = (algorithms.get(self.counter, "mpi"), "") if route == "engine" else _DETOURS[route]
        if algorithm == "mpi" and not reason:
            reason = "chosen by the table or a setting"
        return Kind(row.name if self.objects else row.method, self.size if self.counter else None, algorithm, reason)


class Recorder:
    """Once started, it sees the calls that reach acoll, and mpi4py's other collectives."""

    def __init__(self) -> None:
        # Calls, bytes, nanoseconds and nanoseconds of waiting.
        self._totals: defaultdict[tuple[Kind | _Reported, Line], list[int]] = defaultdict(lambda: [0, 0, 0, 0])
        self._waited_for = Counter[int]()
        self._world_ranks: WeakKeyDictionary[Context, list[int]] = WeakKeyDictionary()
        self._compiled_callers: set[str] = set()
        self._started = time.perf_counter()

    def start(self) -> None:
        calls.observe(self)
        atexit.register(self._look_at_modules)  # Most are gone by the time of the result.
        for form, remarks in _UNREPORTED.items():
            pattern = re.compile(form.format(f"({'|'.join(COLLECTIVES)})"), re.IGNORECASE)
            for cls in (MPI.Comm, MPI.Intracomm, MPI.Topocomm):
                found = {name: method for name, method in vars(cls).items() if pattern.fullmatch(name)}
                calls.update_type(cls, {name: self._timed(found[name], Kind(name, None, *remarks)) for name in found})

    def result(self) -> RankProfile:
        algorithms, rows = stats.algorithms_by_counter(), defaultdict[tuple[Kind, Line], Totals](Totals)
        for (key, line), values in list(self._totals.items()):
            kind = key.kind(algorithms) if isinstance(key, _Reported) else key
            rows[kind, line] = rows[kind, line].plus(Totals(*values))
        seconds = time.perf_counter() - self._started
        self._look_at_modules()
        return RankProfile(seconds, dict(rows), dict(self._waited_for), self._compiled_callers)

    def _look_at_modules(self) -> None:
        self._compiled_callers |= whereabouts.compiled_callers()

    def _timed(self, method: Callable[..., Any], kind: Kind) -> Callable[..., Any]:
        @functools.wraps(method)
        def timed(*arguments: Any, **keywords: Any) -> Any:
            started = time.perf_counter_ns()
            result = method(*arguments, **keywords)
            self._add(kind, None, 0, time.perf_counter_ns() - started, [])
            return result

        return timed

    def _add(
        self, key: Kind | _Reported, context: Context | None, nbytes: int, elapsed: int, waits: list[tuple[int, int]]
    ) -> None:
        totals = self._totals[key, whereabouts.calling_line()]
        totals[0] += 1
        totals[1] += nbytes
        totals[2] += elapsed
        for rank, waited in waits:
            totals[3] += waited
            if context and rank < context.size and (there := self._in_world(context)[rank]) >= 0:
                self._waited_for[there] += waited

    def _in_world(self, context: Context) -> list[int]:
        if context not in self._world_ranks:
            ranks, comm = list(range(context.size)), context.comm
            self._world_ranks[context] = ranks if comm is None else translate(comm, ranks, MPI.COMM_WORLD)
        return self._world_ranks[context]

    # The engine calls the rest.

    def set_up(self, context: Context, elapsed: int) -> None:
        """The ranks leave a set-up together, so the one that spent least time in it came last."""
        times = context.bootstrap.allgather(elapsed)
        self._add(_SET_UP, context, 0, elapsed, [(times.index(min(times)), elapsed - min(times))])

    def call(
        self,
        context: Context | None,
        collective: int,
        objects: int,
        route: int,
        counter: int,
        nbytes: int,
        elapsed: int,
        waits: list[tuple[int, int]],
    ) -> None:
        size_class = nbytes and 1 << (nbytes - 1).bit_length()
        self._add(_Reported(collective, objects, route, counter, size_class), context, nbytes, elapsed, waits)
