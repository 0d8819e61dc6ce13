"""The neighbourhood collectives, on Cartesian, graph and distributed graph communicators."""

import itertools

import numpy as np
import pytest
from launch import duplicate, on_ranks
from mpi4py import MPI
from oracle import ran

import acoll

pytestmark = pytest.mark.portable
KINDS = ("allgather", "allgatherv", "alltoall", "alltoallv", "alltoallw")
UNTOUCHED = -1.0


def topologies(comm):
    n, me = comm.size, comm.rank
    yield comm.Create_cart([n], [False])
    yield comm.Create_cart([n, 1], [True, True])
    edges = [[(rank + 1) % n, (rank - 1) % n, rank] for rank in range(n)]
    yield comm.Create_graph(np.cumsum([3] * n).tolist(), list(itertools.chain(*edges)))
    # Rank 0 sends to the last rank twice, and the others have no neighbours.
    yield comm.Create_dist_graph_adjacent([0, 0] * (me == n - 1), [n - 1, n - 1] * (me == 0))


def origins(topology):
    """For each block that this rank receives: its sender and the number of the block there, or None."""
    sources, targets = topology.inedges, topology.allgather(topology.outedges)
    for k, source in enumerate(sources):
        if source == MPI.PROC_NULL:
            yield None
        elif isinstance(topology, MPI.Cartcomm):
            yield source, k ^ 1
        else:
            mine = [block for block, target in enumerate(targets[source]) if target == topology.rank]
            yield source, mine[sources[:k].count(source)]


def exchange(topology, kind, count, make_call, spare=0):
    """Each receive has room for `spare` more items than are sent. The w form receives into every other item."""
    gathers, uneven, stride = "gather" in kind, kind[-1] in "vw", 1 + (kind[-1] == "w")

    def block(rank, number):
        number = 0 if gathers else number
        return np.arange(count * ((rank + number) % 3) if uneven else count) + 1e6 * rank + 1e7 * number

    out = [block(topology.rank, k) for k in range(1 if gathers else topology.outdegree)]
    wanted = [block(*origin) if origin else np.full(count, UNTOUCHED) for origin in origins(topology)]
    wanted = [np.append(each, [UNTOUCHED] * spare) for each in wanted]
    sbuf, whole = np.concatenate([[], *out]), np.concatenate([[], *wanted])
    rbuf = received = np.full(stride * len(whole), UNTOUCHED)
    sends, rooms = [len(each) for each in out], [len(each) for each in wanted]
    wide = MPI.DOUBLE.Create_resized(0, 16).Commit()
    if kind == "alltoallw":
        sbuf = [sbuf, sends, [8 * sum(sends[:k]) for k in range(len(sends))], [MPI.DOUBLE] * len(sends)]
        rbuf = [rbuf, rooms, [16 * sum(rooms[:k]) for k in range(len(rooms))], [wide] * len(rooms)]
    elif uneven:
        sbuf, rbuf = sbuf if gathers else [sbuf, sends], [rbuf, rooms]
    used = ran(lambda: make_call(topology, f"neighbor_{kind}", sbuf, rbuf))
    wide.Free()
    assert used[:2] == (f"neighbor_{kind}", "neighbors"), used
    assert np.array_equal(received[::stride], whole), (type(topology), kind, count, make_call)
    assert stride == 1 or (received[1::2] == UNTOUCHED).all()


def function(comm, name, *buffers):
    getattr(acoll, name)(comm, *buffers)


def request(comm, name, *buffers):
    getattr(acoll, f"i{name}")(comm, *buffers).wait()


def method(comm, name, *buffers):
    getattr(comm, name.capitalize())(*buffers)


def by_mpis_names(comm, name, *buffers):
    """mpi4py itself makes the call for a memoryview."""
    views = [[memoryview(b[0]), *b[1:]] if isinstance(b, list) else memoryview(b) for b in buffers]
    getattr(comm, f"I{name}")(*views).Wait()


def persistent(comm, name, *buffers):
    made = getattr(comm, f"{name.capitalize()}_init")(*buffers)
    made.Start()
    made.Wait()
    made.Free()


def sweep(comm):
    comm.Barrier()
    ways = itertools.cycle((function, request, method, by_mpis_names, persistent, method, by_mpis_names))
    for topology in topologies(comm):
        for kind, count in itertools.product(KINDS, (0, 3, 3000, 50_000)):
            exchange(topology, kind, count, next(ways))
        for count in (3, 50_000, 1 << 18):  # The last fills its messages between nodes.
            exchange(topology, "alltoallv", count, method, spare=2)
        topology.Free()


@on_ranks(2, 3, under_acoll=True)
def test_every_kind_on_every_topology(comm):
    sweep(comm)


@on_ranks(3, hosts=(2, 1), under_acoll=True)
def test_the_same_across_hosts(comm):
    sweep(comm)


@on_ranks(2, under_acoll=True)
def test_a_rank_alone_is_its_own_neighbour(_comm):
    ring = MPI.COMM_SELF.Create_cart([1], [True])
    for kind in KINDS:
        exchange(ring, kind, 5, function)


@on_ranks(3, under_acoll=True)
def test_a_rank_waits_for_its_neighbours_alone(comm):
    """Rank 2 makes its calls only when the others have made all of theirs."""
    other = [1 - comm.rank] * (comm.rank < 2)
    comm.Barrier()
    pair = comm.Create_dist_graph_adjacent(other, other)
    if comm.rank == 2:
        comm.recv(source=0)
    for turn in range(40):
        pair.Neighbor_alltoall(np.full(len(other), turn), got := np.zeros(len(other), int))
        assert (got == turn).all()
    if comm.rank == 0:
        comm.send(None, 2)
    assert pair.allreduce(1) == 3
    pair.Free()


@on_ranks(2, under_acoll=True)
def test_the_block_of_a_missing_neighbour_needs_no_address(comm):
    line = comm.Create_cart([2], [False])
    sent, got = np.full(1, comm.rank + 1.0), np.zeros(1)

    def side(array):
        """Only rank 0 gives a count for the missing one."""
        places = [0 if rank == MPI.PROC_NULL else MPI.Get_address(array) for rank in line.outedges]
        return [MPI.BOTTOM, [1, 1 - comm.rank], places, [MPI.DOUBLE] * 2]

    line.Neighbor_alltoallw(side(sent), side(got))
    assert got == 2 - comm.rank
    line.Free()


@on_ranks(2, under_acoll=True)
def test_wrong_calls_are_named(comm):
    with pytest.raises(ValueError, match="no topology"):
        acoll.neighbor_allgather(comm, np.zeros(1), np.zeros(1))
    ring = comm.Create_cart([2], [True])
    with pytest.raises(ValueError, match="rbuf must be contiguous"):
        acoll.neighbor_alltoall(ring, np.zeros(4), np.zeros(8)[::2])
    with pytest.raises(acoll.MismatchError, match=r"(8|16) bytes.*(8|16)"):
        acoll.neighbor_allgather(ring, np.zeros(1 + comm.rank), np.zeros(2 + 2 * comm.rank))
    comm.Barrier()
    ring.Free()


@on_ranks(2, under_acoll=True)
def test_a_neighbour_that_has_gone_is_named(comm):
    with duplicate(comm) as new:
        new.Barrier()
        ring = new.Create_cart([2], [True])
        if comm.rank:
            with pytest.raises(acoll.PeerLostError, match="rank 0"):
                acoll.neighbor_allgather(ring, np.zeros(1), np.zeros(2))
        ring.Free()
