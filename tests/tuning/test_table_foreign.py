"""Open MPI's and MPICH's tables."""

import json
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acollpy import tuning
from acollpy.model.errors import TableError
from acollpy.tuning import Rule, Table, openmpi_classic, openmpi_json

SAMPLES = Path(__file__).parents[3] / "shared" / "data" / "tuning"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the libraries' own files are not here")

CLASSIC = """\
3  # collectives
3 2  # alltoall
4 2
0 3 0 0
1000 2 0 0
16 3
0 0 0 0
4096 4 0 0
65536 2 0 0
2 1  # allreduce
1 3
0 3 0 0
1000 6 0 8192
9000 2 0 0
9 1  # gather
1 1
0 1 0 0
"""


def choice(table, collective, ranks, size, nodes=2):
    rules = table.applicable(collective, ranks, nodes, "host")
    return next((rule.algorithm for rule in rules if rule.covers_bytes(size)), None)


def choices(table, collective, ranks, *sizes, nodes=2):
    return [choice(table, collective, ranks, size, nodes) for size in sizes]


def load_json(value, everywhere=False):
    return tuning.loads(json.dumps(value), "t", everywhere)


def leaf(name):
    return {f"algorithm=MPIR_{name}": {}}


def test_classic_alltoall_sizes_are_ranks_times_block():
    table = tuning.loads(CLASSIC, "t")
    for ranks in range(1, 16):
        last = 999 // ranks
        assert choices(table, "alltoall", ranks, 0, last, last + 1, 2**40) == ["bruck"] * 2 + ["pairwise"] * 2
    for ranks in (16, 37, 64, 96, 192, 1024):
        last = 65535 // ranks
        assert choices(table, "alltoall", ranks, 4095 // ranks, last, last + 1) == ["mpi", "linear", "pairwise"]


def test_between_bands_a_threshold_is_off_by_less_than_an_eighth():
    table = tuning.loads("1 3 1 1 2 0 3 0 0 1000000000 2 0 0", "t")
    for ranks in (65, 71, 100, 143, 1000, 100_000):
        exact = 10**9 // ranks
        assert choices(table, "alltoall", ranks, exact - 1, exact * 9 // 8 + 1) == ["bruck", "pairwise"]


def test_classic_allreduce_sizes_are_the_vector_and_notes_say_what_is_lost():
    table = tuning.loads(CLASSIC, "t")
    assert [rule for rule in table.rules if rule.collective == "allreduce"] == [
        Rule("allreduce", "recursive_doubling", 0, 999, nodes="many"),
        Rule("allreduce", "rabenseifner", 1000, 8999, nodes="many"),
        Rule("allreduce", "mpi", 9000, nodes="many"),
    ]
    for lost in ("linear_sync by linear", "nonoverlapping", "gather: no counterpart", "segment size"):
        assert lost in "\n".join(table.notes)


def test_imported_rules_hold_on_one_node_only_when_asked():
    assert choice(tuning.loads(CLASSIC, "t"), "alltoall", 4, 8, nodes=1) is None
    assert {rule.nodes for rule in tuning.loads(CLASSIC, "t", everywhere=True).rules} == {None}


def test_version_2_has_an_optional_fifth_number():
    table = tuning.loads("rule-file-version-2\n1\n2\n1\n1\n2\n0 3 0 0 16\n0x40 4 0 0\n", "t")
    assert choices(table, "allreduce", 4, 63, 64) == ["recursive_doubling", "ring"]


def test_blocks_that_all_omit_their_first_rule_are_read_with_a_warning():
    table = tuning.loads("1\n2\n2\n2\n2\n64 3 0 0\n8\n3\n16 4 0 0\n32 6 0 0\n", "t")
    assert choices(table, "allreduce", 2, 63, 64) == ["mpi", "recursive_doubling"]
    assert choices(table, "allreduce", 8, 0, 16, 32) == ["mpi", "ring", "rabenseifner"]
    assert "Open MPI itself would ignore this file" in table.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLASSIC.removesuffix("0 1 0 0\n"), "line 16: .*end of the file"),
        (CLASSIC + "64 1 0 0\n", "line 18: .*follows the last rule"),
        (CLASSIC.replace("65536", "64K"), "line 9: .*'64K'"),
        (CLASSIC.replace("65536", "64"), "line 9: sizes must ascend"),
        (CLASSIC.replace("16 3", "2 3"), "line 6: rank counts must ascend"),
        (CLASSIC.replace("9 1 ", "3 1 "), "line 15: alltoall appears twice"),
        (CLASSIC.replace("9 1 ", "99 1 "), "line 15: .*collective's id"),
        ("1 2 1 1 2\n0 3 0 0\n", "line 2: .*end of the file"),
        ("1 2 2000000000", "line 1: .*end of the file"),
        ("rule-file-version-3\n0", "line 1: .*version 3"),
        ("1 3 1 1 9000 " + " ".join(f"{n << 30} {n % 2 + 1} 0 0" for n in range(9000)), "line 1: .*too many"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_classic_file_is_refused_with_the_line(text, message):
    with pytest.raises(TableError, match=f"^t, {message}"):
        tuning.loads(text, "t")


def test_open_mpi_json_takes_the_first_match_without_falling_through():
    overlapping = [{"msg_size_min": 64, "msg_size_max": 128, "alg": 4}, {"msg_size_max": "1K", "alg": "rabenseifner"}]
    groups = [
        {"comm_rank_distribution": "one-per-node", "rules": [{"alg": 4}]},
        {"comm_rank_distribution": "single-node", "rules": [{"alg": "ring"}]},
        {"comm_size_min": 4, "comm_size_max": 8, "rules": overlapping},
        {"comm_size_min": 4, "comm_size_max": "inf", "rules": [{"msg_size_max": "INF", "alg": 3}]},
    ]
    rules = {"rule_file_version": 3, "module": "tuned", "collectives": {"allreduce": groups, "neighbor_alltoall": []}}
    table = load_json(rules, everywhere=True)
    assert choices(table, "allreduce", 8, 63, 64, 128, 129) == ["rabenseifner", "ring", "ring", "rabenseifner"]
    assert [choice(table, "allreduce", ranks, 1025) for ranks in (3, 8, 9)] == [None, "mpi", "recursive_doubling"]
    assert choice(table, "allreduce", 9, 0, nodes=1) == "ring"
    for lost in ("one-per-node", "single-node", "neighbor_alltoall"):
        assert lost in "\n".join(load_json(rules).notes)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"rule_file_version": 4, "new": 1}, "version 4"),
        ({"collectives": {"altoall": []}}, "'alltoall'"),
        ({"collectives": {"alltoall": [{"rules": [{"alg": "bruck"}]}]}}, "'modified_bruck'"),
        ({"collectives": {"alltoall": [{"rules": [{"alg": 1, "msg_size_mx": 1}]}]}}, "'msg_size_max'"),
        ({"collectives": {"alltoall": [{"comm_size_min": 3, "comm_size_max": 2, "rules": []}]}}, "is above"),
        ({"collective=altoall": {}}, "'collective=alltoall'"),
        ({"collective=bcast": {"com_size<8": {}}}, "'comm_size'"),
        ({"collective=bcast": {"comm_size=8": {}}}, "'comm_size<=N'"),
        ({"collective=bcast": {"comm_size>8": {}}}, "is not a test"),
        ({"collective=bcast": {"comm_size=any": {}, "comm_size=pow2": {}}}, "must come last"),
        ({"collective=bcast": 1}, "must be an object"),
        ({"comm_size<8": {}}, "names no collective"),
        ({"collective=bcast-intra": {"any": {}}}, "follows MPICH 5.0's"),
    ],
)
def test_a_bad_json_file_is_refused_with_the_nearest_name(table, message):
    with pytest.raises(TableError, match=f"^t, line 1: .*{message}"):
        load_json(table)


