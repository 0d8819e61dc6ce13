"""A job on two hosts: network namespaces with their own names, joined by a virtual cable."""

import os
import shutil
import subprocess
import sys

import pytest
from launch import MPIEXEC, run, vendor

ADDRESSES = ("192.0.2.1", "192.0.2.2")
PROGRAM = """
from mpi4py import MPI
import acoll
from acollpy.runtime.context import context_of
from oracle import check

comm = MPI.COMM_WORLD
assert context_of(comm).topology.node_of == (0, 0, 1, 1, 1), context_of(comm).topology
for collective in ("alltoall", "allgather", "allreduce", "reduce_scatter_block", "reduce", "bcast"):
    for algorithm in [None, *acoll.algorithms(collective, comm)]:
        for count in (3, 40_001):
            assert check(comm, collective, count, algorithm=algorithm, root=3)[0] not in ("shm", "direct")
"""


def ip(*arguments):
    return subprocess.run(["ip", *arguments], capture_output=True, timeout=30).returncode == 0


@pytest.fixture
def hosts():
    names = [f"acoll{os.getpid()}{letter}" for letter in "ab"]
    if vendor() != "Open MPI" or not shutil.which("ip") or not ip("netns", "add", names[0]):
        pytest.skip("needs Open MPI, iproute2 and the right to make network namespaces")
    try:
        ends = [("name", "cable", "netns", name) for name in names]
        if not (ip("netns", "add", names[1]) and ip("link", "add", *ends[0], "type", "veth", "peer", *ends[1])):
            pytest.skip("can't join network namespaces by veth")
        for name, address in zip(names, ADDRESSES, strict=True):
            assert ip("-n", name, "address", "add", f"{address}/24", "dev", "cable")
            assert ip("-n", name, "link", "set", "cable", "up") and ip("-n", name, "link", "set", "lo", "up")
        yield names
    finally:
        for name in names:
            ip("netns", "delete", name)


def test_every_algorithm_across_two_hosts(hosts, tmp_path):
    # Takes the place of ssh: `enter HOST COMMAND...`
    enter = tmp_path / "enter"
    enter.write_text(
        f"#!/bin/sh\ncase $1 in {ADDRESSES[0]}) host={hosts[0]};; *) host={hosts[1]};; esac\nshift\n"
        'exec ip netns exec $host unshare --uts sh -c "hostname $host; $*"\n'
    )
    enter.chmod(0o755)
    (tmp_path / "program.py").write_text(PROGRAM)
    options = f"--prtemca plm_ssh_agent {enter} --bind-to none --mca mpi_yield_when_idle 1"
    options += " --mca pml ob1 --mca btl self,sm,tcp"
    placement = f"--host {ADDRESSES[0]}:2,{ADDRESSES[1]}:3 -n 5"
    done = run([enter, ADDRESSES[0], MPIEXEC, options, placement, sys.executable, tmp_path / "program.py"], timeout=120)
    assert done.returncode == 0, done.stdout
