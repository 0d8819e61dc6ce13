"""Time a collective by the method of the OSU micro-benchmarks, with their flags and columns."""

import argparse

from acollpy.bench import flags, job, results
from acollpy.bench.description import describe_job
from acollpy.model.collectives import BY_NAME, Flow, InPlace

_TYPES = ("mpi_char", "mpi_int", "mpi_float", "mpi_double", "all")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("collective", type=flags.any_collective, help="such as alltoall or allreduce")
    add = parser.add_argument_group("as in OSU").add_argument
    add("-m", "--message-size", type=flags.size_range, default="1:1M", metavar="[MIN:]MAX", help="default: 1:1M")
    add("-M", "--mem-limit", type=flags.size, default="512M", metavar="SIZE", help="largest buffer (default: 512M)")
    add("-i", "--iterations", type=flags.positive, metavar="N", help="timed calls (default: 1000; above 8 KiB, 100)")
    add("-x", "--warmup", type=flags.count, metavar="N", help="untimed calls (default: 100; above 8 KiB, 10)")
    add("-f", "--full", action="store_true", help="add the fastest and slowest rank, and the iterations")
    add("-c", "--validation", action="store_true", help="check the results; exit with 1 if one is wrong")
    add("-z", "--tail-lat", action="store_true", help="add percentiles")
    add("-T", "--type", type=str.lower, choices=_TYPES, help="default: mpi_float for reductions, else mpi_char")
    add("-l", "--in-place", action="store_true", help="pass MPI.IN_PLACE")
    add = parser.add_argument
    add("--algorithm", action="append", metavar="NAME", help="force one, or `all`, or `auto`; may be repeated")
    add("--compare", action="store_true", help="time mpi4py's own method in turns with acoll, and add the speed-up")
    add("--shared", action="store_true", help="give acoll arrays from acoll.empty")
    add("--rewrite", action="store_true", help="write to the buffers between calls, as a real program does")
    flags.add_memory(parser)
    flags.add_thread_level(parser)
    flags.add_result_files(parser)


def run(options: argparse.Namespace) -> int:
    row = BY_NAME[options.collective]
    if options.in_place and row.in_place in (InPlace.NEVER, InPlace.ALWAYS):
        raise ValueError(f"{row.name} has no in-place form: leave out -l")
    if options.algorithm and row.flow is Flow.NEIGHBORS:
        raise ValueError(f"{row.name} has only one algorithm: leave out --algorithm")
    comm = job.world(options.thread_level)
    from acollpy.bench.benchmark import Benchmark

    paths = options.json, options.csv
    job.on_rank_0(comm, lambda: flags.require_writable(*paths))
    benchmark, machine, rows = Benchmark(comm, options), describe_job(comm), list[results.Measurement]()

    def keep(new: list[results.Measurement]) -> None:
        """A job that is stopped gets no chance to save. A pipe or a terminal can be written only once."""
        rows.extend(new)
        files = [path if path and (path.is_file() or not path.exists()) else None for path in paths]
        job.on_rank_0(comm, lambda: results.save(results.Results(machine | results.UNFINISHED, rows), *files))

    benchmark.run(keep)
    job.on_rank_0(comm, lambda: results.save(results.Results(machine, rows), *paths))
    wrong = sorted({each.algorithm or each.program for each in rows if each.valid is False})
    if wrong:
        job.say(comm, f"# Wrong results from: {', '.join(wrong)}")
    return job.status(comm, int(bool(wrong)))
