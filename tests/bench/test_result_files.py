import csv
import io
import json
from dataclasses import replace

import pytest

from acollpy.bench import results
from acollpy.bench.results import Measurement, Results

ROW = Measurement("alltoall", "acoll", 0, 0.25, ranks=4, valid=False, algorithm="parallel_split:factor=2,base=bruck")

# Users keep such files. Every later release has to read this text as it stands.
VERSION_1 = """{"format": "acoll-results", "version": 1, "machine": {"cpu": "Zen"}, "measurements": [
 {"collective": "allreduce", "program": "acoll", "bytes": 64, "avg_us": 1.5, "min_us": 1, "max_us": 2.0, "p50_us": 1.4,
  "p90_us": 1.8, "p99_us": 3.0, "iterations": 100, "valid": true, "ranks": 8, "nodes": 2, "algorithm": "ring",
  "forced": true, "datatype": "MPI_FLOAT", "in_place": true, "shared": true, "rewrite": true},
 {"collective": "barrier", "program": "osu", "bytes": 0, "avg_us": 0.5}]}"""


def test_version_1_still_opens():
    times = (1.5, 1, 2.0, 1.4, 1.8, 3.0)
    full = Measurement("allreduce", "acoll", 64, *times, 100, True, 8, 2, "ring", True, "MPI_FLOAT", True, True, True)
    assert results.loads(VERSION_1) == Results({"cpu": "Zen"}, [full, Measurement("barrier", "osu", 0, 0.5)])


@pytest.mark.parametrize("rows", [[], [ROW], [ROW, replace(ROW, bytes=8, valid=None)]])
def test_what_is_saved_is_loaded(tmp_path, rows):
    saved = Results({"cpu": 'a "µ" CPU'}, rows)
    results.save(saved, tmp_path / "r.json", None)
    assert results.load(tmp_path / "r.json") == saved


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_passed_through_windows_opens(tmp_path, encoding):
    (tmp_path / "r.json").write_text(VERSION_1, encoding=encoding, newline="\r\n")
    assert results.load(tmp_path / "r.json") == results.loads(VERSION_1)


def test_letter_case_does_not_make_another_collective_or_program():
    assert results.loads(VERSION_1.replace("barrier", "Barrier").replace("osu", "OSU")) == results.loads(VERSION_1)


def test_whole_numbers_may_have_a_point():
    assert repr(results.loads(VERSION_1.replace('"bytes": 64', '"bytes": 64.0'))) == repr(results.loads(VERSION_1))


def test_keys_that_a_later_release_adds_are_skipped():
    later = VERSION_1.replace('"bytes": 0', '"bytes": 0, "joules": 3').replace('"machine"', '"notes": [], "machine"')
    assert results.loads(later) == results.loads(VERSION_1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "version 2 of the format.*Upgrade"),
        ("acoll-results", "acoll-tuning", '"format" is not "acoll-results"'),
        ('"avg_us": 0.5', '"avg_us": NaN', 'measurement 2: "avg_us" must be microseconds, not nan'),
        ('"avg_us": 0.5', '"avg": 0.5', 'measurement 2: "avg_us" is missing'),
        ('"barrier"', '""', 'measurement 2: "collective" must be a name'),
        ('"bytes": 64', '"bytes": -1', 'measurement 1: "bytes" must be a whole number'),
        ('"ranks": 8', '"ranks": true', 'measurement 1: "ranks" must be a whole number'),
        ("0.5}]}", "0.5", "line 5, column .*not JSON"),
        ('{"cpu": "Zen"}', "[" * 100_000, "nested too deeply"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_refused_with_the_place(tmp_path, old, new, message):
    (tmp_path / "r.json").write_text(VERSION_1.replace(old, new))
    with pytest.raises(ValueError, match=f"r.json: .*{message}"):
        results.load(tmp_path / "r.json")


def test_control_characters_do_not_survive_reading():
    text = VERSION_1.replace('"Zen"', json.dumps("a\x1b[2J\ud800\nb"))
    assert results.loads(text).machine == {"cpu": "a\ufffd[2J\ufffd b"}


def test_csv_is_one_table_in_which_text_stays_text():
    machine = {"cpu": "=1+1", "mpi": 'Open "MPI", 5', "command": " @sum(A1)"}
    (row,) = csv.DictReader(io.StringIO(results.to_csv(Results(machine, [replace(ROW, datatype="-x")]))))
    assert (row["machine_cpu"], row["machine_command"], row["datatype"]) == ("'=1+1", "' @sum(A1)", "'-x")
    assert (row["machine_mpi"], row["algorithm"]) == (machine["mpi"], ROW.algorithm)
    assert (row["avg_us"], row["min_us"]) == ("0.25", "")
