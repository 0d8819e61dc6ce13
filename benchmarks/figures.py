"""Measure the figures of the manual and the README, and write them there. Run it on an idle machine: make figures

docs/performance.md is written whole: each section's docstring, and then its figures. A section that isn't run keeps
those that it has. The README gets docs/libraries.svg, and what lies between <!-- gains --> and <!-- end -->.
"""

import argparse
import importlib
import inspect
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from acollpy.base import machine
from acollpy.base.text import format_size
from acollpy.bench import comparison, results
from acollpy.model.collectives import NAMES

ROOT = Path(__file__).resolve().parents[1]
PAGE, PLOT, README = ROOT / "docs/performance.md", ROOT / "docs/libraries.svg", ROOT / "README.md"
OPEN_MPI, INTEL = "Open MPI", "Intel MPI"
BOUND = {OPEN_MPI: "--bind-to core", "MPICH": "-bind-to core", INTEL: "-genv I_MPI_PIN_DOMAIN core"}
CROWDED = "mpiexec --oversubscribe --bind-to none"
MAIN = ("alltoall", "allreduce")
# By size: each candidate's speed-up under its name, and its time under "NAME us".
Race = dict[int, dict[str, float]]

# By library, the folder with its python and mpiexec.
folders = dict(zip(BOUND, (ROOT / f".venv{name}/bin" for name in ("", "-mpich", "-impi-rt")), strict=True))
sections: dict[str, Callable[[], str]] = {}


def section(function: Callable[[], str]) -> Callable[[], str]:
    sections[function.__name__] = function
    return function


def shell(command: str, library: str = OPEN_MPI) -> str:
    if not (folders[library] / "mpiexec").exists():
        sys.exit(f"{folders[library]} has no mpiexec of {library}: see --folders")
    path = os.pathsep.join([str(folders[library]), os.environ["PATH"]])
    options: dict[str, Any] = {"cwd": ROOT, "env": os.environ | {"PATH": path}, "text": True, "timeout": 900}
    return str(subprocess.check_output(shlex.split(command), stdin=subprocess.DEVNULL, **options)).rstrip()


def launch(program: str, library: str = OPEN_MPI, ranks: int = 2, launcher: str = "") -> str:
    return shell(f"{launcher or f'mpiexec {BOUND[library]}'} -n {ranks} python {program}", library)


def race(names: Iterable[str], flags: str = "", jobs: int = 1, **where: Any) -> dict[str, Race]:
    """back_to_back.py, by collective. Each job's arrays lie differently, so several give the median."""
    found: dict[tuple[str, int, str], list[list[float]]] = defaultdict(list)
    for _ in range(jobs):
        output = launch(f"benchmarks/back_to_back.py {' '.join(names)} --json --turns 5 {flags}", **where)
        for row in map(json.loads, output.splitlines()):
            for who, pair in row["results"].items():
                found[row["collective"], row["bytes"], who].append(pair)
    races: dict[str, Race] = defaultdict(lambda: defaultdict(dict))
    for (name, size, who), pairs in found.items():
        races[name][size][f"{who} us"], races[name][size][who] = map(statistics.median, zip(*pairs, strict=True))
    return races


def whole(arguments: str) -> str:
    launcher = f"mpiexec {BOUND[OPEN_MPI]} -n 2"
    return shell(f"python benchmarks/whole_programs.py {arguments} --turns 12 --launcher '{launcher}'")


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def ratios(races: dict[str, Race]) -> str:
    """A line of speed-ups for each race, and below them a barrier's, which has no size."""
    lines = {name: [row["acoll"] for row in rows.values()] for name, rows in races.items() if name != "barrier"}
    body = (
        [name, *map(number, line), f"**{number(statistics.geometric_mean(line))}**"] for name, line in lines.items()
    )
    barrier = f"\n\nbarrier: {number(races['barrier'][0]['acoll'])}." if "barrier" in races else ""
    return table(["speed-up", *map(format_size, races[next(iter(lines))]), "mean"], body) + barrier


def verbatim(text: str) -> str:
    return f"```\n{text}\n```"


def marked(name: str, text: str) -> str:
    return f"<!-- {name} -->\n{text}\n<!-- end -->"


