"""acoll beside mpi4py's own method, called back to back: mpiexec -n 2 python benchmarks/back_to_back.py alltoall

Unlike `acoll bench` it puts no barrier and no clock between calls. Every result is checked.
"""

import argparse
import json
import sys
import timeit
from typing import Any

import mpi4py
import numpy as np

import acoll
from acollpy.base.text import parse_size
from acollpy.bench import flags
from acollpy.model.collectives import BY_NAME, Collective, Flow

SIZES = "8 512 4K 32K 256K 2M 16M"
LIBRARY, AUTOMATIC, COPY = "mpi4py", "acoll", "copy"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collectives", nargs="+", type=flags.any_collective)
    parser.add_argument("--sizes", nargs="+", type=parse_size, default=list(map(parse_size, SIZES.split())))
    parser.add_argument("--algorithms", nargs="+", default=[], help="time these too")
    parser.add_argument("--shared", action="store_true", help="give acoll arrays from acoll.empty")
    parser.add_argument("--in-place", action="store_true")
    parser.add_argument("--copy", action="store_true", help="time a local copy of the input to the output too")
    parser.add_argument("--turns", type=int, default=9)
    parser.add_argument("--thread-level", default="multiple")
    parser.add_argument("--json", action="store_true", help="print each row as JSON")
    options = parser.parse_args()
    options.collectives = [BY_NAME[name] for name in options.collectives]
    alike = all(row.input is row.output and row.regular and row.flow is Flow.ALL for row in options.collectives)
    if options.copy and (options.in_place or not alike):
        parser.error("--copy needs an input and an output of one size: alltoall or allreduce, not in place")
    return options


def measure(collective: Collective, size: int, options: argparse.Namespace) -> dict[str, Any]:
    from mpi4py import MPI
    from turns import race

    from acollpy.bench.buffers import HostBuffers
    from acollpy.bench.workload import Workload, communicator

    comm = communicator(MPI.COMM_WORLD, collective)
    # Where arrays lie changes a copy's speed, so all candidates get the same ones unless acoll's are shared.
    theirs = Workload(comm, collective, size, "MPI_FLOAT", HostBuffers(), options.in_place)
    ours = (
        Workload(comm, collective, size, "MPI_FLOAT", HostBuffers(True), options.in_place) if options.shared else theirs
    )
    listed = "".join(f"a{k}, " for k in range(len(ours.arguments)))
    statements = {
        LIBRARY: f"comm.{collective.method}({listed})",
        AUTOMATIC: f"acoll.{collective.name}(comm, {listed})",
    }
    statements |= {name: f"acoll.{collective.name}(comm, {listed}algorithm={name!r})" for name in options.algorithms}
    timers = {}
    for name, statement in statements.items():
        work = theirs if name == LIBRARY else ours
        names = {"acoll": acoll, "comm": comm} | {f"a{k}": value for k, value in enumerate(work.arguments)}
        timers[name] = timeit.Timer(statement, globals=names)
        work.refill()
        timers[name].timeit(1)
        if not comm.allreduce(work.is_right(), MPI.LAND):
            sys.exit(f"{name} gives a wrong {collective.name} of {size} bytes")
    if options.copy:
        timers[COPY] = timeit.Timer("np.copyto(a1, a0)", globals=names | {"np": np})
    results = dict(zip(timers, race(list(timers.values()), options.turns), strict=True))
    return {"collective": collective.name, "bytes": size, "algorithm": ours.automatic_algorithm(), "results": results}


def main() -> None:
    options = parse()
    mpi4py.rc(thread_level=options.thread_level)
    from mpi4py import MPI

    for collective in options.collectives:
        for size in options.sizes if collective.moves_data else [0]:
            row = measure(collective, size, options)
            cells = "".join(f"  {name} {us:9.2f} us {ratio:5.2f}x" for name, (us, ratio) in row["results"].items())
            if MPI.COMM_WORLD.rank == 0:
                print(
                    json.dumps(row) if options.json else f"{collective.name} {size:>9}{cells}  {row['algorithm']}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
