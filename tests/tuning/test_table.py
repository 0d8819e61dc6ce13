"""acoll's own table format."""

import json
import subprocess
import sys
from importlib.resources import files

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acollpy import tuning
from acollpy.model import collectives
from acollpy.model.errors import TableError
from acollpy.tuning import Rule, Table, document, native

SCHEMA = json.loads(files("acollpy.tuning").joinpath("table.schema.json").read_text())
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)
HEAD = {"format": "acoll-tuning", "version": 1}
BRUCK = {"collective": "alltoall", "algorithm": "bruck"}


def with_rule(**changes):
    return HEAD | {"rules": [BRUCK | changes]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_a_table_typed_by_hand_is_read(tmp_path, encoding, mark):
    text = """// Zürich's cluster
    {"Format": "ACOLL-Tuning", "version": 1.0, /* two
       lines */ "measured": [{"URL": "a//b#c"}],
     "rules": [  # small first
      {"collective": "AllToAll", "MAX_BYTES": "4K", "min_ranks": "8", "algorithm": "Bruck", "memory": NULL,},
      {"collective": "allreduce", "min_bytes": "1 MiB", "max_bytes": "inf", "nodes": "Many", "algorithm": "ring"},
     ],}"""
    (tmp_path / "t").write_text(mark + text, encoding=encoding, newline="\r\n")
    assert tuning.load(tmp_path / "t") == Table(
        (Rule("alltoall", "bruck", max_bytes=4096, min_ranks=8), Rule("allreduce", "ring", 2**20, nodes="many")),
        str(tmp_path / "t"),
        ({"URL": "a//b#c"},),
    )


def test_applicable_keeps_the_order_and_ignores_size():
    rules = (
        Rule("alltoall", "shm", max_bytes=8, nodes="one"),
        Rule("alltoall", "direct", memory="cuda"),
        Rule("alltoall", "bruck", min_bytes=9, min_ranks=4, max_ranks=8),
        Rule("bcast", "mpi"),
        Rule("alltoall", "pairwise", nodes="many", memory="host"),
    )

    def names(*call):
        return [rule.algorithm for rule in Table(rules, "t").applicable("alltoall", *call)]

    assert names(4, 1, "host") == ["shm", "bruck"]
    assert names(8, 2, "cuda") == ["direct", "bruck"]
    assert names(3, 3, "host") == names(9, 2, "host") == ["pairwise"]


def test_writing_gives_a_rule_a_line_and_reads_back():
    rules = (Rule("alltoall", "bruck", 1, 2, 3, 4, "many", "host"), Rule("barrier", "mpi", max_bytes=0))
    table = Table(rules, "t", ({"cpu": "Épyc", "ranks": [2, 4]},))
    text = tuning.to_json(table)
    assert '  {"collective": "barrier", "max_bytes": 0, "algorithm": "mpi"}' in text.splitlines()
    assert {tuning.loads(text, "t")} == {table}
    VALIDATOR.validate(json.loads(text))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ('"max_byts": 1', "unknown key 'max_byts'.*'max_bytes'"),
        ('"nodes": "mani"', "'mani'.*'many'"),
        ('"min_bytes": 9, "max_bytes": 8', r"rule 1: min_bytes \(9\) is above"),
        ('"min_ranks": 9, "max_ranks": 8', r"rule 1: min_ranks \(9\) is above"),
        ('"max_bytes": 1, "max_bytes": 2', "'max_bytes' appears twice"),
        ('"max_bytes": 1, "Max_Bytes": 2', "'Max_Bytes' appears twice"),
        ('"max_bytes": true', "'max_bytes' must be a whole number, not true"),
        ('"max_bytes": "4Q"', "'4Q' is not a size"),
        ('"max_bytes": 4K', "double quotes.*found '4K'"),
        ('"max_bytes": NaN', "found 'NaN'"),
        ('"max_bytes": 1e999', "too large"),
        ('"max_bytes": "9999999T"', "at most"),
        ('"max_bytes": 1 "nodes": "one"', "expected ',' or a closing bracket, found '\"nodes"),
        ('"nodes": "one', "string that isn't closed"),
        ('"nodes": "\\q"', "invalid escape"),
        ("/* nodes", "comment that isn't closed"),
        (",", "expected a key"),
        ('"nodes": [,]', "expected a value"),
    ],
)
def test_a_mistake_is_named_with_file_and_line(rule, message):
    text = '{"format": "acoll-tuning", "version": 1, /*\n*/ "rules": [\n{"collective": "bcast", "algorithm": "mpi", '
    with pytest.raises(TableError, match=f"^my.json, line 3: .*{message}"):
        tuning.loads(text + rule + "}]}", "my.json")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(with_rule(algorithm="pairwize")), "line 1: .*pairwise"),
        (json.dumps(with_rule(collective="all_reduce")), "'allreduce'"),
        (json.dumps(HEAD | {"version": 2, "novelty": 1}), "version 2.*upgrade"),
        (json.dumps(HEAD | {"rules": []}) + "{}", "expected the end of the file"),
        (json.dumps(with_rule())[:-2], "found the end of the file"),
        ('{"rules": ' + "[" * 100_000, "nested more than"),
        (" " * (2**24 + 1), "larger than 16 MiB"),
        ("// nothing\n", "is empty"),
        ("[]", "starts with '\\['"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_table_is_refused(text, message):
    with pytest.raises(TableError, match=f"^t.*{message}"):
        tuning.loads(text, "t")


def test_a_file_that_cannot_be_read_is_a_table_error(tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(2**24 + 1)
    for name, cause in (("absent", "No such file"), ("", "Is a directory"), ("huge", "the file is larger")):
        with pytest.raises(TableError, match=f"^{tmp_path / name}: {cause}"):
            tuning.load(tmp_path / name)


def test_the_schema_names_what_the_reader_knows():
    VALIDATOR.check_schema(SCHEMA)
    rule = SCHEMA["$defs"]["rule"]["properties"]
    assert set(SCHEMA["properties"]) == {*native.REQUIRED_KEYS, *native.OPTIONAL_KEYS}
    assert set(rule) == {"collective", "algorithm", *native.CONDITIONS}
    assert (rule["collective"]["enum"], rule["memory"]["enum"]) == (
        list(collectives.COLLECTIVES),
        list(collectives.MEMORIES),
    )


@pytest.mark.parametrize("key", ["collective", "algorithm", "extra", *native.CONDITIONS])
def test_schema_and_reader_agree_on_each_value(key):
    values = [0, 1, 8.0, 1.5, -1, 2**31, 2**63, True, "", "4K", "1.5 MiB", "4Q", "inf", "one", "host", [], {}]
    tables = [with_rule(**{key: value}) for value in values if key != "algorithm" or not isinstance(value, str)]
    tables += [HEAD, {"rules": []}, *(with_rule() | {top: v} for top in SCHEMA["properties"] for v in values)]
    for table in tables:
        try:
            accepted = bool(tuning.loads(json.dumps(table), "t"))
        except TableError:
            accepted = False
        assert accepted == VALIDATOR.is_valid(table), table


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats(-1e300, 1e300) | st.text('a"\\/*#\n\té😀'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("aA,:"), inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, database=None, deadline=None)
@given(JSON_VALUES, st.sampled_from([None, 2]), st.booleans())
def test_plain_json_means_what_it_means_to_python(value, indent, ascii_only):
    text = json.dumps(value, indent=indent, ensure_ascii=ascii_only)
    assert document.read(text, document.Node.plain) == document.read(f"{text} # typed", document.Node.plain) == value


def test_the_built_in_table_is_valid_and_read_once():
    assert tuning.builtin() is tuning.builtin()
    assert tuning.builtin().source == "built-in"
    VALIDATOR.validate(json.loads(tuning.to_json(tuning.builtin())))


def test_tables_that_acoll_wrote_need_neither_mpi_nor_heavy_imports(tmp_path):
    (tmp_path / "t").write_text(tuning.to_json(tuning.builtin()))
    program = "import sys; old = {*sys.modules}; import acollpy.tuning as t; t.builtin(); t.load('t')"
    command = [sys.executable, "-c", f"{program}; print(*{{*sys.modules}} - old)"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=True)
    readers = {f"acollpy.tuning.{name}" for name in ("lenient", "openmpi", "mpich")}
    assert not {"mpi4py.MPI", "numpy", "dataclasses", "pathlib", "difflib", *readers} & set(done.stdout.split())
