"""A bad setting is an error on every rank that names the variable and the valid values."""

import pytest
from faults.scenes import Call, raises
from launch import duplicate, on_ranks
from oracle import check

import acoll
from acollpy.runtime import settings

BAD = [
    *(("ACOLL_TIMEOUT", text, "positive number") for text in ("soon", "0", "-1", "nan", "inf", "30s", "1,5")),
    *(("ACOLL_RANKS_PER_NODE", text, "whole number") for text in ("0", "-2", "1.5", "two", "9" * 5000)),
    *(("ACOLL_SINGLE_COPY", text, "xpmem,mapped,cma, or none") for text in ("knem", "none,cma", ",", "1")),
    *((name, "2", "1 or 0") for name in ("ACOLL_CHECK", "ACOLL_REPRODUCIBLE")),
    ("ACOLL_ALGORITHM", "bruck", "alltoall=bruck"),
    ("ACOLL_ALGORITHM", "altoall=bruck", "Did you mean 'alltoall'"),
    ("ACOLL_ALGORITHM", "bcast=shm;bcast=mpi", "two algorithms"),
]


@pytest.mark.parametrize(("variable", "text", "advice"), BAD, ids=lambda value: value[:20])
def test_the_message_names_the_variable_and_what_is_valid(variable, text, advice, monkeypatch):
    monkeypatch.setenv(variable, text)
    with raises(ValueError, variable, advice):
        settings.read()


def test_spaces_case_and_empty_values_are_forgiven(monkeypatch):
    given = {"TIMEOUT": " 1e1 ", "CHECK": "True", "SINGLE_COPY": "CMA, mapped", "ALGORITHM": "Bcast = shm;"}
    for name, text in (given | dict.fromkeys(("TUNING", "REPRODUCIBLE", "RANKS_PER_NODE"), "")).items():
        monkeypatch.setenv(f"ACOLL_{name}", text)
    assert settings.read() == settings.Settings(None, (("bcast", "shm"),), ("mapped", "cma"), timeout=10, check=True)


@pytest.mark.portable
@on_ranks(2)
def test_all_ranks_refuse_one_ranks_setting_and_may_try_again(comm):
    for culprit in range(comm.size):
        new = comm.Dup()
        with duplicate(comm, ACOLL_TIMEOUT="soon" if comm.rank == culprit else ""), raises(ValueError, "ACOLL_TIMEOUT"):
            acoll.barrier(new)
        check(new, "allreduce", 4)
        new.Free()
    with duplicate(comm, ACOLL_ALGORITHM="allreduce=rign") as new, raises(ValueError, "ACOLL_ALGORITHM", "ring"):
        Call("allreduce")(new)
