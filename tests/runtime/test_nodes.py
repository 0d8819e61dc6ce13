"""A node is set up once. Later communicators cost little, and fall back together when memory runs out."""

import random
import resource
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from faults.usage import segment_bytes
from launch import UNDER_ASAN, duplicate, on_ranks, python
from mpi4py import MPI
from oracle import check

import acoll

pytestmark = pytest.mark.portable


def python_calls(action):
    seen = []
    sys.setprofile(lambda frame, event, _: event == "call" and seen.append(frame.f_code.co_qualname))
    action()
    sys.setprofile(None)
    return seen[1:]


@on_ranks(2, 3)
def test_a_later_communicator_runs_no_python(comm):
    def use():
        new = comm.Split(0, -comm.rank)
        acoll.allreduce(new, MPI.IN_PLACE, total)
        new.Free()
        new = comm.Dup()
        acoll.iallreduce(new, MPI.IN_PLACE, total).wait()
        acoll.ibarrier(new).wait()
        acoll.barrier(new)
        new.Free()

    total = np.zeros(1)
    acoll.barrier(comm)
    use()
    assert python_calls(use) == []


def crossed(comm):
    """Two duplicates, each of which has on rank 1 the Fortran handle that the other has on rank 0."""
    spares = sorted((MPI.COMM_SELF.Dup() for _ in range(2)), key=MPI.Comm.py2f, reverse=comm.rank == 1)
    spares[0].Free()
    first = comm.Dup()
    spares[1].Free()
    second = comm.Dup()
    handles = comm.allgather((first.py2f(), second.py2f()))
    assert handles[0] == handles[1][::-1] or MPI.get_vendor()[0] != "Open MPI"  # The others use some for themselves.
    return first, second


def test_communicators_whose_handles_are_crossed_are_told_apart():
    python(2, "import runpy; runpy.run_path('runtime/test_nodes.py')['calls_on_crossed_communicators']()")


def calls_on_crossed_communicators():
    """The ranks come to the two at the same time, in opposite orders, so the handles that they bring are equal."""
    comm = MPI.COMM_WORLD
    acoll.barrier(comm)

    def add(k):
        acoll.allreduce(pair[k], None, totals[k])

    def in_one_order():
        for k in range(2):
            add(k)

    def in_threads():
        late = threading.Timer(0.05, add, [1 - comm.rank])
        late.start()
        add(comm.rank)
        late.join()

    for way in (in_one_order, in_threads):
        pair, totals = crossed(comm), np.array([[1.0], [10.0]])
        way()
        assert totals.tolist() == [[2], [20]], way
        for each in pair:
            each.Free()


@on_ranks(2, 4)
def test_first_calls_meet_however_late_or_busy_a_rank_is(comm):
    """A rank first looks for the others after 20 ms."""
    shared, own, spares = random.Random(0), random.Random(comm.rank), []
    acoll.barrier(MPI.COMM_WORLD)
    for turn in range(60):
        new = comm.Split(shared.randrange(2) * (comm.rank % 2), shared.choice([1, -1]) * comm.rank)
        beside = threading.Timer(9, print)
        if own.random() < 0.1:
            beside.start()
        if own.random() < 0.05:  # Its handles then differ from the others'.
            spares.pop().Free() if spares else spares.append(MPI.COMM_SELF.Dup())
        time.sleep(own.choice([0, 0, 0, own.uniform(0.019, 0.021)]))
        check(new, ("allreduce", "bcast", "gather")[turn % 3], 1 + turn)
        beside.cancel()
        new.Free()


@on_ranks(2, 3)
def test_two_thousand_idle_communicators_take_little_memory(comm):
    acoll.barrier(comm)
    before, live = segment_bytes(), []
    for count in range(2000 if comm.size == 2 else 100):
        live.append(comm.Dup())
        assert check(live[-1], "allreduce", 1 + count % 200) == ("shm", "segment")
    assert (segment_bytes() - before) / len(live) < 32 << 10
    for new in live[::25]:
        check(new, "alltoall", 30_000, algorithm="shm")
    for new in live:
        new.Free()
    comm.Barrier()
    with duplicate(comm) as new:
        acoll.barrier(new)
    assert segment_bytes() - before < 4 << 20


