"""`acoll osu` against the real IMB-MPI1: on PATH, or in the folder that the variable IMB_PATH names."""

import argparse
import os
from pathlib import Path

import pytest

from acollpy.bench import results, suites
from acollpy.cli import main, osu


@pytest.fixture
def imb(monkeypatch):
    monkeypatch.setenv("I_MPI_FABRICS", "shm")
    place = os.environ.get("IMB_PATH")
    try:
        return suites.find("barrier", ("imb",), Path(place) if place else None).path
    except FileNotFoundError:
        pytest.skip("IMB-MPI1 is not installed")


@pytest.mark.parametrize(
    ("collective", "sizes"),
    [*((name, [16, 32, 64]) for name in ("alltoall", "gatherv", "reduce_scatter")), ("barrier", [])],
)
def test_imb_is_launched_and_read(imb, tmp_path, collective, sizes):
    parser = argparse.ArgumentParser()
    osu.add_arguments(parser)
    arguments = [collective, "--suite", "imb", "--path", str(imb), "-n", "2", "-m", "16:64", "-i", "5"]
    assert osu.run(parser.parse_args([*arguments, "--timeout", "60", "--json", str(tmp_path / "r.json")])) == 0
    saved = results.load(tmp_path / "r.json")
    # IMB always starts with an empty message.
    assert [row.bytes for row in saved.measurements] == [0, *sizes]
    described = {(row.collective, row.program, row.ranks, row.iterations) for row in saved.measurements}
    assert described == {(collective, "imb", 2, 5)}
    assert saved.machine["benchmark"].startswith("Intel")


def test_compare_runs_imb_on_acoll(imb, tmp_path, monkeypatch, capsys):
    arguments = ["osu", "allreduce", "--compare", "--turns", "1", "--suite", "imb", "--path", str(imb), "-m", "16:16"]
    arguments += ["-i", "5", "--timeout", "60", "--json", str(tmp_path / "r.json")]
    assert main(arguments) == 0
    rows = results.load(tmp_path / "r.json").measurements
    assert [row.program for row in rows if row.bytes] == ["imb", "imb+acoll"]
    # Only a run whose calls reach acoll can fail on this.
    monkeypatch.setenv("ACOLL_ALGORITHM", "allreduce=shm")
    monkeypatch.setenv("ACOLL_RANKS_PER_NODE", "1")
    assert main(arguments) == 2
    assert "shm" in capsys.readouterr().err
