import argparse
import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from acollpy.bench import results
from acollpy.bench.report import arrange
from acollpy.bench.results import Measurement, Results
from acollpy.cli import report


def curve(program, times, algorithm="", collective="alltoall", **more):
    more = {"ranks": 2, "forced": bool(algorithm), "algorithm": algorithm or "shm" * (program == "acoll")} | more
    return [Measurement(collective, program, size, time, **more) for size, time in times.items()]


def panels(**files):
    return arrange.panels({name: Results({}, rows) for name, rows in files.items()})


def write(tmp_path, name, rows, machine=None, flags=()):
    results.save(Results(machine or {}, rows), tmp_path / "r.json", None)
    parser = argparse.ArgumentParser()
    report.add_arguments(parser)
    assert report.run(parser.parse_args([str(tmp_path / "r.json"), "-o", str(tmp_path / name), *flags])) == 0
    return (tmp_path / name).read_bytes()


def test_speedup_is_over_the_library_in_the_same_run():
    (panel,) = panels(
        before=curve("acoll", {8: 1.0}) + curve("mpi4py", {8: 2.0}),
        after=curve("acoll", {8: 1.0, 16: 1.0}) + curve("mpi4py", {8: 3.0}),
    )
    speedups = {line.label: line.speedups() for line in panel.curves if line.program == "acoll"}
    assert speedups == {"acoll (before)": {8: 2.0}, "acoll (after)": {8: 3.0}}


def test_osu_serves_as_the_baseline_only_for_the_same_work():
    ours = curve("acoll", {8: 1.0}, datatype="MPI_CHAR") + curve("acoll", {8: 1.0}, datatype="MPI_FLOAT")
    two, four = panels(a=ours + curve("acoll", {8: 1.0}, ranks=4), b=curve("osu", {8: 4.0}, datatype="MPI_CHAR"))
    assert [line.speedups() for line in two.curves + four.curves] == [{8: 4.0}, {}, {}, {}]


@pytest.mark.parametrize("condition", ["cuda", "in_place", "derived"])
def test_a_baseline_has_the_same_kind_of_buffers(condition):
    usual, other = curve("osu", {8: 4.0}), curve("osu", {8: 40.0}, **{condition: True})
    ours = curve("acoll", {8: 1.0}) + curve("acoll", {8: 2.0}, **{condition: True})
    (panel,) = panels(a=ours, b=other + usual)
    assert [line.speedups() for line in panel.curves[:2]] == [{8: 4.0}, {8: 20.0}]


def test_each_run_in_a_file_has_its_curve():
    (panel,) = panels(
        a=curve("osu", {4: 1.0, 8: 2.0}) + curve("osu", {2: 3.0, 4: 4.0}) + curve("imb", {8: 5.0, 4: 6.0})
    )
    assert {line.label: line.latencies() for line in panel.curves} == {
        "OSU (run 1)": {4: 1.0, 8: 2.0},
        "OSU (run 2)": {2: 3.0, 4: 4.0},
        "IMB": {4: 6.0, 8: 5.0},
    }


def test_the_winner_is_the_fastest_that_was_right():
    rows = curve("acoll", {8: 1.0, 64: 9.0}, "shm") + curve("acoll", {8: 2.0, 64: 3.0}, "direct")
    rows += curve("acoll", {8: 0.1}, "bruck", valid=False) + curve("mpi4py", {8: 0.5})
    assert arrange.algorithm_map(panels(a=rows)) == {"2 ranks, fastest": {8: "shm", 64: "direct"}}


def test_the_map_has_a_row_for_every_file():
    race = curve("acoll", {8: 1.0}, "shm") + curve("acoll", {8: 0.5}, "direct") + curve("acoll", {8: 1.0})
    others = {"one": curve("acoll", {8: 1.0}, "bruck"), "usual": curve("acoll", {8: 1.0}, ranks=4)}
    suites = {"osu": curve("osu", {8: 1.0}), "both": curve("imb", {8: 2.0}) + curve("imb+acoll", {8: 1.0})}
    assert arrange.algorithm_map(panels(race=race, **others, **suites)) == {
        "2 ranks, fastest, race": {8: "direct"},
        "2 ranks, acoll's choice, race": {8: "shm"},
        "2 ranks, forced, one": {8: "bruck"},
        "2 ranks, OSU, osu": {8: "mpi"},
        "2 ranks, IMB with acoll, both": {8: "not recorded"},
        "4 ranks, acoll's choice, usual": {8: "shm"},
    }
    assert arrange.algorithm_map(panels(**suites)) == {}


