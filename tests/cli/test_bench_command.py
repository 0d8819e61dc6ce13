"""`acoll bench` on real ranks. Most tests call the command's entry point on each rank, so that they share one job."""

import csv
import shlex
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from commands import command, folder
from launch import launcher, mpiexec, on_ranks, run

import acoll
from acollpy.bench import results, saved_output
from acollpy.model.collectives import BY_NAME, COLLECTIVES, NAMES, Flow

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
BRIEFLY = ("-i", 2, "-x", 0)


def bench(comm, *arguments):
    """The exit status, the text and the saved results."""
    with folder(comm) as place:
        status, text = command(comm, "bench", *arguments, "--json", place / "r.json")
        return status, text, results.load(place / "r.json")


def rows_of(text):
    return [line.split() for line in text.splitlines() if line and not line.startswith("#")]


def calls_by_algorithm(collective):
    records = [record for record in acoll.stats() if record.collective == collective]
    return {name: sum(r.calls for r in records if r.algorithm == name) for name in {r.algorithm for r in records}}


@pytest.mark.portable
@on_ranks(2)
def test_every_collective_is_validated_and_compared(comm):
    for collective in NAMES:
        status, text, saved = bench(comm, collective, "-m", "32K:64K", "-c", "--compare", *BRIEFLY)
        sizes = [0] if collective == "barrier" else [32768, 65536]
        assert status == 0
        assert [(row.collective, row.bytes, row.program, row.valid) for row in saved.measurements] == [
            (collective, size, program, True) for size in sizes for program in ("acoll", "mpi4py")
        ]
        for words, ours, theirs in zip(rows_of(text), saved.measurements[::2], saved.measurements[1::2], strict=True):
            times = [f"{time:.2f}" for time in (ours.avg_us, theirs.avg_us, theirs.avg_us / ours.avg_us)]
            assert words[-5:] == [times[0], "Pass", *times[1:], ours.algorithm]
            assert ours.algorithm in calls_by_algorithm(collective)


@on_ranks(2, 3)
def test_all_runs_every_algorithm_also_in_place_on_shared_arrays(comm):
    for collective in COLLECTIVES:
        modes = ["--shared", "--rewrite", "-T", "mpi_int", *["-l"] * ("sbuf" in BY_NAME[collective].parameters)]
        before = calls_by_algorithm(collective)
        status, text, saved = bench(comm, collective, "-m", "100:100", "-c", "--algorithm", "all", *modes, *BRIEFLY)
        automatic, *forced = saved.measurements
        assert status == 0
        assert {row.algorithm.partition(":")[0] for row in forced} == set(acoll.algorithms(collective, comm))
        assert [words[-1] for words in rows_of(text)] == [f"auto={automatic.algorithm}", *(r.algorithm for r in forced)]
        printed = saved_output.parse(text).results.measurements
        assert [(r.algorithm, r.forced) for r in printed] == [(r.algorithm, r.forced) for r in saved.measurements]
        for row in forced:
            assert (row.forced, row.valid, row.shared, row.rewrite, row.in_place) == (*[True] * 4, "-l" in modes)
            assert calls_by_algorithm(collective)[row.algorithm] > before.get(row.algorithm, 0)


@on_ranks(2)
def test_the_columns_are_those_of_osu(comm):
    _, text, saved = bench(comm, "allreduce", "-m", "2:4", "-f", "-c", "-z", "-T", "all", "-i", 7)
    header = (
        "# Size       Avg Latency(us)   Min Latency(us)   Max Latency(us)  Iterations        Validation"
        "  P50 Tail Lat(us)  P90 Tail Lat(us)  P99 Tail Lat(us)"
    )
    assert text.splitlines().count(header) == 3
    assert {len(line) for line in text.splitlines() if line[:1].isdigit()} == {len(header)}
    expected = [("MPI_CHAR", 2), ("MPI_CHAR", 4), ("MPI_INT", 4), ("MPI_FLOAT", 4)]
    for printed, row, kind in zip(
        saved_output.parse(text).results.measurements, saved.measurements, expected, strict=True
    ):
        assert (printed.datatype, printed.bytes) == (row.datatype, row.bytes) == kind
        assert (printed.iterations, printed.valid, printed.avg_us) == (7, True, pytest.approx(row.avg_us, abs=0.006))
        assert 0 < row.min_us <= row.avg_us <= row.max_us
        assert 0 < row.p50_us <= row.p90_us <= row.p99_us


