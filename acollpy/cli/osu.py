"""Run the OSU micro-benchmarks or Intel's IMB-MPI1, with and without acoll, or read their saved output."""

import argparse
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from acollpy import dropin
from acollpy.base.text import read_text
from acollpy.bench import comparison, flags, results, saved_output, suites
from acollpy.bench.description import describe_host, describe_settings

_TURNS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("collective", nargs="?", type=flags.collective, help="what to run; with --parse, the only one to keep")
    add("-n", "--ranks", type=flags.positive, help="ranks to start (default: 2); with --parse, those of OSU's run")
    add("-m", "--message-size", type=flags.size_range, metavar="[MIN:]MAX", help="sizes in bytes")
    add("-i", "--iterations", type=flags.positive, help="timed calls per size")
    add("--compare", action="store_true", help="run it with and without `acoll run` in turns, and print the speed-up")
    add("--turns", type=flags.positive, metavar="N", help=f"with --compare, the runs of each (default: {_TURNS})")
    add("--suite", choices=suites.SUITES, help="default: OSU if it is found, else IMB")
    add("--path", type=Path, metavar="DIR", help="where the suite is installed or built")
    add("--launcher", type=shlex.split, metavar="COMMAND", help='such as "srun --mpi=pmix"; -n RANKS is appended')
    add("--flags", type=shlex.split, default=[], help='more flags, as in --flags="-c -z"; with --parse, the run\'s')
    add("--timeout", type=flags.seconds, default=3600, metavar="SECONDS", help="stop a run then (default: 3600)")
    add("--parse", type=Path, metavar="OUTPUT", help="read this saved output and run nothing")
    flags.add_result_files(parser)


def run(options: argparse.Namespace) -> int:
    if options.turns and not options.compare:
        raise ValueError("--turns is for --compare")
    if options.compare and options.parse:
        raise ValueError("--compare runs the benchmark, and --parse runs nothing: leave out one")
    if options.compare and dropin.is_disabled():
        raise ValueError("with ACOLL_DISABLE set, --compare would time the MPI library twice")
    flags.require_writable(options.json, options.csv)
    if options.parse:
        found = _save(_read(options), options)
        if not (options.json or options.csv):
            print(results.dumps(found), end="")
    else:
        _measure(options)
    return 0


def _save(found: results.Results, options: argparse.Namespace) -> results.Results:
    """With what OSU's flags say and its output doesn't."""
    conditions: dict[str, Any] = suites.conditions(options.flags)
    rows = [row if row.program.startswith("imb") else replace(row, **conditions) for row in found.measurements]
    results.save(found := results.Results(found.machine, rows), options.json, options.csv)
    return found


def _parse(text: str, collective: str | None, ranks: int | None) -> results.Results:
    parsed = saved_output.parse(text, collective, ranks)
    for warning in parsed.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    return parsed.results


def _read(options: argparse.Namespace) -> results.Results:
    text = read_text(options.parse, results.FILE_LIMIT, holes=True)
    try:
        return _parse(text, options.collective, options.ranks)
    except ValueError as error:
        raise ValueError(f"{options.parse}: {error}") from None


def _measure(options: argparse.Namespace) -> None:
    if options.collective is None:
        raise ValueError("name a collective to run, as in `acoll osu alltoall -n 4`, or saved output with --parse")
    ranks = options.ranks or 2
    program = suites.find(options.collective, (options.suite,) if options.suite else suites.SUITES, options.path)
    launcher = [*(options.launcher or suites.default_launcher(program.path)), "-n", str(ranks)]
    arguments = suites.arguments(program.suite, options.collective, ranks, options.message_size, options.iterations)
    words = [str(program.path), *arguments, *options.flags]
    machine = describe_host() | describe_settings() | {"command": shlex.join(launcher + words)}
    rows: list[results.Measurement] = []
    finished = False
    try:
        for under_acoll in comparison.turns(options.turns or _TURNS) if options.compare else [False]:
            heading = f"# {comparison.HEADINGS[under_acoll]}\n"
            command = [*launcher, *[sys.executable, "-m", "acoll", "run"] * under_acoll, *words]
            found, problem = _run_once(command, heading, program, ranks, options)
            machine = found.machine | machine
            rows += found.measurements
            if problem:
                raise OSError(f"{problem}. The results hold only the sizes that it finished.")
        finished = True
    finally:
        if rows := comparison.typical(rows) if options.compare else rows:
            _save(results.Results(machine if finished else machine | results.UNFINISHED, rows), options)
    if options.compare:
        print(f"\n{comparison.table(rows)}")


def _run_once(
    command: list[str], heading: str, program: suites.Program, ranks: int, options: argparse.Namespace
) -> tuple[results.Results, str | None]:
    print(f"{heading}# {shlex.join(command)}", flush=True)
    done = suites.launch(command, options.timeout, suites.environment(program))
    try:
        found = _parse(heading + done.output, options.collective, ranks)
    except ValueError as error:
        message = ": ".join(filter(None, [done.problem or str(error), done.cause()]))
        if ranks > 1 and done.suggests_another_mpi():
            message = f"{message.rstrip('.')}. Does the launcher belong to the MPI of {program.path}?"
        raise ValueError(message) from None
    if any(row.ranks != ranks for row in found.measurements):
        raise ValueError(f"{program.path} didn't run on {ranks} ranks. Name the launcher of its MPI with --launcher.")
    return found, done.problem
