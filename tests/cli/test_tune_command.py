"""`acoll tune` on real ranks. The calls are real, and their times are made up."""

import itertools
import os
import random
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from commands import command, folder
from launch import duplicate, mpiexec, on_ranks

import acoll
from acollpy import tuning
from acollpy.model.collectives import COLLECTIVES, TABLE

CHECK = Path(__file__).parents[2] / "benchmarks" / "check_table.py"


def only_mpi_is_fast(name, size):
    return 1.0 if name == "mpi" else 2.0


def tune(comm, *arguments, cost=only_mpi_is_fast, waited=lambda: 0.0):
    """`cost` gives an algorithm's time at a size, and `waited` how long this rank has waited for its core."""
    races = mock.patch.multiple(
        "acollpy.bench.race",
        _calls_within=lambda *_: 1,
        _typical_seconds=lambda candidate, _: cost(candidate.name, candidate.workload.size),
        _MOST_ROUNDS=3,
        seconds_waited=waited,
    )
    with races, mock.patch("acollpy.bench.tuner._PASSES", (1, 1, 1, 1)):
        return command(comm, "tune", "--budget", 3600, *arguments)


def covered(path):
    return {(rule.collective, rule.min_ranks, rule.max_ranks, rule.nodes) for rule in tuning.load(path).rules}


@pytest.mark.portable
@on_ranks(2)
def test_a_table_from_the_tuner_steers_real_calls(comm):
    with folder(comm) as place:
        status, text = tune(comm, "-m", "8:16", "-o", place / "t.json")
        assert status == 0, text
        assert covered(place / "t.json") == {(collective, 2, 2, "one") for collective in COLLECTIVES}
        table = tuning.load(place / "t.json")
        acoll.load_table(comm, place / "t.json")
    (run,) = table.measured
    assert (run["ranks"], run["nodes"], bool(run["cpu"] and run["mpi"] and run["date"])) == (2, 1, True)
    gains = [line.split() for line in text[text.index("Speed-up over") :].splitlines()]
    assert gains[0][2:] == ["the", "built-in", "table", "mpi4py"]
    for collective in COLLECTIVES:
        assert [f"{collective},", "2", "ranks", *["2.00x"] * 6] in gains
        assert acoll.explain(comm, collective, 16).source == table.source
    assert acoll.explain(comm, "alltoall", 17).source == "built-in"
    total = np.ones(2)
    acoll.allreduce(comm, total, total)
    assert total.tolist() == [2, 2]


@on_ranks(2)
def test_what_the_built_in_choice_learns_by_itself_gets_no_rule(comm):
    def segment_is_fast(name, size):
        return 1.0 if name in ("shm", "direct:cma=no") else 2.0

    with folder(comm) as place:
        assert tune(comm, "alltoall", "-m", "64K:64K", "-o", place / "t.json", cost=segment_is_fast)[0] == 0
        assert not tuning.load(place / "t.json").rules


@on_ranks(2)
def test_the_saved_table_is_found_and_grows(comm):
    with folder(comm) as place, mock.patch.dict(os.environ, XDG_CONFIG_HOME=str(place)):
        for collectives in (["bcast"], ["barrier"], ["bcast"]):
            assert tune(comm, *collectives, "-m", "8:8")[0] == 0
        (path,) = (place / "acoll").iterdir()
        assert [rule.collective for rule in tuning.load(path).rules] == ["bcast", "barrier"]
        with duplicate(comm) as later:
            sources = [acoll.explain(later, name, 8).source for name in ("bcast", "barrier", "reduce")]
    assert sources == [str(path), str(path), "built-in"]


@on_ranks(2)
def test_a_slow_algorithm_loses_its_sizes_and_a_wrong_one_is_never_chosen(comm):
    real = acoll.alltoall

    def rigged(comm, send, receive, algorithm):
        real(comm, send, receive, algorithm=algorithm)
        receive[0] += algorithm == "linear" and comm.rank == 1 and len(send) == 64 * comm.size

    def cost(name, size):
        return 0.1 if name == "linear" else 1.0 if name == ("bruck" if size <= 24 else "pairwise") else 2.0

    with folder(comm) as place, mock.patch.object(acoll, "alltoall", rigged):
        status, text = tune(comm, "alltoall", "-m", "16:64", "-o", place / "t.json", cost=cost)
        assert (status, "Wrong result, so left out: alltoall, 2 ranks: linear at 64 B" in text) == (1, True)
        rules = tuning.load(place / "t.json").rules
    assert [(rule.algorithm, rule.max_bytes) for rule in rules] == [("bruck", 24), ("pairwise", 64)]


@on_ranks(2)
def test_rules_that_no_longer_beat_the_built_in_table_go(comm):
    with folder(comm) as place, mock.patch.dict(os.environ, XDG_CONFIG_HOME=str(place)):
        assert tune(comm, "bcast", "-m", "8:64")[0] == 0
        status, text = tune(comm, "bcast", "-m", "8:16", cost=lambda name, size: 0.97 if name == "mpi" else 1.0)
        assert (status, "Nothing clearly beat the built-in table" in text) == (0, True), text
        with duplicate(comm) as later:
            assert [acoll.explain(later, "bcast", size).source == "built-in" for size in (16, 17)] == [True, False]


