"""Find and launch the user's OSU micro-benchmarks or Intel's IMB-MPI1."""

import os
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TextIO

from acollpy.bench.results import printable
from acollpy.model.collectives import BY_NAME, Shape

SUITES = ("osu", "imb")

_HOW_TO_GET = {
    "osu": "The OSU micro-benchmarks are at https://mvapich.cse.ohio-state.edu/benchmarks/ and build with "
    "`./configure CC=mpicc CXX=mpicxx --prefix=DIR && make install`.",
    "imb": "IMB-MPI1 comes with Intel MPI: `python -m venv DIR && DIR/bin/pip install impi-rt`.",
}
# Where an installation, a build tree or a virtual environment keeps the programs.
_FOLDERS = (
    ".",
    "bin",
    "libexec/osu-micro-benchmarks/mpi/collective",
    "mpi/collective",
    "collective",
    "c/mpi/collective/blocking",
)
_GRACE_SECONDS = 10
# A line with a letter, and no comment of a benchmark.
_PROSE = re.compile(r"\s*+(?!#).*?[^\W\d]")
_COMPLAINT = re.compile(r"error|invalid|unrecogni|unknown|not enough|requires|unable|cannot|fail|usage", re.IGNORECASE)
# What ranks say that a launcher of another MPI has started: each is alone, or can't reach the launcher.
_STRANGERS = re.compile(r"at least two processes|\bP?MPI_Init|\bPMI", re.IGNORECASE)


@dataclass(frozen=True)
class Program:
    suite: str
    path: Path


@dataclass(frozen=True)
class Run:
    """What a launcher printed, and what went wrong with it if anything did."""

    output: str
    errors: str
    problem: str | None

    def cause(self) -> str:
        """The paragraph of its messages that most likely says why it failed."""
        lines = f"{self.errors}\n\n{self.output}".splitlines()
        text = "\n".join(line if _PROSE.match(line) else "" for line in lines)
        # Every rank may have printed the same lines.
        paragraphs = [
            printable(" ".join(dict.fromkeys(part.split("\n")))) for part in text.split("\n\n") if part.strip()
        ]
        return next(filter(_COMPLAINT.search, paragraphs), paragraphs[0] if paragraphs else "")[:300]

    def suggests_another_mpi(self) -> bool:
        return bool(_STRANGERS.search(self.errors + self.output))


def _times(suite: str, collective: str) -> bool:
    """Whether a suite has this collective. Given a name that it lacks, IMB would run all its benchmarks."""
    row = BY_NAME[collective]
    return not row.prefix and (suite == "osu" or row.input is not Shape.TYPES)


def find(collective: str, suites: tuple[str, ...], place: Path | None) -> Program:
    """Look only in `place` if it is given, and otherwise on PATH and in the usual prefixes."""
    if not any(_times(suite, collective) for suite in suites):
        raise ValueError(
            f"there is no benchmark of {collective} in {' or '.join(suites).upper()}. "
            f"`acoll bench {collective} --compare` times the MPI library through mpi4py."
        )
    suites = tuple(suite for suite in suites if _times(suite, collective))
    names = {suite: f"osu_{collective}" if suite == "osu" else "IMB-MPI1" for suite in suites}
    if place is not None and place.is_file():
        place = place.parent
    search = os.pathsep.join(str(root / folder) for root in ([place] if place else _roots()) for folder in _FOLDERS)
    for suite, name in names.items():
        if found := shutil.which(name, path=search):
            return Program(suite, Path(found).absolute())
    where = f"in {place}" if place else "on PATH or in the usual places"
    advice = " ".join(_HOW_TO_GET[suite] for suite in suites)
    raise FileNotFoundError(f"found no {' or '.join(names.values())} {where}. {advice} Then pass --path DIR.")


def _roots() -> Iterator[Path]:
    on_path = [Path(folder) for folder in os.get_exec_path() if folder]
    yield from on_path
    yield from (folder.parent for folder in on_path if folder.name == "bin")
    yield Path(sys.prefix)


def default_launcher(program: Path) -> list[str]:
    """A launcher of another MPI would start unconnected ranks, so prefer the one installed with the program."""
    prefixes = [folder.parent for folder in program.parents if folder.name == "libexec"]
    folders = [program.parent, *(prefix / "bin" for prefix in prefixes), *os.get_exec_path(), Path(sys.prefix, "bin")]
    if found := shutil.which("mpiexec", path=os.pathsep.join(map(str, folders))):
        return [found]
    raise FileNotFoundError("found no mpiexec. Name the launcher of the benchmark's MPI with --launcher.")


def environment(program: Program) -> dict[str, str]:
    """The IMB-MPI1 in Intel's wheel has no run path, so it needs to be told of the library that came with it."""
    variables = dict(os.environ)
    libraries = program.path.resolve().parents[1] / "lib"
    if program.suite == "imb" and (libraries / "libmpi.so.12").exists():
        variables["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [str(libraries), os.getenv("LD_LIBRARY_PATH")]))
    return variables


def arguments(
    suite: str, collective: str, ranks: int, sizes: tuple[int, int] | None, iterations: int | None
) -> list[str]:
    """The same request in the suite's own flags."""
    row = BY_NAME[collective]
    sizes = sizes if row.moves_data else None
    if suite == "osu":
        flags = ["-f"]
        if sizes:
            flags += ["-m", f"{sizes[0]}:{sizes[1]}"]
        return flags + (["-i", str(iterations)] if iterations else [])
    # Without -npmin, IMB also runs on every smaller power of two.
    flags = [row.method, "-npmin", str(ranks)]
    if sizes:
        share = row.blocks_in_size(ranks)
        flags += ["-msglog", ":".join(str(max(1, size // share).bit_length() - 1) for size in sizes)]
    return flags + (["-iter", str(iterations)] if iterations else [])


def conditions(flags: list[str]) -> dict[str, bool]:
    """The fields of a measurement that OSU's flags set and that its output doesn't show."""
    line = " ".join(["", *flags])
    # Flags without a value may share a dash with the next one, and a long name may be cut short.
    patterns = {"in_place": r" -[fI]*l| --in", "cuda": r"(?: -[fIl]*d ?+| --ac[a-z]*[= ])(?!host)"}
    return {field: True for field, pattern in patterns.items() if re.search(pattern, line)}


def launch(command: list[str], seconds: float, variables: dict[str, str] | None = None) -> Run:
    """Show what the command prints as it comes, and keep it."""
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=variables, text=True, errors="replace"
    )
    output: list[str] = []
    errors: list[str] = []
    relays = [
        threading.Thread(target=_relay, args=ends, daemon=True)
        for ends in ((process.stdout, sys.stdout, output), (process.stderr, sys.stderr, errors))
    ]
    for relay in relays:
        relay.start()
    try:
        status = process.wait(seconds)
        problem = f"{command[0]} ended with status {status}" if status else None
    except subprocess.TimeoutExpired:
        problem = f"{command[0]} was stopped after {seconds:g} s; --timeout sets that limit"
    finally:
        _stop(process)
    for relay in relays:
        relay.join(_GRACE_SECONDS)
    return Run("".join(output), "".join(errors), problem)


def _relay(source: IO[str], shown: TextIO, kept: list[str]) -> None:
    for line in source:
        kept.append(line)
        print(line, end="", file=shown, flush=True)


def _stop(launcher: "subprocess.Popen[str]") -> None:
    """A launcher ends its ranks on SIGTERM, but leaves them running on SIGKILL, so that comes last."""
    launcher.terminate()
    try:
        launcher.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        launcher.kill()
        launcher.wait()
