"""Run the OSU micro-benchmarks or Intel's IMB-MPI1, or read their saved output, into acoll's results format."""

import argparse
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from acollpy.base.text import read_text
from acollpy.bench import flags, results, saved_output, suites
from acollpy.bench.description import describe_host


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("collective", nargs="?", type=flags.collective, help="what to run; with --parse, the only one to keep")
    add("-n", "--ranks", type=flags.positive, help="ranks to start (default: 2); with --parse, those of OSU's run")
    add("-m", "--message-size", type=flags.size_range, metavar="[MIN:]MAX", help="sizes in bytes")
    add("-i", "--iterations", type=flags.positive, help="timed calls per size")
    add("--suite", choices=suites.SUITES, help="default: OSU if it is found, else IMB")
    add("--path", type=Path, metavar="DIR", help="where the suite is installed or built")
    add("--launcher", type=shlex.split, metavar="COMMAND", help='such as "srun --mpi=pmix"; -n RANKS is appended')
    add("--flags", type=shlex.split, default=[], help='more flags, as in --flags="-c -z"; with --parse, the run\'s')
    add("--timeout", type=flags.seconds, default=3600, metavar="SECONDS", help="stop it then (default: 3600)")
    add("--parse", type=Path, metavar="OUTPUT", help="read this saved output and run nothing")
    flags.add_result_files(parser)


def run(options: argparse.Namespace) -> int:
    flags.require_writable(options.json, options.csv)
    parsed, problem = (_read(options), None) if options.parse else _measure(options)
    for warning in parsed.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    found = _with_flags(parsed.results, options.flags)
    results.save(found, options.json, options.csv)
    if options.parse and not (options.json or options.csv):
        print(results.dumps(found), end="")
    if problem:
        raise OSError(f"{problem}. The results hold only the sizes that it finished.")
    return 0


def _with_flags(found: results.Results, given: list[str]) -> results.Results:
    conditions: dict[str, Any] = suites.conditions(given)
    rows = [row if row.program == "imb" else replace(row, **conditions) for row in found.measurements]
    return results.Results(found.machine, rows)


def _read(options: argparse.Namespace) -> saved_output.Parsed:
    text = read_text(options.parse, results.FILE_LIMIT, holes=True)
    try:
        return saved_output.parse(text, options.collective, options.ranks)
    except ValueError as error:
        raise ValueError(f"{options.parse}: {error}") from None


def _measure(options: argparse.Namespace) -> tuple[saved_output.Parsed, str | None]:
    if options.collective is None:
        raise ValueError("name a collective to run, as in `acoll osu alltoall -n 4`, or saved output with --parse")
    ranks = options.ranks or 2
    program = suites.find(options.collective, (options.suite,) if options.suite else suites.SUITES, options.path)
    command = [
        *(options.launcher or suites.default_launcher(program.path)),
        *("-n", str(ranks), str(program.path)),
        *suites.arguments(program.suite, options.collective, ranks, options.message_size, options.iterations),
        *options.flags,
    ]
    print(f"# {shlex.join(command)}", flush=True)
    done = suites.launch(command, options.timeout, suites.environment(program))
    try:
        parsed = saved_output.parse(done.output, options.collective, ranks)
    except ValueError as error:
        message = ": ".join(filter(None, [done.problem or str(error), done.cause()]))
        if ranks > 1 and done.suggests_another_mpi():
            message = f"{message.rstrip('.')}. Does the launcher belong to the MPI of {program.path}?"
        raise ValueError(message) from None
    if any(row.ranks != ranks for row in parsed.results.measurements):
        raise ValueError(f"{program.path} didn't run on {ranks} ranks. Name the launcher of its MPI with --launcher.")
    parsed.results.machine.update(describe_host(), command=shlex.join(command))
    return parsed, done.problem