@section
def hardware() -> str:
    """# Performance

    A speed-up is the time without acoll over the time with it. The two take turns, each turn is timed on the slowest
    rank, and the results are checked. Means are geometric. Unless a section says otherwise, there are 2 ranks bound to
    cores on Open MPI, with the built-in table.

    `make figures` writes this page, and `SECTIONS=` picks parts of it. The scripts are in `benchmarks/`. All figures
    come from one virtual machine on a shared host, where single ratios move by a quarter from run to run:
    """
    ask = "python -c 'from acollpy.base import machine; print(machine.mpi_name())'"
    libraries = ", ".join(shell(ask, library) for library in folders)
    model = re.findall(r"^(?:cpu )?(family|model)\s*: (\d+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[:2]
    return f"{machine.cpu_name()} ({', '.join(map(' '.join, model))}), {os.cpu_count()} cores; {libraries}."


@section
def programs() -> str:
    """## Whole programs

    `whole_programs.py programs` runs unchanged programs under `python` and under `acoll run`. Three jobs stay alive and
    take turns of 30 ms; the control is a second plain job, and shows the noise. The largest gains come from the
    lower-case methods, where acoll replaces pickle.
    """
    text = whole("programs")
    *each, (_, mean) = re.findall(r"^\| (.+?) \|.* \*\*([\d.]+)\*\* ", text, re.MULTILINE)
    *others, least = sorted(each, key=lambda row: -float(row[1]))
    rows = [*others[:3], (f"**mean of all {len(each)}**", f"**{mean}**"), (f"least: {least[0]}", least[1])]
    rows[0] = (f"best: {rows[0][0]}", rows[0][1])
    summary = table(["unchanged programs, 2 ranks on Open MPI", "speed-up"], rows)
    before, start, rest = README.read_text().partition("<!-- gains -->")
    if start:
        README.write_text(before + marked("gains", summary) + rest.partition("<!-- end -->")[2])
    else:
        print(f"{README} has no <!-- gains --> for this:\n{summary}", file=sys.stderr)
    return text


@section
def calls() -> str:
    """## Python objects, requests and communicators

    `whole_programs.py calls --start-up`.
    """
    return whole("calls --start-up")


@section
def messages() -> str:
    """## Messages

    `whole_programs.py messages`. The MPI library carries them on both sides.
    """
    return whole("messages")


@section
def compiled() -> str:
    """## Compiled callers

    `whole_programs.py compiled`: loops in C, in a library that the program loads.
    """
    return whole("compiled")


@section
def imb() -> str:
    """## Intel's benchmark

    `acoll osu COLLECTIVE --compare -m 8:2M`: the unchanged `IMB-MPI1` on Intel MPI, the median of three runs each.
    """
    races: dict[str, Race] = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in MAIN:
            flags = f"-m 8:2M --suite imb --path {folders[INTEL]} --launcher 'mpiexec {BOUND[INTEL]}'"
            shell(f"python -m acoll osu {name} --compare {flags} --json {folder}/rows.json", INTEL)
            pairs = comparison.pairs(results.load(Path(folder, "rows.json")).measurements)
            races[name] = {ours.bytes: {"acoll": theirs.avg_us / ours.avg_us} for theirs, ours in pairs[::3]}
    return ratios(races)


@section
def libraries() -> str:
    """## Single calls beside the three libraries

    `back_to_back.py alltoall allreduce`, the median of three jobs. acoll and mpi4py run in one job, on the same float32
    arrays. For alltoall the size is the block per peer. In a long alltoall the copies are almost all of the time, and
    the libraries also make just one.
    """
    found = {library: race(MAIN, jobs=3, library=library) for library in folders}
    plot(found)
    picture = f"![Time per call of acoll and of the three libraries]({PLOT.name})"
    return f"{picture}\n\n" + ratios({f"{name}, {library}": found[library][name] for name in MAIN for library in found})


def plot(found: dict[str, dict[str, Race]]) -> None:
    """acoll's line is the median of its times beside the three libraries, and its band their range."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "acoll", "axes.spines.top": False, "axes.spines.right": False}
    with rc_context(style):
        figure = Figure(figsize=(9, 3.4), layout="constrained")
        for name, axes in zip(MAIN, figure.subplots(1, len(MAIN), sharey=True), strict=True):
            sizes = list(found[OPEN_MPI][name])
            for library, colour, marker in zip(found, ("#d55e00", "#009e73", "#777777"), "s^D", strict=True):
                theirs = [row["mpi4py us"] for row in found[library][name].values()]
                axes.loglog(sizes, theirs, color=colour, marker=marker, markersize=4, linewidth=1.2, label=library)
            low, middle, high = zip(
                *(sorted(r[name][n]["acoll us"] for r in found.values()) for n in sizes), strict=True
            )
            axes.fill_between(sizes, low, high, color="#0050c8", alpha=0.2, linewidth=0)
            axes.loglog(sizes, middle, color="#0050c8", marker="o", markersize=4, linewidth=2.4, label="acoll")
            axes.set_xticks(sizes[::2], map(format_size, sizes[::2]))
            axes.minorticks_off()
            axes.yaxis.set_major_formatter("{x:g}")
            axes.grid(color="#e6e6e6")
            axes.set_title(f"{name.capitalize()} from Python, 2 ranks", loc="left")
        figure.axes[0].set_ylabel("µs per call")
        figure.axes[0].legend(frameon=False)
        figure.savefig(PLOT, metadata={"Date": None})


@section
def collectives() -> str:
    """## The other collectives

    The same script, in one job. The v and w forms have equal contiguous blocks, and the neighbours are those on a ring.
    """
    return ratios(race([name for name in NAMES if name not in MAIN], "--sizes 8 4K 32K 256K 2M"))


@section
def shared() -> str:
    """## Shared arrays

    `back_to_back.py --shared --copy`: acoll has arrays from `acoll.empty`, and mpi4py ordinary ones. The local copy is
    `numpy.copyto` from the input to the output, on both ranks at once.
    """
    races = race(MAIN, "--shared --copy")
    sizes = list(races[MAIN[0]])[-3:]
    beside = (
        [name, *(number(rows[n]["acoll us"] / rows[n]["copy us"]) for n in sizes)] for name, rows in races.items()
    )
    return f"{ratios(races)}\n\n{table(['time over that of one local copy', *map(format_size, sizes)], beside)}"


@section
def crowded() -> str:
    """## More ranks than cores

    `back_to_back.py` under `mpiexec --oversubscribe --bind-to none`, so that Open MPI yields when idle.
    """
    found = {ranks: race(MAIN, "--sizes 8 512 4K 32K 256K", ranks=ranks, launcher=CROWDED) for ranks in (4, 16)}
    return ratios({f"{name}, {ranks} ranks": found[ranks][name] for name in MAIN for ranks in found})


@section
def hosts() -> str:
    """## Several hosts

    `back_to_back.py` on 2 hosts of 4 ranks. The hosts are namespaces of one machine, with shared memory within each and
    TCP between them. The ranks share its cores, so this measures the work of all ranks, and not a network's latency.
    """
    sys.path.append(str(ROOT / "tests/support"))
    several = importlib.import_module("hosts")
    if reason := several.obstacle():
        sys.exit(reason)
    names = (*MAIN, "allgather", "bcast", "reduce", "gather", "scatter", "reduce_scatter_block", "barrier")
    launcher = shlex.join(several.launcher(str(folders[OPEN_MPI] / "mpiexec"), OPEN_MPI, [4, 4]))
    return ratios(race(names, "--sizes 32 4K 32K 256K --turns 9", ranks=8, launcher=launcher))


@section
def growth() -> str:
    """## Set-up

    `growth.py` times a communicator's first call. The ranks share the cores, so the times add up all ranks' work.
    """
    rows = [json.loads(launch("benchmarks/growth.py", ranks=ranks, launcher=CROWDED)) for ranks in (2, 8, 32)]
    columns = {
        "first_ms": "first communicator, ms",
        "later_ms": "later ones, ms",
        "segment_kib": "shared memory of each per rank, KiB",
        "private_kib": "private memory, KiB",
    }
    return table(["ranks", *columns.values()], ([row["ranks"], *(number(row[key]) for key in columns)] for row in rows))


@section
def torch() -> str:
    """## Training

    `torch_allreduce.py`: `torch.distributed` on CPU tensors, with acoll and with gloo in one job.
    """
    launcher = f"mpiexec {BOUND[OPEN_MPI]} -x GLOO_SOCKET_IFNAME=lo"
    return verbatim(launch("benchmarks/torch_allreduce.py", launcher=launcher))


@section
def overlap() -> str:
    """`overlap.py`: the time spent posting and waiting for a nonblocking allreduce, with 30 ms of work between."""
    return verbatim(launch("benchmarks/overlap.py"))


@section
def halo() -> str:
    """## Halo exchange

    `halo.py`: the speed-up of `acoll.Halo` over NumPy indexing with `Neighbor_alltoallv`, for 100 to 100,000 rows of 1
    to 64 float32.
    """
    return launch("benchmarks/halo.py").rpartition("\n\n")[2].replace("\n", "; ") + "."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="SECTION", help=f"default: all of {', '.join(sections)}")
    parser.add_argument("--folders", nargs=3, type=Path, help=f"the bin folders for {', '.join(BOUND)}")
    options = parser.parse_args()
    if unknown := set(options.names) - set(sections):
        parser.error(f"there is no section {', '.join(unknown)}; they are {', '.join(sections)}")
    os.environ["OMP_NUM_THREADS"] = "1"
    folders.update(zip(BOUND, (folder.absolute() for folder in options.folders or []), strict=False))
    for name in options.names or sections:
        started = time.monotonic()
        # An empty folder, so that no saved table counts.
        with tempfile.TemporaryDirectory() as os.environ["XDG_CONFIG_HOME"]:
            text = sections[name]()
        print(f"\n{name}, in {time.monotonic() - started:.0f} s\n{text}", flush=True)
        figures = dict(re.findall(r"<!-- (\w+) -->\n(.*?)\n<!-- end -->", PAGE.read_text(), re.DOTALL)) | {name: text}
        parts = (
            f"{inspect.getdoc(how)}\n\n{marked(key, figures[key])}\n" for key, how in sections.items() if key in figures
        )
        PAGE.write_text("\n".join(parts))


if __name__ == "__main__":
    main()