@pytest.mark.parametrize("name", ["bruck", "bruck-k-fanout", 2])
def test_allgather_has_other_names_in_open_mpi_6(name):
    rules = [{"msg_size_max": 8191, "alg": name, "faninout": 2}, {"alg": "direct-messaging"}]
    table = load_json({"collectives": {"allgather": [{"rules": rules}]}})
    assert choices(table, "allgather", 4, 2047, 2048) == ["bruck", "mpi"]
    assert table.notes == ("allgather: no counterpart, so left to the MPI library: direct-messaging",)


@pytest.mark.parametrize("collective", ["gather", "scatter", "scan", "exscan", "reduce_scatter", "gatherv"])
def test_open_mpi_s_choice_stays_with_the_library_where_acoll_has_nothing_like_it(collective):
    table = load_json({"collectives": {collective: [{"rules": [{"alg": 1}]}]}})
    assert table.rules == (Rule(collective, "mpi", nodes="many"),)
    assert table.notes[0].startswith(f"{collective}: no counterpart")


def test_mpich_s_compositions_are_left_to_the_library():
    table = load_json({"collective=scan": {"composition=MPIDI_Scan_intra_composition_alpha": {}}})
    assert table.rules == (Rule("scan", "mpi", nodes="many"),)
    assert "no counterpart" in table.notes[0]


