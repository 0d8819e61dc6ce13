"""What passes of MPICH's own tests without acoll passes under `acoll run`. `make test-mpich-suite` builds them."""

import os
import re
from pathlib import Path

import pytest
from dropin.building import ACOLL, job

pytestmark = pytest.mark.slow
BUILD = os.environ.get("TEST_MPICH_SUITE")
# The lists ask for up to 20 ranks, and those of a library that spins each need a core.
MOST_RANKS = int(os.environ.get("TEST_MOST_RANKS", max(5, os.cpu_count())))
HOSTS = int(os.environ.get("TEST_HOSTS", "0"))
SHORTENED = {"ctxsplit": ("--loopcount", "500")}


def listed(folder):
    """The program, ranks and arguments of each entry that could be built, and doesn't need gigabytes."""
    for path in (Path(BUILD, "test/mpi", folder, name) for name in ("testlist", "testlist.dtp")):
        for line in path.read_text().splitlines() if path.exists() else ():
            name, ranks, *keys = line.split() or ["#", 0]
            if path.with_name(name).is_file() and " mem=" not in line:
                arguments = tuple(key.removeprefix("arg=") for key in keys if key.startswith("arg="))
                yield path.with_name(name), min(int(ranks), MOST_RANKS), SHORTENED.get(name, arguments)


def cases():
    entries = dict.fromkeys(entry for folder in ("coll", "comm", "topo") if BUILD for entry in listed(folder))
    for program, ranks, arguments in entries:
        # acoll serves nonblocking calls only with threads.
        for threads in ["multiple"] + ["single"] * bool(re.search("^nb|^ib|nonblocking|idup", program.name)):
            name = f"{program.parent.name}/{program.name}-{ranks}-{threads}"
            yield pytest.param(program, ranks, arguments, threads, id=name)


def failure(ranks, *words, **options):
    try:
        done = job(ranks, *words, check=False, hosts=min(HOSTS, ranks), **options)
    except AssertionError as error:
        return str(error)
    return None if done.returncode == 0 and "No Errors" in done.stdout else done.stdout or "no output"


@pytest.mark.parametrize(("program", "ranks", "arguments", "threads"), list(cases()))
def test_a_program_passes(program, ranks, arguments, threads):
    options = {"cwd": program.parent, "env": {"MPITEST_THREADLEVEL_DEFAULT": threads}}
    options["timeout"] = 15 if "idup" in program.name else 180  # Open MPI hangs in several of those.
    if ours := failure(ranks, *ACOLL, program, *arguments, **options):
        if failure(ranks, program, *arguments, **options):
            pytest.skip("it fails without acoll too")
        pytest.fail(ours, pytrace=False)