@on_ranks(2)
def test_the_calls_made_are_the_calls_asked_for(comm):
    for flags, calls in (((), [1100, 110]), (("-i", 5, "-x", 3), [8, 8])):
        before = calls_by_algorithm("alltoall").get("bruck", 0)
        _, text, _ = bench(comm, "alltoall", "-m", "8K:16K", "--algorithm", "bruck", *flags)
        assert calls_by_algorithm("alltoall")["bruck"] - before == sum(calls)
        assert [(words[0], len(words)) for words in rows_of(text)] == [("8192", 2), ("16384", 2)]


@on_ranks(2)
def test_shared_arrays_are_for_acoll_and_rewriting_comes_before_every_call(comm):
    real, seen = acoll.alltoall, []

    def watched(comm, send, receive):
        seen.append(bool(send.any()))
        real(comm, send, receive)
        send[:] = 0

    with mock.patch.object(acoll, "alltoall", watched), mock.patch.object(acoll, "empty", wraps=acoll.empty) as empty:
        bench(comm, "alltoall", "-m", "64:64", *BRIEFLY)
        assert (seen, empty.call_count) == ([True, False], 0)
        seen.clear()
        _, _, saved = bench(comm, "alltoall", "-m", "64:64", "--shared", "--rewrite", "--compare", *BRIEFLY)
    assert (set(seen), empty.call_count) == ({True}, 2)
    assert [row.shared for row in saved.measurements] == [True, False]


@on_ranks(2)
def test_one_wrong_element_on_one_rank_is_caught(comm):
    for collective in [name for name in NAMES if name != "barrier"]:
        real, victim = getattr(acoll, collective), int(BY_NAME[collective].flow is not Flow.TO_ROOT)

        def faulty(comm, *buffers, real=real, victim=victim):
            real(comm, *buffers)
            if comm.rank == victim:
                output = buffers[:2][-1]
                (output if isinstance(output, np.ndarray) else output[0])[-1] += 1

        with mock.patch.object(acoll, collective, faulty):
            status, text, saved = bench(comm, collective, "-m", "64:64", "-c", "--compare", *BRIEFLY)
        assert (status, rows_of(text)[0][2], "# Wrong results from" in text) == (1, "Fail", True)
        assert [row.valid for row in saved.measurements] == [False, True]


@on_ranks(2)
def test_a_result_left_over_from_an_earlier_call_is_caught(comm):
    real, calls = acoll.allgather, iter([True])
    with mock.patch.object(acoll, "allgather", lambda *arguments: next(calls, False) and real(*arguments)):
        assert bench(comm, "allgather", "-m", "64:64", "-c", *BRIEFLY)[0] == 1


@on_ranks(2)
def test_the_files_describe_the_machine(comm):
    from mpi4py import MPI

    with folder(comm) as place:
        _, _, saved = bench(comm, "bcast", "-m", "1K:1M", "-M", "2K", "--csv", place / "r.csv", *BRIEFLY)
        table = list(csv.DictReader((place / "r.csv").read_text().splitlines()))
    assert MPI.get_vendor()[0] in saved.machine["mpi"]
    assert saved.machine["acollpy"] == acoll.__version__
    assert [(row["bytes"], row["ranks"], float(row["avg_us"]), row["machine_cpu"]) for row in table] == [
        (size, "2", row.avg_us, saved.machine["cpu"])
        for size, row in zip(("1024", "2048"), saved.measurements, strict=True)
    ]


