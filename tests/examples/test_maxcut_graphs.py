"""The max-cut example's graph reader, generator and reference cuts."""

import gzip
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("scipy")
sys.path.append(str(Path(__file__).parents[2]))

from examples.maxcut import graphs

GSET = "4 4 \n1 2 1\n2 3 1\n3 1 1\n3 4 1\n"
KITE = [[0, 1, 1, 0], [1, 0, 1, 0], [1, 1, 0, 1], [0, 0, 1, 0]]


def read(folder, content, form=None, name="graph.txt"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return graphs.read(folder / name, form).toarray().tolist()


@pytest.mark.parametrize(
    "content",
    [
        GSET,
        GSET.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        GSET.replace(" ", "\t").encode("utf-16"),
        "Größe 4\n".encode("cp1252") + GSET.replace(" ", ";").encode(),
        "4 4\n0 1 1\n1 2 1\n2 0 1\n2 3 1",
        "# from to\n0 1\n1 0\n1 2\n2 0  # a comment\n2 3\n3 3\n",
        'source,target\n"1","2"\n"2","3"\n"3","1"\n"3","4"\n,\n',
        ",source,target\n0,1,2\n1,2,3\n2,3,1\n3,3,4\n",
        "0 1 {}\n1 2 {'weight': 1.0}\n2 0 {}\n2 3 {}\n",
        "1.0e+00 2.0e+00\n2.0e+00 3.0e+00\n3.0e+00 1.0e+00\n3.0e+00 4.0e+00\n",
        "%%MatrixMarket matrix coordinate real symmetric\n4 4 4\n2 1 1\n3 1 1\n3 2 1\n4 3 1\n",
        "%%MatrixMarket matrix coordinate pattern symmetric\n4 4 4\n2 1\n3 1\n3 2\n4 3\n",
        "7 100000\n100000 20000000000\n20000000000 7\n20000000000 20000000001\n",
    ],
)
def test_files_as_people_save_them_give_the_same_graph(tmp_path, content):
    assert read(tmp_path, content) == KITE


def test_compressed_files_weights_and_vertices_without_edges(tmp_path):
    assert read(tmp_path, gzip.compress(GSET.encode()), name="graph.txt.gz") == KITE
    assert read(tmp_path, "3 1\n1 2 -1\n") == [[0, -1, 0], [-1, 0, 0], [0, 0, 0]]
    assert read(tmp_path, "0;2;0,5\n") == [[0, 0, 0.5], [0, 0, 0], [0.5, 0, 0]]
    assert read(tmp_path, "3 2\n1 2\n1 3\n", "edges") == [[0, 1, 1], [1, 0, 1], [1, 1, 0]]
    assert read(tmp_path, "3 2\n1 2\n1 3\n", "gset") == [[0, 1, 1], [1, 0, 0], [1, 0, 0]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no edges found"),
        ("ann bob\n", "no edges found"),
        ("1 1\n", "no edge that could be cut"),
        (GSET[:-6], "line 1 announces 4 edges, but 3 follow"),
        (GSET[:-3], "line 1 may be an edge"),
        (GSET.replace("3 4", "3 5"), "line 5 names a vertex beyond the 4"),
        ("1 2\n2 x\n", "line 2: '2 x' is not"),
        ("1 2\n-2 3\n", "line 2"),
        ("1 2\n2.5 3\n", "line 2"),
        ("1,2,3\n2,3,\n", "line 2 has no weight"),
        ("1;2;0,5\n2;3;1.200\n", "line 2 has a point"),
        ("weight,from,to\n5,1,2\n", "weight must be the last column"),
        ("1 2 nan\n", "line 1"),
        ("1 2 1\n2 1 5\n", "line 2 repeats the edge of line 1 with another weight"),
        ("3 2\n1 2\n1 3\n", "--format"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=f"graph.txt: .*{message}"):
        read(tmp_path, content)


def test_a_generated_graph_repeats_and_has_hubs():
    graph = graphs.power_law(3000, seed=1)
    degrees = np.diff(graph.indptr)
    assert (graph != graphs.power_law(3000, seed=1)).nnz == (graph != graph.T).nnz == graph.diagonal().sum() == 0
    assert degrees.max() > 30 * np.median(degrees)


def test_the_greedy_cut_of_a_kite_is_its_best(tmp_path):
    read(tmp_path, GSET)
    graph = graphs.read(tmp_path / "graph.txt")
    assert graphs.cut(graph, graphs.greedy(graph)) == 3
