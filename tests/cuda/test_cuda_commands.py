"""The benchmark, the tuner and `acoll info` with GPUs."""

import json
import os

import pytest
from cuda_kit import stand_in  # noqa: F401
from launch import TESTS, mpiexec, python

BENCHMARK = TESTS.parent / "benchmarks" / "cuda_allreduce.py"


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def two_gpus_or_one(request):
    if request.param == "stand-in":
        request.getfixturevalue("stand_in")
    return {"FAKE_CUDA_GPUS": 2}


def test_bench_validates_every_algorithm(two_gpus_or_one, tmp_path):
    flags = ["-d", "cuda", "-m", "64:64", "-i", "2", "-x", "0", "-c", "--compare", "--algorithm", "all"]
    mpiexec(2, "-m", "acoll", "bench", "allgather", *flags, "--json", tmp_path / "a.json", env=two_gpus_or_one)
    rows = json.loads((tmp_path / "a.json").read_text())["measurements"]
    assert all(row["valid"] and row["cuda"] for row in rows)
    assert {"direct", "staged"} <= {row.get("algorithm") for row in rows} and rows[-1]["program"] == "mpi4py"


def test_tune_writes_rules_for_device_memory(two_gpus_or_one, tmp_path):
    source = f"""
        from unittest import mock
        from commands import command
        from mpi4py import MPI

        times = dict(_calls_within=lambda *_: 1, _typical_seconds=lambda it, _: 1.0 + (it.name != "staged"))
        flags = ["-d", "cuda", "-m", "64:64", "--budget", 3600, "--force", "-o", "{tmp_path}/t.json"]
        with mock.patch.multiple("acollpy.bench.race", _MOST_ROUNDS=3, **times):
            with mock.patch("acollpy.bench.tuner._PASSES", (1, 1, 1, 1)):
                status, text = command(MPI.COMM_WORLD, "tune", "allreduce", *flags)
        assert status == 0, text
    """
    python(2, source, env=two_gpus_or_one, timeout=120)
    rules = json.loads((tmp_path / "t.json").read_text())["rules"]
    assert [(rule["memory"], rule["algorithm"]) for rule in rules] == [("cuda", "staged")]


def test_info_names_the_gpus(two_gpus_or_one):
    assert "driver for CUDA 1" in mpiexec(1, "-m", "acoll", "info", env=two_gpus_or_one).stdout


def test_without_a_gpu_the_benchmark_says_so():
    done = mpiexec(1, "-m", "acoll", "bench", "bcast", "-d", "cuda", env={"CUDA_VISIBLE_DEVICES": ""}, check=False)
    assert done.returncode and "can't use -d cuda" in done.stdout


@pytest.mark.usefixtures("stand_in")
def test_the_benchmark_script_runs():
    assert "target 70%" in mpiexec(2, BENCHMARK, "--largest", "4K").stdout


@pytest.mark.gpu
@pytest.mark.parametrize("ranks", [2, 8])
def test_the_benchmark_on_one_gpu(ranks):
    """It checks its results. Its times are printed, not judged."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    output = mpiexec(ranks, BENCHMARK, env={"CUDA_VISIBLE_DEVICES": first}, timeout=400).stdout
    print(output)
    assert "target 70%" in output