def test_a_benchmark_under_acoll_is_compared_with_itself_and_is_no_baseline():
    both = curve("mpi4py", {8: 9.0}) + curve("imb", {8: 3.0}) + curve("imb+acoll", {8: 1.0})
    assert {line.label: line.speedups() for line in panels(a=both)[0].curves}["IMB with acoll"] == {8: 3.0}
    assert not any(line.speedups() for line in panels(a=curve("acoll", {8: 1.0}), b=both[2:])[0].curves)


def test_the_spread_is_drawn_where_it_is_known(tmp_path):
    ranks, calls = {"min_us": 1.0, "max_us": 4.0}, {"p50_us": 1.5, "p90_us": 5.0}
    for fields in ({}, ranks, ranks | calls):
        drawing = write(tmp_path, "r.svg", curve("osu", {8: 2.0, 16: 3.0}, **fields)).decode()
        assert ("PolyCollection" in drawing, "LineCollection" in drawing) == ("min_us" in fields, "p50_us" in fields)
        assert ("slowest rank" in drawing, "90th percentile" in drawing) == ("min_us" in fields, "p50_us" in fields)


def test_the_files_of_a_sweep_share_one_machine():
    files = {name: Results({"cpu": "Zen", "date": f"2030-01-02T0{name}"}, []) for name in "12"}
    assert arrange.machines(files) == [(["1", "2"], {"cpu": "Zen", "date": "2030-01-02"})]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_names_stay_text(tmp_path):
    name = '_"><script>$\\nosuch{$</script>'
    rows = curve("acoll", {8: 1.0, 64: 2.0}, name, name) + curve("mpi4py", {8: 2.0, 64: 3.0}, collective=name)
    page = Page(write(tmp_path, "r.html", rows, {name: name}).decode())
    assert "script" not in page.tags
    assert name in page.text
    _, image = (link for link in page.links if not link.startswith("#"))
    drawing = ElementTree.fromstring(base64.b64decode(image.removeprefix("data:image/svg+xml;base64,")))
    assert {name, "speed-up over mpi4py"} <= set(drawing.itertext())


def test_awkward_measurements_are_drawn(tmp_path):
    rows = curve("acoll", {0: 1.0}, collective="barrier") + curve("mpi4py", {0: 2.0}, collective="barrier")
    rows += curve("imb", {0: 0.0, 1: 0.0, 2: 1.0}, ranks=None) + curve("acoll", {8: 1.0}, "ring", "bcast", valid=False)
    text = " ".join(ElementTree.fromstring(write(tmp_path, "r.svg", rows, {"cpu": "Zen"})).itertext())
    for words in ("1.00 µs, 2.00", "ranks not recorded", "Wrong results, not plotted: bcast", "cpu: Zen"):
        assert words in text


def test_no_two_algorithms_look_alike_in_the_map():
    palette = pytest.importorskip("acollpy.bench.report.plots").Palette()
    names = ["shm", "direct", "mpi", *(f"parallel_split:factor={factor}" for factor in range(2, 42))]
    assert len({str(palette.area(name)) for name in names}) == len(names)


def test_medians_replace_means_only_if_all_have_one(tmp_path):
    rows = curve("acoll", {0: 90.0}, collective="barrier", p50_us=1.25)
    assert "1.25 µs" in write(tmp_path, "r.svg", rows, flags=["--median"]).decode()
    with pytest.raises(ValueError, match="has no medians"):
        write(tmp_path, "r.svg", rows + curve("imb", {8: 1.0}), flags=["--median"])


def test_png(tmp_path):
    assert write(tmp_path, "r.PNG", curve("osu", {8: 1.0})).startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "message"), [("r.pdf", "must end in"), ("no/r.html", "no folder"), ("r.html", "no measurements")]
)
def test_a_bad_request_is_explained(tmp_path, name, message):
    with pytest.raises(ValueError, match=message):
        write(tmp_path, name, [])
