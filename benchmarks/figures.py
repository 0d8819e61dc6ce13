"""Measure every figure of docs/performance.md, and write it there. Run it on an idle machine: make figures"""

import argparse
import json
import os
import re
import shlex
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from acollpy.base import machine
from acollpy.base.text import format_size
from acollpy.bench import results
from acollpy.model.collectives import TABLE

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/performance.md"
OPEN_MPI = "Open MPI"
BOUND = {OPEN_MPI: "--bind-to core", "MPICH": "-bind-to core", "Intel MPI": "-genv I_MPI_PIN_DOMAIN core"}
CROWDED = "--oversubscribe --bind-to none"
TCP = f"{CROWDED} --mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include lo -x ACOLL_RANKS_PER_NODE=1"
MAIN = ("alltoall", "allreduce")

# By library, the folder with its python and mpiexec.
folders: dict[str, Path] = {}
sections: dict[str, Callable[[], str]] = {}


def section(function: Callable[[], str]) -> Callable[[], str]:
    sections[function.__name__] = function
    return function


def shell(command: str, library: str = OPEN_MPI) -> str:
    path = os.pathsep.join([str(folders[library]), os.environ["PATH"]])
    options: dict[str, Any] = {"cwd": ROOT, "env": os.environ | {"PATH": path}, "text": True, "timeout": 900}
    return str(subprocess.check_output(shlex.split(command), **options))


def launch(program: str, library: str = OPEN_MPI, ranks: int = 2, flags: str | None = None) -> str:
    return shell(f"mpiexec {BOUND[library] if flags is None else flags} -n {ranks} python {program}", library)


def race(arguments: str, jobs: int = 3, **where: Any) -> list[dict[str, Any]]:
    """The rows of back_to_back.py, with the median over several jobs, since each job's arrays lie differently."""
    outputs = [launch(f"benchmarks/back_to_back.py --json {arguments}", **where) for _ in range(jobs)]
    rows = []
    for same in zip(*([json.loads(line) for line in output.splitlines()] for output in outputs), strict=True):
        row = dict(same[0])
        for name in row.pop("results"):
            row[f"{name} us"], row[name] = (statistics.median(r["results"][name][k] for r in same) for k in (0, 1))
        rows.append(row)
    return rows


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def ratios(named: dict[str, list[dict[str, Any]]], title: str = "") -> str:
    """A line of speed-ups for each race."""
    sizes = [format_size(row["bytes"]) for row in next(iter(named.values()))]
    lines = ([row["acoll"] for row in rows] for rows in named.values())
    cells = ([*map(number, line), f"**{number(statistics.geometric_mean(line))}**"] for line in lines)
    return table([title, *sizes, "mean"], ([name, *line] for name, line in zip(named, cells, strict=True)))


def verbatim(text: str) -> str:
    return f"```\n{text.rstrip()}\n```"