@pytest.mark.parametrize(("test", "last"), [("total_msg_size<600", 599), ("count<=10", 87)])
def test_mpich_tests_the_whole_vector_of_a_reduce_scatter(test, last):
    small, large = leaf("Reduce_scatter_intra_recursive_halving"), leaf("Reduce_scatter_intra_pairwise")
    table = load_json({"collective=reduce_scatter": {test: small, "comm_size=any": large}})
    assert choices(table, "reduce_scatter", 6, last, last + 1) == ["mpi", "ordered"]


def test_mpich_sizes_mean_what_they_mean_there():
    def split(test, small, large):
        return {test: leaf(small), f"{test.partition('<')[0]}=any": leaf(large)}

    table = load_json(
        {
            "collective=alltoall": split("avg_msg_size<=256", "Alltoall_intra_brucks", "Alltoall_intra_pairwise"),
            "collective=allreduce": split("total_msg_size<600", "Allreduce_intra_smp", "Allreduce_intra_ring"),
            "collective=reduce": split("count<pow2", "Reduce_intra_binomial", "Reduce_intra_other"),
            "collective=reduce_scatter_block": split(
                "total_msg_size<600", "Reduce_scatter_block_intra_other", "Reduce_scatter_block_intra_pairwise"
            ),
        }
    )
    assert choices(table, "alltoall", 6, 256, 257) == ["bruck", "pairwise"]
    assert choices(table, "allreduce", 6, 99, 100) == ["node_aware", "ring"]
    assert choices(table, "reduce", 6, 3 * 8, 4 * 8) == ["binomial", "mpi"]
    assert choices(table, "reduce_scatter_block", 6, 599, 600) == ["mpi", "ring"]


def test_mpich_follows_the_first_test_that_passes():
    branches = {
        "comm_size=node_comm_size": leaf("Allgather_intra_nb"),
        "comm_size<=3": {"total_msg_size<30": leaf("Allgather_intra_brucks")},
        "comm_size=pow2": leaf("Allgather_intra_recursive_doubling"),
        "comm_size=any": leaf("Allgather_intra_ring"),
    }
    tree = {"comm_type=inter": leaf("Allgather_inter_x"), "comm_type=intra": {"collective=allgather": branches}}
    table = load_json(tree, everywhere=True)
    assert choices(table, "allgather", 3, 9, 10) == ["bruck", None]
    assert [choice(table, "allgather", n, 8) for n in (4095, 4096, 4097)] == ["ring", "recursive_doubling", "ring"]
    assert choice(table, "allgather", 4, 8, nodes=1) == "mpi"


