"""mpi4py's own tests have the same outcomes under `acoll run`. They come from its source package."""

import importlib.metadata
import itertools
import re
import sys
import tarfile
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from launch import TESTS, mpiexec

from acollpy import catalog
from acollpy.model.collectives import COLLECTIVES

pytestmark = pytest.mark.slow

# Runs the tests whose names match argv[1], and says which algorithms served them.
DRIVER = """
import re, sys, unittest
import acoll
from mpi4py import MPI
def flatten(suite):
    return [test for part in suite for test in flatten(part)] if isinstance(suite, unittest.TestSuite) else [suite]
found = flatten(unittest.defaultTestLoader.discover(".", "test_cco_*.py"))
chosen = [test for test in found if re.search(sys.argv[1], test.id()) or "_FailedTest" in test.id()]
result = unittest.TextTestRunner(failfast=True).run(unittest.TestSuite(chosen))
if MPI.COMM_WORLD.rank == 0:
    print(*(f" {r.collective}={r.algorithm} " for r in acoll.stats() if r.transport != "local"), flush=True)
sys.exit(not result.wasSuccessful())
"""


def pattern_for(collectives):
    """A pattern for the tests of these blocking collectives on COMM_WORLD."""
    names = "|".join(collective.title().replace("_", "") for collective in collectives)
    return rf"test_cco_(buf|vec)\.\w+World\.test({names})(\d*|Bottom|TypeIndexed)$"


def forcings():
    """Sets of one algorithm for each collective, which between them have every built-in one that runs on a node."""
    names = [[f"{collective}={name}" for name in catalog.names(collective, "host")] for collective in COLLECTIVES]
    return [list(filter(None, row)) for row in itertools.zip_longest(*names)]


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    folder, version = tmp_path_factory.mktemp("mpi4py"), importlib.metadata.version("mpi4py")
    source = Path(sys.prefix, "src", f"mpi4py-{version}.tar.gz")
    assert source.exists(), f"run: pip download --no-deps --no-binary mpi4py -d {source.parent} mpi4py=={version}"
    with tarfile.open(source) as archive:
        archive.extractall(folder, [member for member in archive if "/test/" in member.name], filter="data")
    return next(folder.glob("*/test"))


def run_suite(suite, ranks, pattern, forced=()):
    env = {"ACOLL_ALGORITHM": ";".join(forced), "ACOLL_TIMEOUT": 60, "OMPI_MCA_mpi_yield_when_idle": 1}
    output = mpiexec(ranks, "-m", "acoll", "run", "-c", DRIVER, pattern, cwd=suite, env=env, timeout=400).stdout
    assert min(map(int, re.findall(r"Ran (\d+) tests", output))) >= 2, output
    for expected in forced or ["allreduce=", "alltoallw="]:
        assert f" {expected}" in output, output


def outcomes(suite, prefix, *how):
    script, env = TESTS / "dropin/mpi4py_outcomes.py", {"OMPI_MCA_mpi_yield_when_idle": 1}
    mpiexec(2, *how, script, prefix, cwd=suite, env=env, timeout=3000)
    files = [prefix.with_name(f"{prefix.name}-{rank}").read_text().splitlines() for rank in range(2)]
    return {(line.split()[0], rank): line.split()[-1] for rank, lines in enumerate(files) for line in lines}


def test_the_whole_suite_differs_only_where_the_manual_says(suite, tmp_path):
    theirs, ours = outcomes(suite, tmp_path / "python"), outcomes(suite, tmp_path / "acoll", "-m", "acoll", "run")
    assert theirs.keys() == ours.keys() and list(ours.values()).count("passed") > 2000
    explained = re.findall(r"`(test_\w+\.[\w.*]+)`", (TESTS.parent / "docs/dropin.md").read_text())
    different = {name for (name, rank), outcome in theirs.items() if ours[name, rank] != outcome}
    assert not [name for name in sorted(different) if not any(fnmatchcase(name, pattern) for pattern in explained)]


def test_the_collectives_on_three_ranks(suite):
    run_suite(suite, 3, "")


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("forced", forcings())
def test_every_forced_algorithm(suite, forced, ranks):
    run_suite(suite, ranks, pattern_for(entry.partition("=")[0] for entry in forced), forced)
