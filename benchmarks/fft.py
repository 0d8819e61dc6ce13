"""Time fft_program.py under python and under `acoll run`, and check that its result keeps every bit."""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

WAYS = {
    "python": [],
    "acoll run": ["-m", "acoll", "run"],
    "acoll run --shared-arrays": ["-m", "acoll", "run", "--shared-arrays"],
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--launcher", default="mpiexec -n 2")
    parser.add_argument("--edge", type=int, default=128, help="points along each axis")
    parser.add_argument("--jobs", type=int, default=3, help="jobs of each kind, run in turns")
    options = parser.parse_args()
    program = [str(Path(__file__).with_name("fft_program.py")), str(options.edge)]
    runs: dict[str, list[Any]] = {way: [] for way in WAYS}
    for _ in range(options.jobs):
        for way, flags in WAYS.items():
            command = [*shlex.split(options.launcher), sys.executable, *flags, *program]
            output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=300).stdout
            runs[way].append(json.loads(output.splitlines()[-1]))

    def median(way: str, part: str) -> float:
        return float(statistics.median(run["times"][part] for run in runs[way]))

    parts = ("transposes", "round trip")
    print(f"{f'{options.edge}^3':26}" + "".join(f"{part + ' ms':>15}{'speed-up':>10}" for part in parts))
    for way in WAYS:
        cells = (f"{median(way, part):15.2f}{median('python', part) / median(way, part):10.2f}" for part in parts)
        print(f"{way:26}" + "".join(cells))
    same = len({tuple(run["digests"]) for way in WAYS for run in runs[way]}) == 1
    print("The results are the same, bit for bit." if same else "THE RESULTS DIFFER.")
    return int(not same)


if __name__ == "__main__":
    sys.exit(main())
