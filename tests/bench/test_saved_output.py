"""Reading what OSU and IMB print."""

import contextlib
import re
from dataclasses import replace
from pathlib import Path

import pytest
from benchmark_output import IMB, OSU

from acollpy.bench.results import Measurement
from acollpy.bench.saved_output import parse

SAMPLES = Path(__file__).parents[3] / "shared" / "data" / "benchmark-output"
IMB_HEADER = "       #bytes #repetitions  t_min[usec]  t_max[usec]  t_avg[usec]"


def rows(text, *arguments):
    return parse(text, *arguments).results.measurements


def imb_table(name, *sizes, ranks="4"):
    lines = [f"{size:13}          100         1.00         3.00         2.00" for size in sizes]
    return "\n".join([f"# Benchmarking {name}", f"# #processes = {ranks}", IMB_HEADER, *lines, ""])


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
        ("MPI Gatherv", "gatherv"),
        ("MPI Scatter", "scatter"),
        ("MPI Reduce_scatter", "reduce_scatter"),
        ("MPI Broadcast", "bcast"),
        ("MPI Reduce_scatter_block", "reduce_scatter_block"),
    ],
)
def test_old_osu_output_without_a_datatype(title, collective):
    text = f"# OSU {title} Latency Test v5.6\n# Size Avg Latency(us) Validation\n8 1.50 Fail\n"
    assert rows(text) == [Measurement(collective, "osu", 8, 1.5, valid=False)]


def test_a_barrier_has_no_size():
    assert rows("# OSU MPI Barrier Latency Test v7.4\n# Avg Latency(us)\n     0.75\n")[0].avg_us == 0.75


@pytest.mark.parametrize(
    "form",
    [
        "{line}",
        "[1,0]<stdout>: {line}",
        "[Sat Dec 26 08:30:{n:02} 2026][1,0][node1:12103]<stdout>: {line}",
        '<stdout rank="0">{line}&#010; </stdout>',
        "[0] {line}",
        "  0: {line}",
        "node1:0: {line}",
        "2026-01-05T10:00:{n:02}.120Z {line}",
        "Jan {n:2} 10:00:00 {line}",
        "\x1b[32m{line}",
    ],
)
@pytest.mark.parametrize("text", [OSU, IMB], ids=["osu", "imb"])
def test_prefixes_and_noise_change_nothing(text, form):
    noise = "[node7:4242] mca: a warning\n--------\n2 more processes have sent help message btl.txt\n# a remark\n"
    lines = [form.format(line=line, n=n) + "\n" for n, line in enumerate(text.splitlines(), 5)]
    assert rows(noise.join(lines)) == rows("".join(lines)) == rows(text)


STAMPS = [
    "Sat Dec  5 08:30:07 2026<stdout>:",
    "Sat Dec 26 08:30:07 2026[1,0]<stdout>:",
    "[Sat Dec 26 08:30:07 2026][1,0]<stdout>: ",
    "[0] ",
    "0: ",
    "node1:0: ",
    "2026-01-05T10:00:07.120Z ",
]
BOTH = IMB + OSU + OSU.replace("All-to-All Personalized Exchange", "Gather")


@pytest.mark.parametrize("stamp", STAMPS)
def test_a_stamp_may_stand_where_a_line_end_was_lost(stamp):
    # Before the first title, only Open MPI's stamps can be told from the text.
    lines = [stamp + line for line in BOTH.splitlines(keepends=True)]
    for at in range(0 if "<stdout>" in stamp else 3, len(lines) - 1):
        joined = "".join([*lines[:at], lines[at].rstrip("\n"), *lines[at + 1 :]])
        assert parse(joined).results == parse(BOTH).results, lines[at]
    assert rows("".join(stamp + line for line in OSU.splitlines()[1:]) + "\n") == rows(OSU)


@pytest.mark.parametrize("stamp", STAMPS)
@pytest.mark.parametrize("places", [r"(?<=[\d)\]])(?=  )", r"(?<=\d\.)(?=\d\d\b)"], ids=["columns", "digits"])
def test_a_stamp_may_interrupt_a_line(stamp, places):
    text = "".join(stamp + re.sub(places, stamp, line) for line in BOTH.splitlines(keepends=True))
    assert rows(text) == rows(BOTH)


@pytest.mark.parametrize("lost", [r"(?m)^# ?", "#", r"# (?=OSU|Bench)", "# (?=Size)"])
@pytest.mark.parametrize("prefix", ["", "[0] "])
def test_no_line_needs_its_hash(lost, prefix):
    text = "".join(prefix + line for line in re.sub(lost, "", BOTH).splitlines(keepends=True))
    assert parse(text) == parse(BOTH)


@pytest.mark.parametrize(
    ("first", "second", "lost", "warning"),
    [
        (OSU, OSU, "# OSU", "starts a table that has lost its title"),
        (OSU, OSU, "# Size", "is a row under no header"),
        (imb_table("Bcast", 4), imb_table("Gather", 8), "# Bench", "starts a table that has lost its title"),
    ],
    ids=["osu title", "osu header", "imb title"],
)
def test_a_table_that_has_lost_a_line_is_not_credited_to_the_one_before(first, second, lost, warning):
    parsed = parse(first + re.sub(f"{lost}.*", "", second))
    assert parsed.results.measurements == rows(first) and warning in parsed.warnings[0]


