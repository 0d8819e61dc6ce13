"""What the operating system and the launcher say about this machine and this job."""

import contextlib
import math
import os
import re
import sys
from functools import cache, lru_cache
from typing import Any

_LOCAL_SIZE = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE", "LOCAL_WORLD_SIZE")


def read(path: str | os.PathLike[str]) -> str:
    """A small system file's text, or "" if it can't be read."""
    try:
        with open(path, errors="replace") as file:
            return file.read().strip()
    except OSError:
        return ""


def _uname() -> Any:
    import platform

    return platform.uname()


@cache
def cpu_name() -> str:
    # Reading all of /proc/cpuinfo takes milliseconds on a large machine, and the first lines suffice.
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as lines:
        for line in lines:
            key, _, value = map(str.strip, line.partition(":"))
            if key == "model name":
                return value
            if key == "CPU part":
                return f"{_uname().machine} part {value}"
    return str(_uname().machine)


@cache
def mpi_name() -> str:
    """The library that mpi4py uses, and its version. This imports mpi4py.MPI."""
    from mpi4py import MPI

    vendor, version = MPI.get_vendor()
    return f"{vendor} {'.'.join(map(str, version))}"


@cache
def host() -> str:
    """Equal for processes under one kernel, in whichever container."""
    return read("/proc/sys/kernel/random/boot_id") or _uname().node


@cache
def pid_namespace() -> int | None:
    """Equal for the processes of a host to which a pid means the same. None if /proc shows other pids than ours."""
    try:
        return os.stat("/proc/self/ns/pid").st_ino if os.readlink("/proc/self") == str(os.getpid()) else None
    except OSError:
        return None


def affinity(pid: int = 0) -> int:
    """A bit for each CPU that the process may use."""
    try:
        return sum(1 << cpu for cpu in os.sched_getaffinity(pid))
    except OSError:
        return 0


@cache
def cpu_quota() -> float:
    """How many CPUs' worth of time the control groups allow."""
    limits = [[read(f"/sys/fs/cgroup/cpu/cpu.cfs_{name}_us") for name in ("quota", "period")]]
    for line in read("/proc/self/cgroup").splitlines():
        if line.startswith("0::"):
            levels = line[3:].rstrip("/").split("/")
            groups = ("/".join(levels[: depth + 1]) for depth in range(len(levels)))
            limits += [read(f"/sys/fs/cgroup{group}/cpu.max").split() for group in groups]
    numeric = [limit for limit in limits if len(limit) == 2 and all(map(str.isdecimal, limit))]
    return min((int(quota) / int(period) for quota, period in numeric), default=math.inf)


def mappable_bytes() -> int:
    """The longest file that the process's limits let it make and map."""
    import resource

    space, length = (resource.getrlimit(which)[0] for which in (resource.RLIMIT_AS, resource.RLIMIT_FSIZE))
    if space != resource.RLIM_INFINITY:
        space = max(0, space - int((read("/proc/self/statm") or "0").split()[0]) * resource.getpagesize())
    return min(sys.maxsize if limit == resource.RLIM_INFINITY else limit for limit in (space, length))


def local_ranks() -> int:
    """How many of the job's ranks the launcher put on this host; 0 if it doesn't say."""
    counts = (os.environ.get(name, "") for name in _LOCAL_SIZE)
    return next((int(count) for count in counts if count.isdecimal()), 0)


def is_crowded(affinities: list[int]) -> bool:
    """Whether ranks outnumber cores, given the affinities of a communicator's ranks on this host."""
    usable = 0
    for mask in affinities:
        usable |= mask
    if len(affinities) > min(usable.bit_count(), cpu_quota()):
        return True
    # The job's other ranks compete too, for the cores that the launcher had to give out.
    others = local_ranks()
    return others > len(affinities) and others > min((usable | affinity(os.getppid())).bit_count(), cpu_quota())


def _mask(cpu_list: str) -> int:
    spans = ((int(first), int(last or first)) for first, last in re.findall(r"(\d+)(?:-(\d+))?", cpu_list))
    return sum((2 << last) - (1 << first) for first, last in spans)


@lru_cache(maxsize=4)
def cache_group(cpus: int) -> int | None:
    """Names the L3 cache, or else the NUMA node, that holds all these CPUs. None if there is none."""
    from glob import glob

    first = f"/sys/devices/system/cpu/cpu{(cpus & -cpus).bit_length() - 1}"
    for listing in (f"{first}/cache/index3/shared_cpu_list", *glob(f"{first}/node*/cpulist")):
        group = _mask(read(listing))
        if group and not cpus & ~group:
            return group
    return None
