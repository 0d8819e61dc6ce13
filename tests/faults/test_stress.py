"""A few seconds of what `make stress` runs for minutes."""

import pytest
from launch import mpiexec


@pytest.mark.parametrize(("ranks", "calls"), [pytest.param(2, 4000, marks=pytest.mark.portable), (3, 1500), (6, 700)])
def test_random_calls_give_no_wrong_byte(ranks, calls):
    done = mpiexec(ranks, "-m", "mpi4py", "-m", "faults.stress", calls, ranks, timeout=240)
    assert f"{calls} calls on {ranks} ranks, no wrong byte" in done.stdout
    assert "'segment'" in done.stdout and "'mapped'" in done.stdout
