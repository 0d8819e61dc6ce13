"""`acoll table`."""

import argparse

import pytest

from acollpy import tuning
from acollpy.base import machine
from acollpy.cli import table as command
from acollpy.tuning import Rule, Table

RULES = (
    Rule("alltoall", "bruck", max_bytes=4096, min_ranks=8),
    Rule("allreduce", "ring", min_bytes=2**20, max_ranks=4, nodes="many"),
    Rule("alltoall", "pairwise", 4097, 2**20 - 1, min_ranks=8),
    Rule("alltoall", "direct", nodes="one", memory="host"),
)


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.json").write_text(tuning.to_json(Table(RULES, "", ({"ranks": 8},))))

    def run(arguments):
        parser = argparse.ArgumentParser()
        command.add_arguments(parser)
        assert command.run(parser.parse_args(arguments.split())) == 0
        return capsys.readouterr()

    return run


def test_show_prints_ranges_by_collective(run):
    assert run("show t.json").out.splitlines() == [
        "table: t.json",
        "measured: ranks 8",
        "",
        "collective  ranks  nodes  memory  size                     algorithm",
        "alltoall    8+     any    any     up to 4 KiB              bruck",
        "                                  over 4 KiB, under 1 MiB  pairwise",
        "alltoall    any    one    host    any                      direct",
        "allreduce   1-4    many   any     from 1 MiB               ring",
    ]


def test_show_filters(run):
    assert [line.split()[-1] for line in run("show t.json --ranks 4").out.splitlines()[4:]] == ["direct", "ring"]
    assert run("show t.json --collective bcast").out.endswith("no rules\n")


def test_show_without_a_file_lists_what_is_in_force_and_its_origin(run, monkeypatch, tmp_path):
    def tables():
        parts = run("show --collective bcast").out.split("table: ")[1:]
        return [(part.splitlines()[0], part.split()[-1]) for part in parts]

    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(machine, "mpi_name", lambda: "Some MPI")
    assert [origin for origin, _ in tables()] == ["built-in"]
    saved = tuning.add(tuning.saved_path(machine.cpu_name(), "Some MPI"), [Rule("bcast", "shm")], {})
    tuning.add("given", [Rule("bcast", "direct")], {})
    monkeypatch.setenv("ACOLL_TUNING", "given")
    monkeypatch.setenv("ACOLL_ALGORITHM", "bcast=mpi")
    assert tables()[:-1] == [
        ("ACOLL_ALGORITHM", "mpi"),
        ("given, named by ACOLL_TUNING", "direct"),
        (f"{saved.source}, saved by acoll tune for {machine.cpu_name()} and Some MPI", "shm"),
    ]


@pytest.mark.parametrize("target", ["openmpi", "openmpi-json"])
def test_convert_there_and_back_with_notes_apart_from_the_table(run, target):
    there = run(f"convert t.json --to {target} -o theirs")
    assert there.out == ""
    assert there.err.startswith("note: ")
    assert RULES[1] in tuning.loads(run("convert theirs").out, "back").rules
    assert tuning.loads(run("convert theirs --everywhere").out, "back").applicable("alltoall", 8, 1, "host")


@pytest.mark.parametrize("arguments", ["show absent", "show --ranks 0", "convert t.json --nodes one"])
def test_bad_input_is_a_value_error(run, arguments):
    with pytest.raises(ValueError, match=r"absent|--ranks|--nodes"):
        run(arguments)