def test_one_title_serves_a_table_for_each_datatype():
    found = rows(OSU + OSU[OSU.index("# Datatype") :].replace("MPI_INT", "MPI_FLOAT"))
    assert [row.datatype for row in found] == ["MPI_INT"] * 2 + ["MPI_FLOAT"] * 2


def test_open_mpi_may_tag_the_pieces_of_a_line():
    assert rows(OSU.replace("12.50", "12.50[1,0]<stdout>:")) == rows(OSU)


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


@pytest.mark.parametrize(
    ("title", "columns", "name"),
    [
        ("OSU MPI Non-blocking Allreduce Latency Test", "Overall(us) Compute(us)", "non-blocking allreduce"),
        ("OSU MPI Allreduce Persistent Latency Test", "Avg Latency(us)", "allreduce persistent"),
        ("OSU NCCL-CUDA Allreduce Latency Test", "Avg Latency(us)", "nccl-cuda allreduce"),
        ("OSU MPI Bandwidth Test", "Bandwidth (MB/s)", "bandwidth"),
        ("OMB Python MPI Allreduce Test", "Latency (us)", "python mpi allreduce"),
        ("Benchmarking Ibcast", "t_ovrl[usec] t_pure[usec]", "ibcast"),
    ],
)
def test_any_other_table_is_left_out_with_a_warning(title, columns, name):
    parsed = parse(f"{OSU}# {title}\n# Size {columns}\n4 1.00\n")
    assert parsed.results.measurements == rows(OSU)
    assert parsed.warnings == [f"line 8 starts a table of {name}, which is left out"]


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="no samples of real output")
def test_every_row_of_real_output_is_read():
    for path in SAMPLES.iterdir():
        text = path.read_text()
        parsed = parse(text)
        sizes = [int(line.split()[0]) for line in text.splitlines() if line.strip()[:1].isdigit()]
        assert ([row.bytes for row in parsed.results.measurements], parsed.warnings) == (sizes, [])


@pytest.mark.parametrize("memory", ["CUDA", "CUDA MANAGED", "ROCM", "OPENACC"])
def test_a_title_tells_of_gpu_buffers_for_its_own_table_only(memory):
    assert [row.cuda for row in rows(OSU.replace("MPI All", f"MPI-{memory} All") + OSU)] == [True, True, False, False]


def test_a_derived_datatype_adds_one_column():
    text = OSU.replace("Iterations", "Iterations     Transmit Size").replace("1000", "1000                 2")
    assert rows(text) == [replace(row, derived=True) for row in rows(OSU)]


@pytest.mark.parametrize(
    ("head", "cuda", "derived"),
    [
        ("(GPU)", True, False),
        ("(GPU)\n# IMB-MPI1-GPU -mem_alloc_type cpu", False, False),
        ("\n# IMB-MPI1 -contig_type resize_vec -iter 9", False, True),
    ],
)
def test_imb_tells_of_its_buffers_before_the_tables(head, cuda, derived):
    version = "# Intel(R) MPI Benchmarks 2021.7, MPI-1 part "
    found = rows(f"{version}{head}\n{imb_table('Bcast', 4)}{version}\n{imb_table('Bcast', 4)}")
    assert [(row.cuda, row.derived) for row in found] == [(cuda, derived), (False, False)]


def test_imb_s_map_of_ranks_follows_their_number():
    (row,) = rows(imb_table("Reduce_scatter_block", 8, ranks="4; rank order (rowwise):\n#  0  2\n#  1  3"))
    assert (row.ranks, row.bytes) == (4, 32)


@pytest.mark.parametrize(
    ("version", "size"), [("Benchmark Suite V3.2.4", 8), ("Benchmarks 2018 Update 1", 8), ("Benchmarks 2019", 32)]
)
def test_imb_s_size_of_a_reduce_scatter_is_a_block_since_2019(version, size):
    text = f"# Intel (R) MPI {version}, MPI-1 part\n{imb_table('Reduce_scatter', 8)}{imb_table('Scatterv', 8)}"
    assert [row.bytes for row in rows(text)] == [size, 8]


def test_imb_s_groups_are_read_only_where_one_ran_alone():
    table = imb_table("Gather", 8).replace("#bytes", "Group #bytes").replace("  8  ", "0    8      ")
    parsed = parse(table.replace("Gather", "Multi-Gather") + table)
    assert parsed.results.measurements == rows(imb_table("Gather", 8))
    assert parsed.warnings == ["line 3 starts a table of multi-gather, which is left out"]


@pytest.mark.parametrize(("name", "reported"), [("Allreduce", 4), ("Alltoall", 16), ("Reduce_scatter", 4)])
@pytest.mark.parametrize("place", [4, 5], ids=["before", "after"])
def test_imb_s_report_of_a_wrong_result_marks_the_row(name, reported, place):
    lines = imb_table(name, 0, 4, 16).splitlines(keepends=True)
    lines.insert(place, f"3: Error {name},size = {reported},sample #0\nProcess 3: Got invalid buffer:\n")
    parsed = parse("".join(lines) + imb_table(name, 4))
    assert ([row.valid for row in parsed.results.measurements], parsed.warnings) == ([None, False, None, None], [])


def test_a_wrong_result_without_a_row_is_reported():
    (warning,) = parse(imb_table("Bcast", 4) + "1: Error Bcast,size = 8,sample #0\n").warnings
    assert warning.startswith("line 5 reports a wrong result")
