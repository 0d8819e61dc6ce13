import argparse
import contextlib
import sys
from pathlib import Path

import pytest

from acollpy.bench import results, suites
from acollpy.bench.results import Measurement
from acollpy.bench.saved_output import parse
from acollpy.cli import osu

OSU = """
# OSU MPI All-to-All Personalized Exchange Latency Test v7.2
# Datatype: MPI_INT.
# Size       Avg Latency(us)   Min Latency(us)   Max Latency(us)  Iterations
4                      12.50             11.25             13.75        1000
8                      22.50             21.25             23.75        1000
"""
IMB = """#    Intel(R) MPI Benchmarks 2021.7, MPI-1 part
# MPI_Datatype                   :   MPI_BYTE
# MPI_Datatype for reductions    :   MPI_FLOAT
# Benchmarking PingPong
# #processes = 2
       #bytes #repetitions      t[usec]   Mbytes/sec
            1         1000         0.30         3.33
# Benchmarking Reduce_scatter_block
# #processes = 4
# ( 4 additional processes waiting in MPI_Barrier)
       #bytes #repetitions  t_min[usec]  t_max[usec]  t_avg[usec]
           16          500         1.00         3.00         2.00
# Benchmarking Barrier
# #processes = 8
 #repetitions  t_min[usec]  t_max[usec]  t_avg[usec]
         1000         4.00         6.00         5.00
"""
SAMPLES = Path(__file__).parents[3] / "shared" / "data" / "benchmark-output"


def rows(text, *arguments):
    return parse(text, *arguments).results.measurements


def command(*arguments):
    parser = argparse.ArgumentParser()
    osu.add_arguments(parser)
    return osu.run(parser.parse_args(list(map(str, arguments))))


def test_osu_columns_are_found_by_name():
    first = Measurement("alltoall", "osu", 4, 12.5, 11.25, 13.75, iterations=1000, ranks=6, datatype="MPI_INT")
    assert rows(OSU, None, 6)[0] == first
    assert parse(OSU).results.machine == {"benchmark": "OSU 7.2"}


def test_imb_has_its_own_column_order_and_its_own_idea_of_a_size():
    assert rows(IMB) == [
        Measurement("reduce_scatter_block", "imb", 64, 2.0, 1.0, 3.0, iterations=500, ranks=4, datatype="MPI_FLOAT"),
        Measurement("barrier", "imb", 0, 5.0, 4.0, 6.0, iterations=1000, ranks=8),
    ]
    assert [row.collective for row in rows(IMB, "barrier")] == ["barrier"]


@pytest.mark.parametrize(
    ("title", "collective"),
    [
        ("MPI All-to-Allv Personalized Exchange", "alltoallv"),
        ("MPI-CUDA Allreduce", "allreduce"),
        ("MPI Broadcast", "bcast"),
        ("MPI Reduce_scatter_block", "reduce_scatter_block"),
    ],
)
def test_old_osu_output_without_a_datatype(title, collective):
    text = f"# OSU {title} Latency Test v5.6\n# Size Avg Latency(us) Validation\n8 1.50 Fail\n"
    assert rows(text) == [Measurement(collective, "osu", 8, 1.5, valid=False)]


def test_a_barrier_has_no_size():
    assert rows("# OSU MPI Barrier Latency Test v7.4\n# Avg Latency(us)\n     0.75\n")[0].avg_us == 0.75


@pytest.mark.parametrize("tag", ["", "[1,0]<stdout>: ", "[0] ", "  0: ", "\x1b[32m"])
def test_launcher_noise_changes_nothing(tag):
    noise = "[node7:4242] mca: a warning\n--------\n2 more processes have sent help message btl.txt\n# a remark\n"
    assert rows("".join(f"{noise}{tag}{line}\n" for line in OSU.splitlines())) == rows(OSU)


@pytest.mark.parametrize("text", [OSU, IMB], ids=["osu", "imb"])
def test_output_cut_anywhere_gives_no_wrong_number(text):
    whole, counts = rows(text), set()
    for end in range(len(text)):
        with contextlib.suppress(ValueError):
            found = rows(text[:end])
            assert found == whole[: len(found)]
            counts.add(len(found))
    assert counts == {1, 2}