@section
def hardware() -> str:
    ask = "python -c 'from acollpy.base import machine; print(machine.mpi_name())'"
    libraries = ", ".join(shell(ask, library).strip() for library in folders)
    model = re.findall(r"^(?:cpu )?(family|model)\s*: (\d+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[:2]
    return f"{machine.cpu_name()} ({', '.join(map(' '.join, model))}), {os.cpu_count()} cores; {libraries}."


def whole(arguments: str) -> str:
    return shell(f"python benchmarks/whole_programs.py {arguments} --launcher 'mpiexec {BOUND[OPEN_MPI]} -n 2'").strip()


@section
def programs() -> str:
    return whole("programs --start-up")


@section
def calls() -> str:
    return whole("calls").replace("one step of", "call")


@section
def libraries() -> str:
    named = {f"{name}, {library}": race(name, library=library) for name in MAIN for library in folders}
    times = [
        [f"{name}, {who}", *(number(row[f"{who} us"]) for row in named[f"{name}, {OPEN_MPI}"])]
        for name in MAIN
        for who in ("mpi4py", "acoll")
    ]
    sizes = [format_size(row["bytes"]) for row in next(iter(named.values()))]
    return f"{ratios(named, 'speed-up')}\n\n{table(['µs on Open MPI', *sizes], times)}"


@section
def collectives() -> str:
    names = [row.name for row in TABLE if row.moves_data and row.name not in MAIN]
    (barrier,) = race("barrier", 1)
    return f"{ratios({name: race(name, 1) for name in names})}\n\nbarrier: {number(barrier['acoll'])}."


@section
def shared() -> str:
    named = {name: race(f"{name} --shared --copy", 1) for name in MAIN}
    beside = [[name, *(number(row["acoll us"] / row["copy us"]) for row in rows[-3:])] for name, rows in named.items()]
    sizes = [format_size(row["bytes"]) for row in named[MAIN[0]][-3:]]
    return f"{ratios(named, 'speed-up')}\n\n{table(['time over that of one local copy', *sizes], beside)}"


@section
def habits() -> str:
    lines = {}
    for name in MAIN:
        for flags in ("--rewrite", "-T mpi_double --rewrite -l"):
            with tempfile.TemporaryDirectory() as folder:
                launch(f"-m acoll bench {name} --compare -m 24:6M {flags} --json {folder}/rows.json")
                rows = results.load(Path(folder, "rows.json")).measurements
            pairs = zip(rows[::2], rows[1::2], strict=True)
            every = [(ours.bytes, (theirs.p50_us or 0) / (ours.p50_us or 1)) for ours, theirs in pairs]
            lines[f"{name} `{flags}`" if flags else name] = every
    sizes = [format_size(size) for size, _ in next(iter(lines.values()))[::3]]
    body = (
        [name, *(number(ratio) for _, ratio in every[::3]), number(min(ratio for _, ratio in every))]
        for name, every in lines.items()
    )
    return table(["speed-up", *sizes, "least of all 19 sizes"], body)


@section
def crowded() -> str:
    arguments = "--sizes 8 512 4K 32K 256K --turns 5"
    return ratios(
        {
            f"{name}, {n} ranks": race(f"{name} {arguments}", 1, ranks=n, flags=CROWDED)
            for name in MAIN
            for n in (4, 8, 32)
        }
    )


@section
def network() -> str:
    arguments = "--sizes 8 128 1K 4K 32K --turns 21"
    named = {f"{name}, 32 ranks": race(f"{name} {arguments}", 1, ranks=32, flags=TCP) for name in MAIN}
    chosen = ", ".join(f"`{row['algorithm']}` at {format_size(row['bytes'])}" for row in named["alltoall, 32 ranks"])
    return f"{ratios(named)}\n\nFor alltoall on 32 ranks the table chose {chosen}."


@section
def growth() -> str:
    rows = [json.loads(launch("benchmarks/growth.py", ranks=n, flags=CROWDED)) for n in (8, 24, 96)]
    columns = {
        "first_ms": "first communicator, ms",
        "later_ms": "later ones, ms",
        "segment_kib": "shared memory of each per rank, KiB",
        "private_kib": "private memory, KiB",
    }
    body = ([row["ranks"], *(number(row[key]) for key in columns)] for row in rows)
    large = {name: race(f"{name} --sizes 16M 160M --turns 3", 1) for name in MAIN}
    times = (
        [name, *(f"{number(r['acoll us'] / 1e3)} ({number(r['acoll'])})" for r in rows)] for name, rows in large.items()
    )
    return f"{table(['ranks', *columns.values()], body)}\n\n{table(['ms (speed-up)', '16 MiB', '160 MiB'], times)}"


@section
def counted() -> str:
    splits = [f"parallel_split:factor={factor}" for factor in ("2", "4", "8", "8,base=bruck")]
    rows = []
    for name in ("linear", "pairwise", "bruck", *splits, "node_aware"):
        outputs = (shell(f"python -m acoll verify alltoall {name} --ranks {n} --ranks-per-node 48") for n in (96, 192))
        rows.append([f"`{name}`", *(cell for text in outputs for cell in text.splitlines()[-1].split()[1:4])])
    return table(["algorithm", *(f"{what}, {n}" for n in (96, 192) for what in ("rounds", "messages", "bytes"))], rows)


@section
def tuner() -> str:
    started = time.monotonic()
    launch("-m acoll tune")
    seconds = time.monotonic() - started
    try:
        checked = launch("benchmarks/check_table.py")
    except subprocess.CalledProcessError as beyond:  # A miss is a figure too.
        checked = beyond.output
    return f"Tuning took {seconds:.0f} s. " + checked.split("\n\n")[-1].strip()


@section
def torch() -> str:
    return verbatim(launch("benchmarks/torch_allreduce.py", flags=f"{BOUND[OPEN_MPI]} -x GLOO_SOCKET_IFNAME=lo"))


@section
def overlap() -> str:
    return verbatim(launch("benchmarks/overlap.py"))


@section
def halo() -> str:
    return launch("benchmarks/halo.py").strip().rpartition("\n\n")[2].replace("\n", "; ") + "."


@section
def allocator() -> str:
    return verbatim(shell("python benchmarks/allocator.py"))


@section
def maxcut() -> str:
    return launch("benchmarks/maxcut.py", ranks=4, flags=CROWDED).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SECTION", help=f"default: all of {', '.join(sections)}")
    parser.add_argument("--folders", nargs=3, type=Path, required=True, help=f"the bin folders for {', '.join(BOUND)}")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    folders.update(zip(BOUND, (folder.absolute() for folder in options.folders), strict=True))
    for name in options.names or sections:
        # An empty folder, so that no saved table counts and none is left.
        with tempfile.TemporaryDirectory() as os.environ["XDG_CONFIG_HOME"]:
            text = sections[name]()
        print(f"\n{name}\n{text}", flush=True)
        start = f"<!-- {name} -->\n"
        before, rest = PAGE.read_text().split(start)
        PAGE.write_text(f"{before}{start}{text}\n{rest[rest.index('<!-- end -->') :]}")


if __name__ == "__main__":
    main()
