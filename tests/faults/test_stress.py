"""A few seconds of what `make stress` runs for minutes."""

import pytest
from launch import mpiexec


@pytest.mark.parametrize(("ranks", "calls"), [pytest.param(2, 4000, marks=pytest.mark.portable), (3, 1500), (6, 700)])
def test_random_calls_give_no_wrong_byte(ranks, calls):
    done = mpiexec(ranks, "-m", "mpi4py", "-m", "faults.stress", calls, ranks, timeout=240)
    assert f"{calls} calls on {ranks} ranks, no wrong byte" in done.stdout
    assert "'segment'" in done.stdout and "'mapped'" in done.stdout


@pytest.mark.portable
@pytest.mark.crowded
@pytest.mark.parametrize("calls", [400, pytest.param(5000, marks=pytest.mark.slow)])
def test_nor_do_they_across_hosts(calls):
    done = mpiexec(5, "-m", "mpi4py", "-m", "faults.stress", calls, 7, hosts=(2, 3), timeout=900)
    assert f"{calls} calls on 5 ranks, no wrong byte" in done.stdout
