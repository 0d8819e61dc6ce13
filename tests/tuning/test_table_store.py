"""Saved tables, and adding to them."""

import errno
import fcntl
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acollpy import tuning
from acollpy.model.errors import TableError
from acollpy.tuning import Rule

RULE = Rule("alltoall", "bruck")


def test_each_cpu_and_mpi_has_its_own_plain_file_name(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    keys = [("Xeon(R)", "Open MPI 5"), ("Xeon R", "Open MPI 5"), ("Xeon(R)", "MPICH"), ("../..", "x\n" * 500), ("", "")]
    paths = {Path(tuning.saved_path(*key)) for key in keys}
    assert len(paths) == len(keys)
    assert all(path.parent == tmp_path / "acoll" and len(path.name) < 200 for path in paths)


@pytest.mark.parametrize("config", ["", "relative"])
def test_a_saved_table_is_found_under_the_home_folder(monkeypatch, tmp_path, config):
    monkeypatch.setenv("XDG_CONFIG_HOME", config)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert tuning.saved("cpu", "mpi") is None
    table = tuning.add(tuning.saved_path("cpu", "mpi"), [RULE], {"ranks": 2})
    assert table.source.startswith(str(tmp_path / ".config" / "acoll"))
    assert tuning.saved("cpu", "mpi") == table
    assert tuning.saved("cpu", "other") is None


def test_new_rules_go_first_and_replace_those_they_hide_together(tmp_path):
    hidden, wider = Rule("alltoall", "linear", min_ranks=2, max_ranks=2), Rule("alltoall", "pairwise")
    other = Rule("bcast", "mpi")
    new = [Rule("alltoall", "shm", 0, 99, 2, 2), Rule("alltoall", "direct", 100, None, 2, 2)]
    tuning.add(tmp_path / "t", [hidden, wider, other], {"run": 1})
    table = tuning.add(tmp_path / "t", new, {"run": 2})
    assert (table.rules, table.measured) == ((*new, wider, other), ({"run": 1}, {"run": 2}))


@st.composite
def rules(draw, algorithm):
    low, first = draw(st.integers(0, 2)), draw(st.integers(1, 2))
    high, last = draw(st.none() | st.integers(low, 2)), draw(st.none() | st.integers(first, 2))
    nodes, memory = draw(st.sampled_from([None, "one", "many"])), draw(st.sampled_from([None, "host"]))
    return Rule("alltoall", algorithm, low, high, first, last, nodes, memory)


def calls(rule):
    every = product(range(4), range(1, 4), ("one", "many"), ("host", "cuda"))
    return {
        (size, ranks, nodes, memory)
        for size, ranks, nodes, memory in every
        if rule.covers_bytes(size) and rule.covers_ranks(ranks)
        if rule.nodes in (None, nodes) and rule.memory in (None, memory)
    }


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(rules("bruck"), max_size=4), st.lists(rules("mpi"), max_size=5))
def test_an_old_rule_stays_exactly_if_some_call_still_reaches_it(tmp_path_factory, old, new):
    path = tmp_path_factory.mktemp("store") / "t"
    tuning.add(path, old, {})
    covered = set().union(*map(calls, new))
    assert tuning.add(path, new, {}).rules == (*new, *(rule for rule in old if calls(rule) - covered))


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(rules("mpi"), rules("none"), st.sampled_from(["one", "many"]))
def test_clearing_takes_exactly_those_calls_from_an_old_rule(tmp_path_factory, old, hole, nodes):
    path, hole = tmp_path_factory.mktemp("store") / "t", hole._replace(nodes=nodes, memory="host")
    tuning.add(path, [old], {})
    assert set().union(*map(calls, tuning.add(path, [], {}, [hole]).rules)) == calls(old) - calls(hole)


def test_clearing_leaves_no_rule_for_memory_that_its_algorithm_cannot_use(tmp_path):
    tuning.add(tmp_path / "t", [Rule("bcast", "direct:cma=no", nodes="one"), RULE], {})
    assert tuning.add(tmp_path / "t", [], {}, [Rule("bcast", "", nodes="one", memory="host")]).rules == (RULE,)


@pytest.mark.parametrize("text", ["{broken", '{"format": "acoll-tuning", "version": 2}', "1 3 1 2 1 0 2 0 0"])
def test_a_damaged_newer_or_foreign_file_is_not_overwritten(tmp_path, text):
    (tmp_path / "t").write_text(text)
    with pytest.raises(TableError, match="only to a valid table"):
        tuning.add(tmp_path / "t", [RULE], {})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"t": text}


def test_a_bad_rule_is_not_saved(tmp_path):
    table = tuning.add(tmp_path / "t", [RULE], {})
    with pytest.raises(TableError, match="nonsense"):
        tuning.add(tmp_path / "t", [Rule("alltoall", "nonsense")], {})
    assert tuning.load(tmp_path / "t") == table


def test_concurrent_additions_all_arrive(tmp_path):
    def add(ranks):
        tuning.add(tmp_path / "t", [Rule("alltoall", "bruck", min_ranks=ranks, max_ranks=ranks)], {"ranks": ranks})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(1, 33)))
    assert sorted(rule.min_ranks for rule in tuning.load(tmp_path / "t").rules) == list(range(1, 33))
    assert [path.name for path in tmp_path.iterdir()] == ["t"]


def test_a_file_system_without_locks_still_saves(monkeypatch, tmp_path):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert tuning.add(tmp_path / "t", [RULE], {}).rules == (RULE,)
