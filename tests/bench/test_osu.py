"""`acoll osu`."""

import argparse
import sys
from dataclasses import replace

import pytest
from benchmark_output import OSU

from acollpy.bench import comparison, results, suites
from acollpy.bench.saved_output import parse
from acollpy.cli import osu


def rows(text, *arguments):
    return parse(text, *arguments).results.measurements


def command(*arguments):
    parser = argparse.ArgumentParser()
    osu.add_arguments(parser)
    return osu.run(parser.parse_args(list(map(str, arguments))))


def test_parsed_output_is_not_credited_to_this_machine(tmp_path):
    (tmp_path / "out.txt").write_text(OSU, encoding="utf-16", newline="\r\n")
    assert command("--parse", tmp_path / "out.txt", "-n", 3, "--json", tmp_path / "r.json") == 0
    assert results.load(tmp_path / "r.json") == parse(OSU, None, 3).results


def test_a_hole_in_a_log_costs_only_the_row_that_it_hit(tmp_path, capsys):
    (tmp_path / "out.txt").write_text("\0" + OSU.replace("11.25", "\0" * 5) + "\0" * 99 + "24 1.00 1.00 1.00 1000\n")
    assert command("--parse", tmp_path / "out.txt", "--json", tmp_path / "r.json") == 0
    assert [row.bytes for row in results.load(tmp_path / "r.json").measurements] == [8]
    assert "line 5" in capsys.readouterr().err


def install(prefix, ending="", output=OSU):
    """An installation of OSU with a launcher beside it, which records its arguments and prints a table."""
    launcher = (
        f"#!{sys.executable}\nimport sys, time\nopen({str(prefix / 'argv')!r}, 'w').write(' '.join(sys.argv[1:]))"
    )
    program = prefix / "libexec/osu-micro-benchmarks/mpi/collective/osu_alltoall"
    for path, text in ((program, ""), (prefix / "bin/mpiexec", f"{launcher}\nprint({output!r}, flush=True)\n{ending}")):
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


def install_with_turns(prefix, times):
    """Each launch prints the next of these times for 8 bytes, or fails if there is none, and notes its arguments."""
    script = f"""
log = open({str(prefix / "log")!r}, "a+")
print(*sys.argv[1:], file=log), log.seek(0)
print("8", *[f"{{{times!r}[len(log.readlines()) - 1]:.2f}}"] * 3, 1000)
"""
    return install(prefix, script, OSU[: OSU.index("\n4 ")])


def test_compare_takes_turns_and_keeps_the_median_run_of_each(tmp_path, capsys):
    program = install_with_turns(tmp_path, [6, 2, 90, 8, 1, 1])
    assert command("alltoall", "--compare", "--path", tmp_path, "--json", tmp_path / "r.json") == 0
    plain, served = f"-n 2 {program} -f", f"-n 2 {sys.executable} -m acoll run {program} -f"
    assert (tmp_path / "log").read_text().splitlines() == [plain, served, served, plain, plain, served]
    saved = results.load(tmp_path / "r.json")
    assert [(row.program, row.avg_us) for row in saved.measurements] == [("osu", 6), ("osu+acoll", 2)]
    assert "finished" not in saved.machine
    printed = capsys.readouterr().out
    assert printed.splitlines()[-2].split() == ["8", "6.00", "2.00", "3.00", "MPI_INT"]
    again = parse(printed + OSU)
    assert [row.avg_us for row in again.results.measurements if row.program == "osu+acoll"] == [2, 90, 1]
    assert (len(again.results.measurements), again.warnings) == (8, [])


def test_a_turn_that_fails_leaves_the_earlier_ones_saved(tmp_path):
    install_with_turns(tmp_path, [6, 2])
    with pytest.raises(ValueError, match="status 1"):
        command("alltoall", "--compare", "--turns", 2, "--path", tmp_path, "--json", tmp_path / "r.json")
    saved = results.load(tmp_path / "r.json")
    assert ([row.avg_us for row in saved.measurements], saved.machine["finished"]) == ([6, 2], "no")


def test_one_wrong_result_among_the_turns_is_kept_and_gets_no_speed_up():
    turns = [replace(row, program="osu+acoll", valid=valid) for valid in (False, True, True) for row in rows(OSU)[:1]]
    typical = comparison.typical(turns + rows(OSU)[:1])
    assert ([row.valid for row in typical], comparison.pairs(typical)) == ([None, False], [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--turns", 2], "is for --compare"), (["--compare", "--parse", "x"], "leave out"), (["--compare"], "DISABLE")],
)
def test_a_comparison_that_could_not_be_one_is_refused(monkeypatch, arguments, message):
    monkeypatch.setenv("ACOLL_DISABLE", "1")
    with pytest.raises(ValueError, match=message):
        command("bcast", *arguments)


def test_a_missing_program_is_explained(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no osu_bcast or IMB-MPI1 in .*configure.*pip install impi-rt"):
        command("bcast", "--path", tmp_path)


@pytest.mark.parametrize(
    ("flags", "in_place", "cuda"),
    [
        ("-l", True, False),
        ("-x 3 -flc", True, False),
        ("--in-place -dcuda", True, True),
        ("-fz --accelerator managed", False, True),
        ("-clog --tail-lat -d host", False, False),
    ],
)
def test_flags_that_the_output_does_not_show_are_stored(tmp_path, flags, in_place, cuda):
    install(tmp_path)
    (tmp_path / "out.txt").write_text(OSU)
    for source in (["alltoall", "--path", tmp_path], ["--parse", tmp_path / "out.txt"]):
        command(*source, f"--flags={flags}", "--json", tmp_path / "r.json")
        assert {(row.in_place, row.cuda) for row in results.load(tmp_path / "r.json").measurements} == {
            (in_place, cuda)
        }


@pytest.mark.parametrize(
    ("errors", "output", "cause"),
    [
        ("a warning\n-----\nThere are not enough\nslots.\n\nAdvice.\n-----\n", "", "There are not enough slots."),
        ("Invalid option [-q]\n\n", "Usage: osu_alltoall [options]", "Invalid option [-q]"),
        ("", "# a comment\nERROR: Parse error on option: -iter", "ERROR: Parse error on option: -iter"),
    ],
)
def test_a_run_that_measures_nothing_gives_its_own_cause(tmp_path, errors, output, cause):
    install(tmp_path, f"sys.exit({errors!r})", output)
    with pytest.raises(ValueError, match="status 1") as failure:
        command("alltoall", "--path", tmp_path)
    assert str(failure.value).endswith(f"status 1: {cause}")


def test_ranks_that_find_themselves_alone_suggest_another_launcher(tmp_path):
    install(tmp_path, "sys.exit('This test requires at least two processes')", "")
    with pytest.raises(ValueError, match=r"two processes\. Does the launcher belong"):
        command("alltoall", "--path", tmp_path)


@pytest.mark.parametrize("arguments", [["scan"], ["exscan"], ["alltoallw", "--suite", "imb"]])
def test_a_collective_that_the_suite_lacks_is_refused(arguments):
    with pytest.raises(ValueError, match=f"no benchmark of {arguments[0]}"):
        command(*arguments)


@pytest.mark.parametrize(
    ("name", "sizes"), [("Reduce_scatter_block", "2:8"), ("Reduce_scatter", "2:8"), ("Scatter", "4:10")]
)
def test_sizes_become_the_exponents_that_imb_wants(name, sizes):
    assert suites.arguments("imb", name.lower(), 4, (16, 1024), None) == [name, "-npmin", "4", "-msglog", sizes]
