"""Jobs start where and how a test asks for them."""

import os
import socket
from pathlib import Path

import hosts
import pytest
from launch import on_ranks, python, run

pytestmark = pytest.mark.portable

UNEVEN = {"hosts": (2, 1), "env": {"GREETING": "two words"}}


def first_with_the_same(comm, value):
    values = comm.allgather(value)
    return [values.index(each) for each in values]


@on_ranks(3, **UNEVEN)
def test_ranks_are_on_different_hosts(comm):
    from mpi4py import MPI

    assert comm.allgather(socket.gethostname()) == ["host0", "host0", "host1"]
    for kind in ("net", "uts", "ipc", "mnt"):
        assert first_with_the_same(comm, os.readlink(f"/proc/self/ns/{kind}")) == [0, 0, 2]
    assert first_with_the_same(comm, os.stat("/dev/shm").st_dev) == [0, 0, 2]
    assert comm.allgather(comm.Split_type(MPI.COMM_TYPE_SHARED).size) == [2, 2, 1]


@on_ranks(3, **UNEVEN)
def test_messages_between_hosts_cross_the_network(comm):
    comm.Bcast(bytearray(2**22))
    assert comm.rank < 2 or int(Path("/sys/class/net/wire/statistics/rx_bytes").read_text()) > 2**22


@on_ranks(3, **UNEVEN)
def test_variables_reach_every_host(comm):
    assert (os.environ["GREETING"], os.environ["OMP_NUM_THREADS"]) == ("two words", "1")


@on_ranks(2, hosts=2, under_acoll=True)
def test_under_acoll_the_methods_are_acolls(comm):
    from mpi4py import MPI

    assert type(MPI.Comm.Bcast) is not type(MPI.Comm.Get_name)
    assert comm.allgather(socket.gethostname()) == ["host0", "host1"]


def test_no_process_outlives_a_job_that_runs_out_of_time(tmp_path):
    source = """
        import fcntl, os, signal, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        fcntl.flock(os.open("lock", os.O_CREAT), fcntl.LOCK_SH)
        if not os.fork():
            os.setsid()
        time.sleep(600)
    """
    with pytest.raises(AssertionError, match="no end after"):
        python(2, source, hosts=2, timeout=3, cwd=tmp_path)
    assert (tmp_path / "lock").exists()
    assert run(["flock", tmp_path / "lock", "true"], timeout=10).returncode == 0


def test_ranks_are_spread_evenly_or_as_given():
    assert [hosts.spread(5, each) for each in (1, 2, 3, (1, 4))] == [[5], [3, 2], [2, 2, 1], [1, 4]]
    for wrong in (6, (2, 2), (5, 0)):
        with pytest.raises(ValueError, match="can't put 5 ranks"):
            hosts.spread(5, wrong)
