"""`acoll bench`: go through datatypes and sizes, and print each row as it is measured."""

import argparse
from collections.abc import Callable

from mpi4py import MPI

from acollpy import __version__, catalog
from acollpy.base.text import format_size
from acollpy.bench import job, latency, workload
from acollpy.bench.buffers import HostBuffers
from acollpy.bench.candidate import AUTOMATIC, Candidate
from acollpy.bench.columns import FORCED_NOTE, Columns
from acollpy.bench.cuda import buffers_for
from acollpy.bench.results import Measurement
from acollpy.bench.timings import LIBRARY
from acollpy.model.collectives import BY_NAME
from acollpy.runtime.context import context_of

# OSU's defaults, as iterations and warm-ups.
_SMALL_LIMIT, _SMALL, _LARGE = 8192, (1000, 100), (100, 10)


class Benchmark:
    def __init__(self, comm: MPI.Intracomm, options: argparse.Namespace) -> None:
        self._options, self._collective = options, BY_NAME[options.collective]
        self._comm = workload.communicator(comm, self._collective)
        self._context = context_of(comm)
        self._buffers = buffers_for(comm, options.accelerator, options.shared)
        self._required, self._optional = self._names(options.algorithm or [AUTOMATIC])
        self._columns = Columns(
            sized=self._collective.moves_data,
            full=options.full,
            validation=options.validation,
            percentiles=options.tail_lat,
            compare=options.compare,
            several=len(self._required + self._optional) > 1,
        )
        datatypes = [workload.default_datatype(self._collective)]
        if options.type and self._collective.moves_data:
            datatypes = ["MPI_CHAR", "MPI_INT", "MPI_FLOAT"] if options.type == "all" else [options.type.upper()]
        self._sizes = {
            datatype: workload.sizes(self._collective, options.message_size, datatype, comm.size, options.mem_limit)
            for datatype in datatypes
        }
        if not any(self._sizes.values()):
            raise ValueError(f"no size in -m holds whole {datatypes[0]} elements for every rank and stays within -M")

    def _names(self, asked: list[str]) -> tuple[list[str], list[str]]:
        """The algorithms that must run, and those that `all` adds wherever they can."""
        memory = self._buffers.memory
        required = dict.fromkeys(
            AUTOMATIC if name in (AUTOMATIC, "all") else str(catalog.parse(self._collective.name, name, memory))
            for name in asked
        )
        extra = catalog.candidates(self._collective.name, self._context.topology, memory) if "all" in asked else []
        return list(required), [str(spec) for spec in extra if str(spec) not in required]

    def run(self, keep: Callable[[list[Measurement]], None]) -> None:
        """`keep` gets the rows of each size before they are printed."""
        self._introduce()
        for datatype, sizes in self._sizes.items():
            if self._columns.sized:
                job.say(self._comm, f"# Datatype: {datatype}.")
            job.say(self._comm, self._columns.header())
            for size in sizes:
                rows = self._measure(datatype, size)
                keep(rows)
                library = rows[-1] if self._options.compare else None
                job.say(self._comm, "\n".join(self._columns.row(row, library) for row in rows if row is not library))

    def _introduce(self) -> None:
        options, ranks = self._options, self._comm.size
        lines = [f"acoll {self._collective.name} Latency Test v{__version__}"]
        lines.append(f"Ranks: {ranks}. Nodes: {len(self._context.topology.nodes)}.")
        if self._required + self._optional != [AUTOMATIC]:
            lines.append(FORCED_NOTE)
        if ranks == 1:
            lines.append("Note: one rank sends nothing. Start this with mpiexec -n RANKS.")
        if self._context.crowded:
            lines.append(f"Note: {job.CROWDED}.")
        unlimited = {
            name: workload.sizes(self._collective, options.message_size, name, ranks, 1 << 90) for name in self._sizes
        }
        if self._sizes != unlimited:
            lines.append(f"Note: sizes end where a buffer would pass {format_size(options.mem_limit)}; see -M.")
        job.say(self._comm, "".join(f"\n# {line}" for line in lines))

    def _measure(self, datatype: str, size: int) -> list[Measurement]:
        options = self._options

        def make(buffers: HostBuffers) -> workload.Workload:
            return workload.Workload(self._comm, self._collective, size, datatype, buffers, options.in_place)

        work = make(self._buffers)
        candidates = [Candidate(name, work) for name in self._required]
        candidates += filter(Candidate.can_run, (Candidate(name, work) for name in self._optional))
        if options.compare:
            # Where arrays lie changes a copy's speed, so the library gets the same ones. Shared arrays are the
            # exception: a program without acoll wouldn't have them.
            candidates.append(Candidate(LIBRARY, make(HostBuffers()) if options.shared else work))
        iterations, warmups = _SMALL if size <= _SMALL_LIMIT else _LARGE
        common = Measurement(
            self._collective.name,
            program="acoll",
            bytes=size,
            avg_us=0.0,
            ranks=self._comm.size,
            nodes=len(self._context.topology.nodes),
            datatype=datatype if self._columns.sized else "",
            in_place=options.in_place,
            rewrite=options.rewrite,
            cuda=self._buffers.memory == "cuda",
        )
        warmups = warmups if options.warmup is None else options.warmup
        return latency.measure(candidates, common, options.iterations or iterations, warmups, options.validation)
