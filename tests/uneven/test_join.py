"""acoll.join lets ranks make different numbers of allreduces."""

import ml_dtypes
import numpy as np
import pytest
from launch import on_ranks

import acoll
from acollpy.model.reference import UFUNCS


def gradient(weights, rank, epoch, step):
    rng = np.random.default_rng([rank, epoch, step])
    x, y = rng.normal(size=(4, 3)), rng.normal(size=4)
    return x.T @ (x @ weights - y) / 4


def still_works(comm):
    total = np.ones(1)
    acoll.allreduce(comm, total, total)
    assert total[0] == comm.size


@pytest.mark.portable
@on_ranks(1, 3)
def test_uneven_training_equals_one_process(comm):
    for divide_by in ("active", "world"):
        weights, expected = np.zeros(3), np.zeros(3)
        for epoch in range(5):
            with acoll.join(comm, sync=[weights], divide_by=divide_by) as joined:
                for step in range(10 + comm.rank):
                    grad = gradient(weights, comm.rank, epoch, step)
                    acoll.allreduce(comm, None, grad, op=acoll.AVG)
                    weights -= 0.1 * grad
            assert joined.last_rank == comm.size - 1
            for step in range(9 + comm.size):
                grads = [gradient(expected, rank, epoch, step) for rank in range(comm.size) if step < 10 + rank]
                expected -= 0.1 * sum(grads) / (len(grads) if divide_by == "active" else comm.size)
        np.testing.assert_allclose(weights, expected, rtol=1e-12)
        assert len(set(comm.allgather(weights.tobytes()))) == 1


@on_ranks(3)
def test_shadows_bring_each_ops_identity(comm):
    from mpi4py import MPI

    cases = [(dtype, op) for dtype in ("i1", "u2", "i8", "u8") for op in UFUNCS if op != "AVG"]
    cases += [("?", op) for op in list(UFUNCS)[4:-1]] + [("D", "SUM"), ("F", "PROD")]
    cases += [(dtype, op) for dtype in ("f2", ml_dtypes.bfloat16, "f4", "g") for op in list(UFUNCS)[:4]]
    with acoll.join(comm):
        for dtype, op in cases if comm.rank != 1 else ():
            inputs = [np.array([-3, 0, 5, rank, 1 - rank]).astype(dtype) for rank in (0, 2)]
            result = np.empty(5, dtype)
            acoll.allreduce(comm, inputs[comm.rank // 2], result, getattr(MPI, op))
            assert (result == UFUNCS[op](*inputs)).all(), (dtype, op, result)
        if comm.rank == 0:
            edges = np.array([-0.0, np.inf, -np.inf, np.nan])
            for op in (MPI.SUM, MPI.MIN, MPI.MAX, acoll.AVG):
                result = np.ones(4)
                acoll.allreduce(comm, edges, result, op)
                assert result[:3].tobytes() == edges[:3].tobytes() and np.isnan(result[3])


@on_ranks(3)
def test_averages_in_every_form_of_buffer(comm):
    from mpi4py import MPI

    every_other = MPI.DOUBLE.Create_vector(2, 1, 2).Commit()
    with acoll.join(comm):
        for form in (lambda a: a[::2], lambda a: [a, 1, every_other]) if comm.rank else ():
            data = np.arange(4.0) + comm.rank
            acoll.allreduce(comm, MPI.IN_PLACE, form(data), acoll.AVG, algorithm="ring")
            assert data.tolist() == [1.5, 1 + comm.rank, 3.5, 3 + comm.rank]
        for dtype, size in [("f2", 3), (ml_dtypes.bfloat16, 3), ("f4", 300_000), ("f4", 0)] if comm.rank else ():
            large = np.full(size, 40000 + 1000 * comm.rank, dtype)  # The sum is too large for float16.
            expected = (sum(np.full(size, n, dtype).astype("f4") for n in (41000, 42000)) / 2).astype(dtype)
            acoll.allreduce(comm, large, large, acoll.AVG)
            assert (large == expected).all()
    every_other.Free()


@on_ranks(3)
def test_sync_comes_from_the_highest_of_the_last(comm):
    for counts, last in [((2, 2, 1), 1), ((3, 0, 1), 0), ((0, 0, 0), 2), ((1, 1, 1), 2)]:
        arrays = [np.full(3, comm.rank), np.full((4, 4), comm.rank, "f4")[:, ::2]]
        with acoll.join(comm, sync=iter(arrays)) as joined:
            for step in range(counts[comm.rank]):
                active = np.ones(1, int)
                acoll.allreduce(comm, active, active)
                assert active[0] == sum(step < count for count in counts)
        assert joined.last_rank == last and all((array == last).all() for array in arrays)


@on_ranks(3)
def test_stop_early_takes_everybody_out(comm):
    steps, mark = 0, np.array([comm.rank])
    with acoll.join(comm, sync=[mark], stop_early=True) as joined:
        for _ in range((5, 4, 2)[comm.rank]):
            try:
                acoll.barrier(comm)
            except Exception:
                pytest.fail("the stop is no ordinary exception")
            steps += 1
    assert (steps, joined.last_rank, mark[0]) == (2, 1, 1)
    still_works(comm)


@on_ranks(3)
def test_what_cannot_be_shadowed_raises_everywhere(comm):
    from mpi4py import MPI

    pairs = [np.zeros(2, "i4"), MPI.TWOINT]
    for name, call in [
        ("bcast", lambda: acoll.bcast(comm, np.zeros(1))),
        ("only MPI knows", lambda: acoll.allreduce(comm, MPI.IN_PLACE, pairs, MPI.MAXLOC)),
    ]:
        with pytest.raises(acoll.MismatchError, match=f"rank 1 is in .*{name}.* rank 0 can't"), acoll.join(comm):
            for _ in range(1 + comm.rank):
                call()
        still_works(comm)


@on_ranks(3)
def test_an_exception_in_the_block_ends_it_everywhere(comm):
    read_only = np.broadcast_to(0.0, 1)
    expected = (ValueError, "read-only") if comm.rank == 1 else (acoll.PeerLostError, "rank 1 left the block")
    with pytest.raises(expected[0], match=expected[1]), acoll.join(comm) as joined:
        for step in range(5 * comm.rank):
            acoll.allreduce(comm, None, read_only if (step, comm.rank) == (2, 1) else np.zeros(1))
    assert joined.last_rank is None
    with pytest.raises(KeyError), acoll.join(comm):
        raise KeyError
    still_works(comm)


@on_ranks(3)
def test_bad_arguments_are_named(comm):
    with pytest.raises(ValueError, match="divide_by must be 'active' or 'world', not 'all'"):
        acoll.join(comm, divide_by="all")
    with pytest.raises(ValueError, match=r"sync\[1\].*read-only"), acoll.join(comm, sync=[np.zeros(1), b"text"]):
        pass
    with acoll.join(comm), pytest.raises(acoll.Error, match="nested"), acoll.join(comm):
        pass
    still_works(comm)
