"""Open MPI loads an exported rules file and obeys it.

Each algorithm sends its own number of bytes to each peer, and Open MPI's monitoring component counts them.
"""

import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from acollpy.tuning import Rule, Table, openmpi_classic

RANKS = 4
LIMIT = 1024
PROGRAM = f"""
import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD
for size in ({LIMIT}, {LIMIT + 16}):
    block = np.zeros(size // 4, "i4")
    blocks = np.tile(block, comm.size)
    comm.Alltoall(blocks, blocks.copy())
    comm.Allgather(block, blocks)
    comm.Allreduce(block, block.copy())
"""
# What rank 0 of 4 sends to each peer, in units of acoll's size.
TRAFFIC = {
    ("alltoall", "bruck"): {1: 2, 2: 2},
    ("alltoall", "pairwise"): {1: 1, 2: 1, 3: 1},
    ("allgather", "ring"): {1: 3},
    ("allgather", "bruck"): {3: 1, 2: 2},
    ("allreduce", "recursive_doubling"): {1: 1, 2: 1},
    ("allreduce", "rabenseifner"): {1: 1, 2: 0.5},
}


@pytest.fixture(scope="module")
def mpiexec():
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    ask = "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; print(MPI.Get_library_version())"
    version = subprocess.run([sys.executable, "-c", ask], capture_output=True, text=True, timeout=60, check=True)
    if not launcher or "Open MPI" not in version.stdout:
        pytest.skip("needs Open MPI")
    return launcher


def traffic_of_rank_0(mpiexec, rules_file, folder):
    settings = {
        # Open MPI 5.0 crashes in MPI_Finalize if it monitors messages without its monitor of collectives.
        "coll": "tuned,basic,libnbc,self,monitoring",
        "coll_tuned_use_dynamic_rules": "1",
        "coll_tuned_dynamic_rules_filename": str(rules_file),
        "pml": "ob1,monitoring",
        "pml_monitoring_enable": "1",
        "pml_monitoring_enable_output": "3",
        "pml_monitoring_filename": str(folder / "traffic"),
    }
    env = os.environ | {f"OMPI_MCA_{name}": value for name, value in settings.items()}
    env |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    command = [mpiexec, "--oversubscribe", "--timeout", "60", "-n", str(RANKS), sys.executable, "-c", PROGRAM]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = [line.split() for line in (folder / "traffic.0.prof").read_text().splitlines()]
    return {int(row[2]): int(row[3]) for row in rows if row[:1] == ["E"]}


# The two tables are opposites, so Open MPI's own choices can't satisfy both.
@pytest.mark.parametrize("order", [1, -1], ids=["forward", "reversed"])
def test_open_mpi_switches_algorithm_at_the_size_in_the_table(mpiexec, tmp_path, order):
    rules, expected = [], Counter()
    for collective in ("alltoall", "allgather", "allreduce"):
        small, large = [algorithm for name, algorithm in TRAFFIC if name == collective][::order]
        rules += [
            Rule(collective, large, max_ranks=RANKS - 1),
            Rule(collective, large, min_ranks=RANKS + 1),
            Rule(collective, small, max_bytes=LIMIT),
            Rule(collective, large),
        ]
        for algorithm, size in ((small, LIMIT), (large, LIMIT + 16)):
            expected.update({peer: share * size for peer, share in TRAFFIC[collective, algorithm].items()})
    text, notes = openmpi_classic.write(Table(tuple(rules), "test"))
    (tmp_path / "rules").write_text(text)

    assert notes == []
    assert traffic_of_rank_0(mpiexec, tmp_path / "rules", tmp_path) == expected
