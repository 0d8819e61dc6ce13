"""Run `acoll bench --compare` over collectives and rank counts, and make a report of it.

    python benchmarks/sweep.py --ranks 2 4 8 --launcher "mpiexec --bind-to core" -- --algorithm all

What follows `--` goes to `acoll bench`. A run that has finished before is skipped, so a sweep can be resumed.
"""

import argparse
import itertools
import shlex
import subprocess
import sys
from pathlib import Path

from acollpy.bench import flags, results, suites
from acollpy.model.collectives import COLLECTIVES

ACOLL = [sys.executable, "-m", "acoll"]


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--ranks", type=flags.positive, nargs="+", default=[2], help="default: 2")
    add("--collectives", type=flags.any_collective, nargs="+", default=COLLECTIVES, help="default: all")
    add("--launcher", type=shlex.split, help='default: mpiexec; "srun" works too, since -n RANKS is appended')
    add("--timeout", type=flags.seconds, default=1800, help="seconds for each run (default: 1800)")
    add("--output", type=Path, default=Path("results"), help="folder for results and report (default: results)")
    split = arguments.index("--") if "--" in arguments else len(arguments)
    return parser.parse_args(arguments[:split], argparse.Namespace(bench=arguments[split + 1 :]))


def main() -> int:
    options = parse(sys.argv[1:])
    launcher = options.launcher or suites.default_launcher(Path(sys.executable))
    options.output.mkdir(parents=True, exist_ok=True)
    files, failures = [], []
    for ranks, collective in itertools.product(options.ranks, options.collectives):
        file = options.output / f"{collective}-{ranks}.json"
        if file.exists() and not results.UNFINISHED.items() <= results.load(file).machine.items():
            print(f"# {file} exists, and is kept", flush=True)
        else:
            bench = ["bench", collective, "--compare", "-c", "--json", str(file), *options.bench]
            if problem := suites.launch([*launcher, "-n", str(ranks), *ACOLL, *bench], options.timeout).problem:
                failures.append(f"{collective} on {ranks} ranks: {problem}")
        if file.exists():
            files.append(str(file))
    report = [*ACOLL, "report", *files, "-o", str(options.output / "report.html")]
    if files and subprocess.run(report, check=False).returncode:
        failures.append("the report")
    for failure in failures:
        print(f"failed: {failure}", file=sys.stderr)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
