"""Programs written against a release keep working, and what it stored opens whole.

A folder here is named for a released commit, which wrote the files in it.
"""

import json
import os
from dataclasses import asdict
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from commands import folder
from launch import duplicate, on_ranks
from package.surface import surface

import acoll
from acollpy import tuning
from acollpy.bench import results
from acollpy.cli import main

FIRST = Path(__file__).with_name("c763720")
SECOND = FIRST.with_name("bb5c9af")
RELEASES = sorted(path.parent for path in FIRST.parent.glob("*/surface.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


@each_release
def test_names_parameters_algorithms_and_flags_stay(release):
    now = surface()
    for key, released in json.loads((release / "surface.json").read_text()).items():
        assert set(released) <= set(now[key]), key
        if key.startswith("parameters"):
            positional = [each for each in released if not each.startswith("*")]
            assert now[key][: len(positional)] == positional, key
            assert all("=" in each for each in now[key] if each not in released), key


@each_release
def test_a_released_table_converts_with_nothing_lost(release, capsys):
    assert main(["table", "convert", str(release / "table.json")]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads((release / "table.json").read_text())


def test_a_saved_table_is_looked_for_under_its_released_name():
    with mock.patch.dict(os.environ, XDG_CONFIG_HOME="/config"):
        path = Path(tuning.saved_path("Some CPU @ 2.0GHz", "Open MPI 5.0.8"))
    assert path == Path("/config/acoll/some-cpu-2-0ghz_open-mpi-5-0-8_072a05d6.json")


@each_release
@pytest.mark.parametrize("name", ["bench.json", "osu.json"])
def test_released_results_open_whole(release, name):
    stored, opened = json.loads((release / name).read_text()), results.load(release / name)
    assert opened.machine == stored["machine"]
    for row, measurement in zip(stored["measurements"], opened.measurements, strict=True):
        assert row.items() <= asdict(measurement).items()


@pytest.mark.parametrize(
    ("release", "titles"),
    [(FIRST, ["allreduce, 2 ranks", "allgather, 4 ranks"]), (SECOND, ["scan, 2 ranks", "alltoall"])],
)
def test_released_results_make_a_report(release, titles, tmp_path):
    pytest.importorskip("matplotlib")
    assert main(["report", str(release / "bench.json"), str(release / "osu.json"), "-o", str(tmp_path / "r.html")]) == 0
    assert all(text in (tmp_path / "r.html").read_text() for text in titles)


@on_ranks(2)
def test_a_released_table_steers_calls_and_takes_new_rules(comm):
    path = str(FIRST / "table.json")
    with duplicate(comm, ACOLL_TUNING=path) as new:
        chosen = acoll.explain(new, "alltoall", 64)
        assert (chosen.algorithm, chosen.source) == ("direct:cma=no", path)
        assert acoll.explain(new, "alltoall", 65).source == "built-in"
    with folder(comm) as place:
        old, copy = tuning.load(path), place / f"{comm.rank}.json"
        copy.write_bytes(Path(path).read_bytes())
        grown = tuning.add(copy, [tuning.Rule("reduce", "shm")], {"date": "later"})
        assert (grown.rules[1:], grown.measured[:-1]) == (old.rules, old.measured)


@on_ranks(2)
def test_a_table_that_a_released_tuner_wrote_steers_calls(comm):
    path = str(SECOND / "table.json")
    with duplicate(comm, ACOLL_TUNING=path) as new:
        chosen = [acoll.explain(new, "gather", size) for size in (64, 65, 513)]
    assert [(each.algorithm, each.source) for each in chosen] == [("shm", path), ("direct:cma=no", path), ("shm", path)]


@on_ranks(2)
def test_the_variables_keep_their_meaning(comm):
    def transport(new):
        before = {(record.algorithm, record.transport): record.calls for record in acoll.stats()}
        acoll.bcast(new, np.zeros(100_000), algorithm="direct")
        (record,) = (each for each in acoll.stats() if each.calls != before.get((each.algorithm, each.transport)))
        assert (record.collective, record.bytes >= 800_000) == ("bcast", True)
        return record.transport

    with duplicate(comm, ACOLL_SINGLE_COPY="none") as new:
        assert transport(new) == "segment"
    with duplicate(comm, ACOLL_ALGORITHM="alltoall=parallel_split:factor=4,base=bruck;allreduce=ring") as new:
        assert acoll.explain(new, "alltoall", 8).algorithm == "parallel_split:factor=4,base=bruck"
        assert acoll.explain(new, "allreduce", 8).algorithm == "ring"
    with duplicate(comm, ACOLL_RANKS_PER_NODE=1, ACOLL_REPRODUCIBLE=1) as new:
        assert acoll.explain(new, "allreduce", 8).algorithm == "ordered"
    with duplicate(comm, ACOLL_RANKS_PER_NODE=1, ACOLL_CHECK=1) as new, pytest.raises(acoll.MismatchError):
        acoll.bcast(new, np.zeros(1 + comm.rank))
    with duplicate(comm, ACOLL_TIMEOUT="soon") as new, pytest.raises(ValueError, match="ACOLL_TIMEOUT"):
        acoll.barrier(new)


def through_the_root(plan, pieces=2):
    """A reduce that uses every documented member of a plan."""
    assert plan.rank in plan.topology.nodes[plan.topology.node_of[plan.rank]]
    plan.split(pieces)
    if plan.rank != plan.root:
        plan.send(plan.input[1:] + plan.input[0], to=plan.root)
        return
    plan.copy(source=plan.input, destination=plan.output)
    arrived = plan.scratch(count=len(plan.input))
    for peer in set(range(plan.size)) - {plan.root}:
        with plan.round():
            plan.receive(blocks=arrived[[*range(1, pieces), 0]], source=peer)
            plan.reduce(left=plan.output, right=arrived, into=plan.output)


@on_ranks(2)
def test_a_released_builder_selector_and_request_run(comm):
    asked = []

    def choose(call):
        asked.append((call.collective, call.nbytes, call.dtype, call.memory, call.ranks, call.nodes))
        return "rooted:pieces=3" if call.collective == "reduce" else None

    acoll.register_algorithm("reduce", "rooted", through_the_root)
    acoll.set_selector(comm, choose)
    values, total = np.arange(10.0) + comm.rank, np.zeros(10)
    acoll.reduce(comm, values, total, root=1)
    assert asked[0] == ("reduce", 80, np.float64, "host", 2, 1)
    assert "rooted:pieces=3" in [record.algorithm for record in acoll.stats()]
    request = acoll.ibcast(comm, total, root=1)
    request.wait(timeout=60)
    assert request.test() and total.tolist() == list(range(1, 20, 2))
    with pytest.raises(ValueError, match="ends without writing"):
        acoll.register_algorithm("reduce", "idle", lambda plan: None)
