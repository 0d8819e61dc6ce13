"""Find and launch the user's OSU micro-benchmarks or Intel's IMB-MPI1."""

import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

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


@dataclass(frozen=True)
class Program:
    suite: str
    path: Path


def find(collective: str, suites: tuple[str, ...], place: Path | None) -> Program:
    """Look only in `place` if it is given, and otherwise on PATH and in the usual prefixes."""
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
    sizes = None if collective == "barrier" else sizes
    if suite == "osu":
        flags = ["-f"]
        if sizes:
            flags += ["-m", f"{sizes[0]}:{sizes[1]}"]
        return flags + (["-i", str(iterations)] if iterations else [])
    # Without -npmin, IMB also runs on every smaller power of two.
    flags = [collective.capitalize(), "-npmin", str(ranks)]
    if sizes:
        share = ranks if collective == "reduce_scatter_block" else 1
        flags += ["-msglog", ":".join(str(max(1, size // share).bit_length() - 1) for size in sizes)]
    return flags + (["-iter", str(iterations)] if iterations else [])


def launch(command: list[str], seconds: float, variables: dict[str, str] | None = None) -> tuple[str, str | None]:
    """Show the output as it comes. Return it, and what went wrong if anything did."""
    lines: list[str] = []
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=variables, text=True, errors="replace"
    )

    def relay() -> None:
        for line in process.stdout or ():
            lines.append(line)
            print(line, end="", flush=True)

    reader = threading.Thread(target=relay, daemon=True)
    reader.start()
    try:
        status = process.wait(seconds)
        problem = f"{command[0]} ended with status {status}" if status else None
    except subprocess.TimeoutExpired:
        problem = f"{command[0]} was stopped after {seconds:g} s; --timeout sets that limit"
    finally:
        _stop(process)
    reader.join(_GRACE_SECONDS)
    return "".join(lines), problem


def _stop(launcher: "subprocess.Popen[str]") -> None:
    """A launcher ends its ranks on SIGTERM, but leaves them running on SIGKILL, so that comes last."""
    launcher.terminate()
    try:
        launcher.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        launcher.kill()
        launcher.wait()