@on_ranks(2)
def test_the_rows_so_far_are_on_disk_whenever_the_run_is_stopped(comm):
    real, seen = acoll.bcast, []

    def stopped_at_32_bytes(comm, buffer):
        if len(buffer) == 32:
            seen.append(results.load(place / "r.json"))
            raise KeyboardInterrupt
        real(comm, buffer)

    with folder(comm) as place, mock.patch.object(acoll, "bcast", stopped_at_32_bytes):
        assert command(comm, "bench", "bcast", "-m", "8:64", "--json", place / "r.json", *BRIEFLY)[0] == 130
        assert seen == [results.load(place / "r.json")]
    assert ([row.bytes for row in seen[0].measurements], seen[0].machine["finished"]) == ([8, 16], "no")
    assert "finished" not in bench(comm, "bcast", "-m", "8:8", *BRIEFLY)[2].machine


@on_ranks(2)
def test_a_bad_request_ends_every_rank_before_anything_is_timed(comm):
    for arguments, message in (
        (("alltoall", "--algorithm", "brcuk"), "Did you mean 'bruck'"),
        (("alltoall", "--algorithm", "parallel_split:factor=1"), "factor"),
        (("bcast", "-l"), "no in-place form"),
        (("neighbor_alltoall", "-l"), "no in-place form"),
        (("neighbor_alltoall", "--algorithm", "all"), "only one algorithm"),
        (("allreduce", "-m", "1:2"), "whole MPI_FLOAT elements"),
        (("alltoall", "--json", "/no/such/folder/r.json"), "there is no folder"),
    ):
        status, text = command(comm, "bench", *arguments)
        assert (status, text.count("\n"), message in text) == (2, 1, True), text


@on_ranks(3, env={"ACOLL_RANKS_PER_NODE": 2})
def test_across_nodes_all_leaves_out_what_cannot_run_and_forcing_it_is_refused(comm):
    _, _, saved = bench(comm, "allgather", "-m", "8:8", "-c", "--algorithm", "all", *BRIEFLY)
    assert {row.algorithm for row in saved.measurements} == set(acoll.algorithms("allgather", comm))
    assert {(row.ranks, row.nodes, row.valid) for row in saved.measurements} == {(3, 2, True)}
    status, text = command(comm, "bench", "allgather", "--algorithm", "shm")
    assert (status, "can't run 'shm' here" in text) == (2, True)


@on_ranks(3, env={"ACOLL_RANKS_PER_NODE": 2})
def test_neighbours_on_a_ring_across_nodes_are_validated(comm):
    for collective in [name for name in NAMES if name not in COLLECTIVES]:
        status, _, saved = bench(comm, collective, "-m", "8:8", "-c", "--compare", *BRIEFLY)
        assert (status, [row.valid for row in saved.measurements]) == (0, [True, True])
        assert saved.measurements[0].algorithm in calls_by_algorithm(collective)


def test_the_thread_level_is_asked_of_mpi_and_one_rank_prints(tmp_path):
    flags = ("-m", "8:8", "--thread-level", "single", "--json", tmp_path / "r.json", *BRIEFLY)
    done = mpiexec(2, "-m", "acoll", "bench", "osu_alltoall", *flags)
    assert len(saved_output.parse(done.stdout).results.measurements) == 1
    assert results.load(tmp_path / "r.json").machine["thread_level"] == "single"


@pytest.mark.slow
def test_a_sweep_ends_in_a_report_and_resumes(tmp_path):
    pytest.importorskip("matplotlib")
    sweep = [sys.executable, BENCHMARKS / "sweep.py", "--launcher", shlex.join(launcher(0)[:-2]), "--output", tmp_path]
    sweep += ["--collectives", "allreduce", "--timeout", 50]
    for ranks in ([2], [2, 3]):
        done = run([*sweep, "--ranks", *ranks, "--", "-m", "8:16", *BRIEFLY], timeout=120)
        assert done.returncode == 0, done.stdout
    assert "allreduce-2.json exists" in done.stdout
    page = (tmp_path / "report.html").read_text()
    assert ("allreduce, 2 ranks" in page, "allreduce, 3 ranks" in page) == (True, True)