@on_ranks(2, 3)
def test_an_area_is_reused_only_when_no_peer_looks_at_it(comm):
    """The root has gone on to other communicators long before the others read its call."""
    acoll.barrier(comm)
    slow, values = comm.Dup(), np.full(4, comm.rank + 7)
    acoll.barrier(slow)
    if comm.rank == 0:
        acoll.bcast(slow, values)
        slow.Free()
    for _ in range(12):
        with duplicate(comm) as new:
            time.sleep(0.01 * comm.rank)
            check(new, "allreduce", 4)
    if comm.rank:
        acoll.bcast(slow, values)
        slow.Free()
    assert (values == 7).all()


@on_ranks(3)
def test_a_communicator_takes_the_settings_that_its_rank_0_has_now(comm):
    def algorithm(key, **variables):
        with duplicate(comm, **variables):
            new = comm.Split(0, key)
            used = check(new, "allreduce", 4)[0]
        new.Free()
        return used

    last_only = {"ACOLL_ALGORITHM": "allreduce=ring"} if comm.rank == 2 else {}
    assert [algorithm(comm.rank), algorithm(comm.rank, **last_only)] == ["shm", "shm"]
    assert [algorithm(-comm.rank, **last_only), algorithm(comm.rank, **last_only)] == ["ring", "shm"]
    assert algorithm(-comm.rank) == "shm"


@on_ranks(2)
def test_a_selector_stays_with_its_communicator(comm):
    with duplicate(comm) as first, duplicate(comm) as second:
        check(second, "allreduce", 4)
        acoll.set_selector(first, lambda call: "ring")
        assert [check(new, "allreduce", 4)[0] for new in (first, second, first)] == ["ring", "shm", "ring"]


def test_communicators_fall_back_together_when_the_address_space_runs_out():
    source = f"""
        import resource, acoll
        from mpi4py import MPI
        from oracle import check
        comm = MPI.COMM_WORLD
        live = [comm.Dup() for _ in range(300)]
        check(comm, "allreduce", 3)
        if comm.rank == 1:
            used = int(open("/proc/self/statm").read().split()[0]) * {resource.getpagesize()}
            resource.setrlimit(resource.RLIMIT_AS, (used + (8 << 20), resource.RLIM_INFINITY))
        used = [check(new, "allreduce", 3) for new in live]
        assert comm.allgather(used) == [used, used] and set(dict(used)) == set(["shm", "mpi"])
    """
    if UNDER_ASAN:
        pytest.skip("ASan needs its address space")
    python(2, source)


def mebibytes(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


@on_ranks(2)
def test_addresses_and_scratch_memory_stay_in_proportion(comm):
    live = [comm.Dup() for _ in range(200)]
    before = mebibytes("VmSize")
    for new in live:
        acoll.barrier(new)
    assert mebibytes("VmSize") - before < 40 or UNDER_ASAN
    values = np.ones(2 << 20)
    before = mebibytes("VmRSS")
    for new in live[:16]:
        acoll.reduce_scatter_block(new, MPI.IN_PLACE, values, MPI.MAX)
    assert mebibytes("VmRSS") - before < 64 or UNDER_ASAN
    for new in live:
        new.Free()


@on_ranks(2, env={"ACOLL_RANKS_PER_NODE": 1})
def test_across_nodes_a_communicator_takes_no_second_one_of_the_librarys(comm):
    """MPICH has about 2,040."""
    live = [comm.Dup() for _ in range(1800)]
    for new in live:
        acoll.barrier(new, algorithm="node_aware")
    assert check(live[-1], "allreduce", 3, algorithm="ring") == ("ring", "mpi")
    for new in live:
        new.Free()