def test_a_title_is_found_amid_noise():
    second = OSU.replace("\n# OSU MPI All-to-All Personalized Exchange", "warning: # OSU MPI Allgather")
    assert [row.collective for row in rows(OSU + second)] == ["alltoall"] * 2 + ["allgather"] * 2


def test_a_damaged_row_is_reported():
    parsed = parse(OSU.replace("21.25", "21.srun: error"))
    assert [row.bytes for row in parsed.results.measurements] == [4]
    assert parsed.warnings[0].startswith("line 6 is not a whole row")


def test_a_table_without_a_title_needs_a_name():
    table = OSU[OSU.index("# Size") :]
    assert rows(table, "bcast")[0].collective == "bcast"
    with pytest.raises(ValueError, match="line 1 starts a table that has no title"):
        parse(table)


def test_a_collective_that_acoll_lacks_is_named():
    with pytest.raises(ValueError, match="table of scatter"):
        parse(OSU.replace("All-to-All Personalized Exchange", "Scatter"))


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="no samples of real output")
def test_every_row_of_real_output_is_read():
    for path in SAMPLES.iterdir():
        text = path.read_text()
        parsed = parse(text)
        sizes = [int(line.split()[0]) for line in text.splitlines() if line.strip()[:1].isdigit()]
        assert ([row.bytes for row in parsed.results.measurements], parsed.warnings) == (sizes, [])


def test_parsed_output_is_not_credited_to_this_machine(tmp_path):
    (tmp_path / "out.txt").write_text(OSU, encoding="utf-16", newline="\r\n")
    assert command("--parse", tmp_path / "out.txt", "-n", 3, "--json", tmp_path / "r.json") == 0
    assert results.load(tmp_path / "r.json") == parse(OSU, None, 3).results


def test_a_hole_in_a_log_costs_only_the_row_that_it_hit(tmp_path, capsys):
    (tmp_path / "out.txt").write_text(OSU.replace("11.25", "\0" * 5) + "\0" * 99 + "24 1.00 1.00 1.00 1000\n")
    assert command("--parse", tmp_path / "out.txt", "--json", tmp_path / "r.json") == 0
    assert [row.bytes for row in results.load(tmp_path / "r.json").measurements] == [8]
    assert "line 5" in capsys.readouterr().err


def install(prefix, ending=""):
    """An installation of OSU with a launcher beside it, which records its arguments and prints a table."""
    launcher = (
        f"#!{sys.executable}\nimport sys, time\nopen({str(prefix / 'argv')!r}, 'w').write(' '.join(sys.argv[1:]))"
    )
    program = prefix / "libexec/osu-micro-benchmarks/mpi/collective/osu_alltoall"
    for path, text in ((program, ""), (prefix / "bin/mpiexec", f"{launcher}\nprint({OSU!r}, flush=True)\n{ending}")):
        path.parent.mkdir(parents=True)
        path.write_text(text)
        path.chmod(0o755)
    return program


def test_the_program_runs_under_the_launcher_installed_with_it(tmp_path):
    program = install(tmp_path)
    command("alltoall", "-n", 5, "-m", "4:1K", "--flags=-x 3", "--path", tmp_path, "--json", tmp_path / "r.json")
    assert (tmp_path / "argv").read_text() == f"-n 5 {program} -f -m 4:1024 -x 3"
    saved = results.load(tmp_path / "r.json")
    assert saved.measurements == rows(OSU, None, 5)
    assert saved.machine["cpu"]


@pytest.mark.parametrize(("ending", "message"), [("sys.exit(3)", "status 3"), ("time.sleep(60)", "stopped after")])
def test_a_run_that_fails_keeps_what_it_measured(tmp_path, ending, message):
    install(tmp_path, ending)
    with pytest.raises(OSError, match=message):
        command("alltoall", "--path", tmp_path, "--timeout", 2 if "sleep" in ending else 60, "--json", tmp_path / "r")
    assert len(results.load(tmp_path / "r").measurements) == 2


def test_a_missing_program_is_explained(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no osu_bcast or IMB-MPI1 in .*configure.*pip install impi-rt"):
        command("bcast", "--path", tmp_path)


def test_sizes_become_the_exponents_that_imb_wants():
    wanted = ["Reduce_scatter_block", "-npmin", "4", "-msglog", "2:8"]
    assert suites.arguments("imb", "reduce_scatter_block", 4, (16, 1024), None) == wanted