@on_ranks(2)
def test_a_busy_machine_saves_nothing_unless_forced(comm):
    chance, hours = random.Random(0), itertools.count(step=3600 * comm.rank)
    for disturbance, words in (
        ({"cost": lambda name, size: chance.lognormvariate(0, 2)}, "raced against itself"),
        ({"waited": lambda: next(hours)}, "waited for its core"),
    ):
        with folder(comm) as place:
            arguments = ("bcast", "-m", "8:64", "-o", place / "t.json")
            status, text = tune(comm, *arguments, **disturbance)
            assert (status, "too busy" in text, words in text, list(place.iterdir())) == (1, True, True, []), text
            assert tune(comm, *arguments, "--force", **disturbance)[0] == 0
            assert tuning.load(place / "t.json").measured


@on_ranks(2)
def test_the_budget_ends_the_run_and_what_is_missing_is_named(comm):
    # Each reading of this clock takes a second.
    ticks = itertools.count()
    clock = mock.Mock(perf_counter=lambda: next(ticks))
    with (
        folder(comm) as place,
        mock.patch("acollpy.bench.tuner.time", clock),
        mock.patch("acollpy.bench.race.time", clock),
    ):
        status, text = tune(comm, "bcast", "--budget", 100, "-o", place / "t.json")
        assert (status, "Not tuned, for lack of time (see --budget): bcast, 2 ranks above" in text) == (0, True)
        assert 8 <= tuning.load(place / "t.json").rules[-1].max_bytes < 1 << 20
        status, text = tune(comm, "bcast", "--budget", 1, "-o", place / "none.json")
        assert (status, "raise --budget" in text, (place / "none.json").exists()) == (2, True, False)


@on_ranks(2)
def test_a_bad_request_is_refused_before_measuring_and_nothing_is_lost(comm):
    with folder(comm) as place:
        if comm.rank == 0:
            (place / "notes.txt").write_text("not a table")
        for arguments, message in (
            (("-o", place / "notes.txt"), "only to a valid table"),
            (("-o", place), "is a folder"),
            (("--ranks", 3), "from 2 to this job's 2"),
            (("allreduce", "-m", "1:2"), "no size"),
        ):
            status, text = command(comm, "tune", *arguments)
            assert (status, text.count("\n"), message in text) == (2, 1, True), text
        assert (place / "notes.txt").read_text() == "not a table"


@on_ranks(3)
def test_another_rank_count_adds_to_the_table(comm):
    with folder(comm) as place:
        for ranks in (3, 2):
            assert tune(comm, "reduce_scatter_block", "-m", "64:64", "--ranks", ranks, "-o", place / "t.json")[0] == 0
        assert covered(place / "t.json") == {("reduce_scatter_block", n, n, "one") for n in (2, 3)}


@on_ranks(4, env={"ACOLL_RANKS_PER_NODE": 2})
def test_one_node_and_many_get_rules_of_their_own(comm):
    with folder(comm) as place:
        cost = {"cost": lambda name, size: 1.0 if name == "bruck" else 2.0}
        assert tune(comm, "alltoall", "-m", "8:8", "-o", place / "t.json", **cost)[0] == 0
        assert covered(place / "t.json") == {("alltoall", 2, 2, "one"), ("alltoall", 3, 4, "many")}
        acoll.load_table(comm, place / "t.json")
        assert acoll.explain(comm, "alltoall", 8).source == str(place / "t.json")


@on_ranks(4, env={"ACOLL_RANKS_PER_NODE": 2})
def test_the_choice_to_beat_is_the_one_that_the_engine_makes_without_tables(comm):
    from acollpy.bench import buffers, noise, race, workload

    node = comm.Split(comm.rank // 2)
    for group, row, size in itertools.product((comm, node), TABLE, (8, 16 << 10, 1 << 20)):
        racer = race.MpiRacer(group, row, buffers.HostBuffers(), noise.Noise(), False)
        dtype = workload.DATATYPES[workload.default_datatype(row)]
        assert racer.built_in(size) == acoll.explain(group, row.name, size, dtype).algorithm
    node.Free()


@on_ranks(4, env={"ACOLL_RANKS_PER_NODE": 2})
def test_across_nodes_every_algorithm_is_raced(comm):
    raced = set()
    with folder(comm) as place:
        flags = ("-m", "16:16", "--ranks", 4, "-o", place / "t.json")
        assert tune(comm, "allreduce", *flags, cost=lambda name, size: raced.add(name.partition(":")[0]) or 1.0)[0] == 0
    assert raced == {"mpi4py", *acoll.algorithms("allreduce", comm)} and "node_aware" in raced


def test_with_the_real_clock_a_table_is_saved_and_can_be_checked(tmp_path):
    mpiexec(2, "-m", "acoll", "tune", "reduce", "-m", "8:8", "--force", env={"XDG_CONFIG_HOME": tmp_path}, timeout=120)
    (path,) = (tmp_path / "acoll").iterdir()
    assert tuning.load(path).measured[0]["speedup_over_built_in"].keys() == {"reduce, 2 ranks"}
    tuning.add(path, [tuning.Rule("reduce", "binomial")], {})
    done = mpiexec(2, CHECK, "reduce", "-m", "8:8", "--seconds", 0.1, "--tolerance", "inf", "--table", path)
    assert done.stdout.split()[:5] == ["reduce", "at", "8", "B", "binomial"]
    assert "1 of 1 choices" in done.stdout


@pytest.mark.slow
def test_by_default_two_ranks_tune_every_collective_within_90_seconds(tmp_path):
    mpiexec(2, "-m", "acoll", "tune", "--force", "-o", tmp_path / "t.json", timeout=90)
    (run,) = tuning.load(tmp_path / "t.json").measured
    assert set(run["speedup_over_built_in"]) == {f"{collective}, 2 ranks" for collective in COLLECTIVES}
