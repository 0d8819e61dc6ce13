"""This rank's part of a profile."""

import functools
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from mpi4py import MPI

from acollpy.dropin.summary import Kind, RankProfile, Totals
from acollpy.model.collectives import COLLECTIVES
from acollpy.runtime import stats
from acollpy.runtime.context import Context
from acollpy.runtime.engine import calls

# The algorithm to show, and why the call passed through, for each `enum route` of cext/python/observer.h.
ROUTES = (
    ("", ""),
    ("mpi", "only the library has this op or datatype"),
    ("mpi", "only mpi4py takes these buffers"),
    ("(GPU)", ""),
    ("mpi", "intercommunicator"),
)
_SET_UP = Kind("(set-up)", None, "", "")
_LEFT_ALONE = ("Gather", "Gatherv", "Scatter", "Scatterv", "Reduce_scatter", "Scan", "Exscan")
_NEIGHBOURS = tuple(f"Neighbor_{name}" for name in ("allgather", "allgatherv", "alltoall", "alltoallv", "alltoallw"))


def _methods_left_alone() -> dict[str, str]:
    """mpi4py's collective methods that acoll doesn't speed up, each with the reason."""
    blocking = (*map(str.capitalize, COLLECTIVES), *_LEFT_ALONE, *_NEIGHBOURS)
    return (
        dict.fromkeys((*_LEFT_ALONE, *_NEIGHBOURS), "acoll doesn't have this collective")
        | dict.fromkeys(map(str.lower, blocking), "pickled objects")
        | {"barrier": "the method for objects; use Barrier"}
        | {f"I{name.lower()}": "nonblocking; only the start is timed" for name in blocking}
        | {f"{name}_init": "persistent; only the creation is timed" for name in blocking}
    )


class Recorder:
    """Once started, it sees the calls that reach acoll, and the other collectives of wrapped communicators."""

    def __init__(self) -> None:
        # Calls, bytes, nanoseconds and nanoseconds of waiting: by `Kind`, or by what `call` is told, which is quicker.
        self._totals: defaultdict[tuple[Any, ...], list[int]] = defaultdict(lambda: [0, 0, 0, 0])
        self._waited_for = Counter[int]()
        self._world_ranks: WeakKeyDictionary[Context, list[int]] = WeakKeyDictionary()
        self._started = time.perf_counter()

    def start(self) -> None:
        calls.observe(self)
        for name, reason in _methods_left_alone().items():
            for cls in (MPI.Comm, MPI.Intracomm, MPI.Topocomm):
                if name in vars(cls) and name not in calls.methods_for(cls):
                    calls.update_type(cls, {name: self._timed(vars(cls)[name], Kind(name, None, "mpi", reason))})

    def contexts(self) -> list[Context]:
        return list(self._world_ranks)

    def result(self) -> RankProfile:
        algorithms, rows = stats.algorithms_by_counter(), defaultdict[Kind, Totals](Totals)
        for key, values in list(self._totals.items()):
            if not isinstance(key, Kind):
                collective, route, counter, size_class = key
                algorithm, reason = ROUTES[route] if route else (algorithms[counter], "")
                if algorithm == "mpi" and not reason:
                    reason = "chosen by the table or a setting"
                key = Kind(COLLECTIVES[collective].capitalize(), size_class if counter else None, algorithm, reason)
            rows[key] = rows[key].plus(Totals(*values))
        return RankProfile(time.perf_counter() - self._started, dict(rows), dict(self._waited_for))

    def _timed(self, method: Callable[..., Any], kind: Kind) -> Callable[..., Any]:
        @functools.wraps(method)
        def timed(*arguments: Any, **keywords: Any) -> Any:
            started = time.perf_counter_ns()
            result = method(*arguments, **keywords)
            self._add(kind, None, 0, time.perf_counter_ns() - started, [])
            return result

        return timed

    def _add(
        self, key: tuple[Any, ...], context: Context | None, nbytes: int, elapsed: int, waits: list[tuple[int, int]]
    ) -> None:
        totals = self._totals[key]
        totals[0] += 1
        totals[1] += nbytes
        totals[2] += elapsed
        for rank, waited in waits:
            totals[3] += waited
            if context and rank < context.size and (there := self._in_world(context)[rank]) >= 0:
                self._waited_for[there] += waited

    def _in_world(self, context: Context) -> list[int]:
        if context not in self._world_ranks:
            ranks = list(range(context.size))
            if context.bootstrap.comm is not None:
                here, world = context.bootstrap.comm.Get_group(), MPI.COMM_WORLD.Get_group()
                ranks = here.Translate_ranks(ranks, world)
                here.Free()
                world.Free()
            self._world_ranks[context] = ranks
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
        route: int,
        counter: int,
        nbytes: int,
        elapsed: int,
        waits: list[tuple[int, int]],
    ) -> None:
        size_class = nbytes and 1 << (nbytes - 1).bit_length()
        self._add((collective, route, counter, size_class), context, nbytes, elapsed, waits)
