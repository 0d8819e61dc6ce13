"""Which ranks of a job of several programs (MPMD) are known to run alike.

Ranks without acoll answer no question, so this rests on what the launcher shows, and every rank must see the same.
"""

from __future__ import annotations

import itertools
import os

_LAUNCHERS = ("mpiexec", "mpirun", "prterun", "orterun")
_COUNTS = ("-n", "-np", "--n", "--np", "-c")


def labels() -> list[int] | None:
    """A number for each rank of COMM_WORLD, equal for those that run alike. None for a job of one program."""
    variable = os.environ.get
    if counts := variable("OMPI_APP_CTX_NUM_PROCS", "").split():
        if len(counts) == 1:
            return None
        size, local = variable("OMPI_COMM_WORLD_SIZE"), variable("OMPI_COMM_WORLD_LOCAL_SIZE")
        parts = _launcher_parts() if size == local else []
        return _label(parts if [*map(_count, parts)] == [*map(int, counts)] else [["-n", count] for count in counts])
    # Hydra, the launcher of MPICH and Intel MPI, tells a rank nothing. Only its own host can read its command line.
    size = variable("PMI_SIZE")
    if not size or size != variable("MPI_LOCALNRANKS") or variable("PMI_SPAWNED", "0") != "0":
        return None
    if len(parts := _launcher_parts()) < 2:
        return None
    found = _label(parts)
    return found if len(found) == int(size) else list(range(int(size)))


def as_runs(found: list[int]) -> str:
    """The form that the engine reads."""
    return " ".join(f"{len(list(run))}:{label}" for label, run in itertools.groupby(found))


def _label(parts: list[list[str]]) -> list[int]:
    return [_kind(part) or number for number, part in enumerate(parts) for _ in range(_count(part))]


def _kind(part: list[str]) -> int:
    """Programs under `acoll run` run alike, if all or none has a profile. Any other may or may not call `install`."""
    pairs = zip(map(os.path.basename, part), part[1:], strict=False)
    if ("acoll", "run") not in pairs or any("ACOLL_DISABLE" in word for word in part):
        return 0
    return -2 if any(word.startswith("--prof") for word in part) else -1


def _count(part: list[str]) -> int:
    pairs = zip(part, part[1:], strict=False)  # noqa: RUF007
    return next((int(value) for flag, value in pairs if flag in _COUNTS and value.isdecimal()), 1)


def _launcher_parts() -> list[list[str]]:
    """The words of each program on the command line of the nearest launcher among this process's ancestors."""
    pid = os.getppid()
    try:
        while not os.path.basename(_words_of(pid)[0]).startswith(_LAUNCHERS):
            pid = int(_read(f"/proc/{pid}/stat").rpartition(")")[2].split()[1])
        words = _words_of(pid)
        if "-configfile" in words[:-1]:
            lines = _read(os.path.join(f"/proc/{pid}/cwd", words[words.index("-configfile") + 1])).splitlines()
            words = " : ".join(line.partition("#")[0] for line in lines).split()
    except OSError:
        return []
    parts: list[list[str]] = [[]]
    for word in words:
        if word == ":":
            parts.append([])
        else:
            parts[-1].append(word)
    return list(filter(None, parts))


def _words_of(pid: int) -> list[str]:
    return _read(f"/proc/{pid}/cmdline").removesuffix("\0").split("\0")


def _read(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())