@st.composite
def exportable_rules(draw):
    low, first = draw(st.sampled_from([0, 1, 100, 4097])), draw(st.sampled_from([1, 3, 96]))
    high = draw(st.sampled_from([None, low, low + 4096]))
    last = draw(st.sampled_from([None, first, first + 3]))
    collective, algorithm = draw(st.sampled_from(["allgather", "allreduce"])), draw(st.sampled_from(["ring", "mpi"]))
    return Rule(collective, algorithm, low, high, first, last, draw(st.sampled_from([None, "one", "many"])))


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(st.lists(exportable_rules(), min_size=2, max_size=5))
def test_an_exported_table_chooses_the_same_when_read_back(rules):
    table = Table(tuple(rules), "t")
    classic, both = openmpi_classic.write(table, "many")[0], openmpi_json.write(table)[0]
    sizes = {size for r in rules for edge in (r.min_bytes, r.max_bytes or 0) for size in (edge, edge + 1, edge // 2)}
    for text, node_counts in ((classic, [2]), (both, [1, 2])):
        back = tuning.loads(text, "t", everywhere=True)
        assert back.notes == ()
        for collective in ("allgather", "allreduce"):
            for ranks, nodes in ((ranks, nodes) for ranks in (2, 3, 4, 7, 96, 192) for nodes in node_counts):
                before, after = (choices(t, collective, ranks, *sizes, nodes=nodes) for t in (table, back))
                assert [name or "mpi" for name in after] == [name or "mpi" for name in before]


def test_export_passes_over_what_open_mpi_lacks_and_says_so():
    rules = (
        Rule("allreduce", "direct", memory="cuda"),
        Rule("allreduce", "rabenseifner", nodes="one"),
        Rule("allreduce", "node_aware"),
        Rule("allreduce", "ring", min_bytes=64, min_ranks=4),
    )
    text, notes = openmpi_classic.write(Table(rules, "t"))
    numbers = [int(word) for line in text.splitlines() for word in line.partition("#")[0].split()]
    assert numbers == [1, 2, 2, *(1, 1, 0, 0, 0, 0), *(4, 2, 0, 0, 0, 0, 64, 4, 0, 0)]
    for lost in ("cuda", "node_aware", "nodes=one"):
        assert lost in "\n".join(notes)


def test_exports_suit_open_mpi_6():
    table = Table((Rule("allgather", "bruck"),), "t")
    assert "  0 2 2 0 # bruck" in openmpi_classic.write(table)[0].splitlines()
    rules = [{"msg_size_min": 0, "alg": 2, "faninout": 2}]
    group = {"comm_size_min": 1, "comm_rank_distribution": "any", "rules": rules}
    assert json.loads(openmpi_json.write(table)[0])["collectives"] == {"allgather": [group]}


def test_a_table_for_one_node_exports_those_rules():
    text, notes = openmpi_classic.write(Table((Rule("allreduce", "ring", nodes="one"),), "t"))
    assert (tuning.loads(text, "t").rules, notes) == ((Rule("allreduce", "ring", nodes="many"),), [])


@needs_samples
def test_open_mpi_s_sample():
    table = tuning.load(SAMPLES / "openmpi-decision.file")
    assert choices(table, "alltoall", 8, 127, 128, 512, 16384) == ["bruck", "linear", "bruck", "pairwise"]
    assert choices(table, "allreduce", 100, 0, 2048, 32768) == ["mpi", "recursive_doubling", "rabenseifner"]
    assert tuning.loads(tuning.to_json(table), "t").rules == table.rules


@needs_samples
def test_mpich_s_generic_selection():
    table = tuning.load(SAMPLES / "mpich-generic.json")
    assert choices(table, "alltoall", 8, 256, 257, 32768, 32769) == ["bruck", "linear", "linear", "pairwise"]
    assert choices(table, "allgather", 16, 32767, 32768) == ["recursive_doubling", "ring"]
    assert choices(table, "allgather", 10, 8191, 8192) == ["bruck", "ring"]
    assert tuning.loads(tuning.to_json(table), "t").rules == table.rules


@needs_samples
def test_exported_json_satisfies_open_mpi_s_schema():
    # The schema's `anyOf` refers to its list of choices, where JSON Schema wants the list itself.
    def mend(value):
        return {"anyOf": [{"type": "integer"}, {"const": "inf"}]} if "anyOf" in value else value

    schema = json.loads((SAMPLES / "openmpi-v3-schema.json").read_text(), object_hook=mend)
    rules = (Rule("alltoall", "bruck", max_bytes=64, max_ranks=4, nodes="one"), Rule("reduce", "binomial"))
    exported = json.loads(openmpi_json.write(Table(rules, "t"))[0])
    assert set(exported["collectives"]) == {"alltoall", "reduce"}
    jsonschema.Draft201909Validator(schema).validate(exported)
