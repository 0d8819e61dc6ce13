"""A rank that exits or dies is named within two seconds, the job ends, and nothing is left behind."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import pytest
from faults.scenes import LONG, PROMISED, Call, assert_broken, raises, waiting_calls
from launch import on_ranks, python
from mpi4py import MPI

import acoll

pytestmark = pytest.mark.portable
WAYS_OUT = {"raises": lambda: 1 / 0, "exits": sys.exit, "finalises": lambda: (MPI.Finalize(), sys.exit())}


def job(ranks, call, **options):
    return python(ranks, f"from faults.test_lost_peers import *\n{call}", check=False, **options)


def report(comm, folder):
    """A launcher may drop the output of a job that fails."""
    Path(folder, f"done-{comm.rank}").touch()


def reports(folder):
    return sorted(int(path.name[5:]) for path in folder.glob("done-*"))


def rank_1_goes_later(way, folder):
    world = MPI.COMM_WORLD
    calls = [*waiting_calls(world, 1), Call("reduce"), Call("bcast", LONG, "shm")]
    comms, unused = [world.Dup() for _ in calls], world.Dup()
    for comm in comms:
        acoll.barrier(comm)
    if world.rank == 1:
        time.sleep(0.1)
        WAYS_OUT[way]()
    for comm, call in zip(comms, calls, strict=True):
        with raises(acoll.PeerLostError, "rank 1 has exited", within=PROMISED):
            call(comm)
            acoll.barrier(comm)
        assert_broken(comm, acoll.PeerLostError)
    with raises(acoll.PeerLostError, "first call", "rank 1 has exited", within=PROMISED):
        acoll.barrier(unused)
    report(world, folder)


@pytest.mark.parametrize(("ranks", "way"), [(2, "raises"), (3, "finalises")])
def test_case_7_a_rank_that_goes_is_named_in_every_call(ranks, way, tmp_path):
    done = job(ranks, f"rank_1_goes_later({way!r}, {str(tmp_path)!r})")
    assert reports(tmp_path) == [0, 2][: ranks - 1], done.stdout


def rank_1_goes_first(way, folder):
    world = MPI.COMM_WORLD
    world.Barrier()
    if world.rank == 1:
        WAYS_OUT[way]()
    with raises(acoll.PeerLostError, "first call on COMM_WORLD", "rank 1 has exited", within=PROMISED):
        Call("allreduce")(world)
    assert_broken(world, acoll.PeerLostError)
    report(world, folder)


@pytest.mark.parametrize(("ranks", "way"), [(2, "exits"), (4, "raises"), (2, "finalises")])
def test_case_7_a_rank_that_goes_before_its_first_call_is_named(ranks, way, tmp_path):
    done = job(ranks, f"rank_1_goes_first({way!r}, {str(tmp_path)!r})")
    assert reports(tmp_path) == [0, 2, 3][: ranks - 1], done.stdout


@on_ranks(2, 3)
def test_a_rank_that_frees_the_communicator_is_named(comm):
    new = comm.Dup()
    acoll.barrier(new)
    if comm.rank:
        with raises(acoll.PeerLostError, "rank 0 has exited or freed", within=PROMISED):
            acoll.barrier(new)
    new.Free()


@on_ranks(2, 3)
def test_a_root_may_go_once_it_has_done_its_part(comm):
    for algorithm in ("shm", "node_aware"):
        new = comm.Dup()
        acoll.barrier(new)
        time.sleep(0.1 * comm.rank)
        values = bytearray(b"x" if comm.rank else b"y")
        acoll.bcast(new, values, algorithm=algorithm)
        new.Free()
        assert values == b"y"


def exit_in_mid_call(folder):
    """A daemon thread has begun the call when its process ends."""
    world = MPI.COMM_WORLD
    call = Call("allreduce", LONG, "direct").prepare(world)
    call()
    if world.rank == 1:
        threading.Thread(target=call, daemon=True).start()
        time.sleep(0.3)
        return
    time.sleep(1)
    with raises(acoll.PeerLostError, "rank 1", within=PROMISED):
        call()
        acoll.barrier(world)
    report(world, folder)


def test_a_rank_that_exits_in_mid_call_is_named(tmp_path):
    done = job(2, f"exit_in_mid_call({str(tmp_path)!r})")
    assert reports(tmp_path) == [0], done.stdout


def signal_in_mid_call(number, folder):
    world = MPI.COMM_WORLD
    signal.signal(signal.SIGINT, signal.default_int_handler)
    calls = [Call("alltoall", size).prepare(world, acoll.zeros) for size in (8, LONG)]
    calls[1]()
    shared = [
        line.split(maxsplit=5)[5] for line in Path("/proc/self/maps").read_text().splitlines() if " rw-s " in line
    ]
    Path(folder, f"maps-{os.getpid()}").write_text(
        "\n".join(name for name in shared if "acoll" in name or "SYSV" in name)
    )
    world.Barrier()
    if world.rank == 1:
        threading.Timer(0.1, os.kill, [os.getpid(), number]).start()
    while True:
        for call in calls:
            call()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["SIGKILL", "SIGINT"])
def test_case_15_a_signal_in_mid_collective_ends_the_job_and_leaves_no_file(number, tmp_path):
    done = job(3, f"signal_in_mid_call({int(number)}, {str(tmp_path)!r})")
    mapped = {int(path.name[5:]): path.read_text().splitlines() for path in tmp_path.glob("maps-*")}
    assert done.returncode != 0 and len(mapped) == 3, done.stdout
    assert all(names and all(name.endswith("(deleted)") for name in names) for names in mapped.values())
    deadline = time.monotonic() + 5 * PROMISED
    while any(map(is_running, mapped)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
