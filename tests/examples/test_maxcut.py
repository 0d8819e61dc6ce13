"""The max-cut example: its gradients, and its command."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from launch import mpiexec, on_ranks, run

pytest.importorskip("scipy")
ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT))

from examples.maxcut import graphs  # noqa: E402

TRAIN = ROOT / "examples/maxcut/train.py"
GSET = Path(os.environ.get("GSET", ROOT.parent / "shared/data/gset"))


def cuts(output):
    return {name: float(value) for name, value in re.findall(r"(\w+) cut: (\S+)", output)}


def compare_with_one_rank(comm, **options):
    from mpi4py import MPI

    from examples.maxcut.network import Network, Part

    for vertices in (3, 300):  # The first leaves a rank with nothing.
        graph = graphs.power_law(vertices, seed=2)
        loss, by_weights, by_inputs = Network(MPI.COMM_SELF, graph, dtype="float64").gradients(0.5)
        expected = loss, by_weights, by_inputs[Part(graph, comm.rank, comm.size).owned]
        for ours, alone in zip(Network(comm, graph, dtype="float64", **options).gradients(0.5), expected, strict=True):
            np.testing.assert_allclose(ours.get() if hasattr(ours, "get") else ours, alone, rtol=1e-9, atol=1e-12)


@on_ranks(4)
def test_loss_and_gradients_equal_those_on_one_rank(comm):
    compare_with_one_rank(comm)
    compare_with_one_rank(comm, plain=True)


@pytest.mark.gpu
@on_ranks(2)
def test_loss_and_gradients_on_a_gpu_equal_those_on_the_host(comm):
    import cupy

    compare_with_one_rank(comm, xp=cupy)


@on_ranks(4)
def test_the_loss_is_minus_the_relaxed_cut_and_the_gradients_are_its_slopes(comm):
    from examples.maxcut.network import Network

    graph = graphs.power_law(100, seed=3) * 2.5
    network = Network(comm, graph, width=4, dtype="float64")
    loss = network.gradients()[0]
    p = np.concatenate(comm.allgather(network.p[: network.owned]))
    assert loss == pytest.approx(-p @ (graph @ (1 - p)))
    _, by_weights, by_inputs = network.gradients(0.7)
    for values, gradient, ranks in [(network.weights, by_weights, 1), (network.inputs, by_inputs, comm.size)]:
        direction = np.random.default_rng(comm.rank % ranks).normal(size=values.shape)
        values += 1e-6 * direction
        above = network.gradients(0.7)[0]
        values -= 2e-6 * direction
        slope = (above - network.gradients(0.7)[0]) / 2e-6 / network.unit
        values += 1e-6 * direction
        assert slope == pytest.approx(sum(comm.allgather(np.vdot(gradient, direction))[:ranks]), rel=1e-5)


def test_the_command_beats_the_greedy_cut_writes_its_own_and_repeats(tmp_path):
    edges = np.argwhere(np.triu(np.random.default_rng(0).random((200, 200)) < 0.05, 1))
    np.savetxt(tmp_path / "graph.txt", edges + 1, "%d %d 1", header=f"200 {len(edges)}", comments="")
    for name in ("first", "second"):
        found = cuts(mpiexec(2, TRAIN, "graph.txt", "--steps", 200, "--assignment", name, cwd=tmp_path).stdout)
    sides = np.array((tmp_path / "first").read_text().splitlines())
    assert (len(sides), set(sides)) == (200, {"0", "1"})
    assert found["random"] < found["greedy"] < found["network"] == (sides[edges[:, 0]] != sides[edges[:, 1]]).sum()
    assert (tmp_path / "first").read_text() == (tmp_path / "second").read_text()


def test_the_command_needs_no_launcher_and_no_file():
    found = cuts(run([sys.executable, TRAIN, "--vertices", 300, "--steps", 200]).stdout)
    assert found["network"] > found["greedy"]


def test_an_error_ends_all_ranks_with_one_message_and_keeps_the_graph(tmp_path):
    (tmp_path / "graph.txt").write_text("1 2\n")
    done = mpiexec(2, TRAIN, "graph.txt", "--assignment", "./graph.txt", cwd=tmp_path, check=False)
    assert done.returncode != 0
    assert (done.stdout.count("would overwrite the graph"), done.stdout.count("Traceback")) == (1, 0)
    assert (tmp_path / "graph.txt").read_text() == "1 2\n"


@pytest.mark.slow
@pytest.mark.parametrize(("name", "best"), [("G14", 3064), ("G22", 13359)])
@pytest.mark.parametrize("ranks", [1, 4])
def test_the_cut_of_a_gset_graph_is_near_the_best_known(name, best, ranks):
    if not (GSET / f"{name}.txt").exists():
        pytest.skip(f"set GSET to a folder with {name}.txt")
    assert cuts(mpiexec(ranks, TRAIN, GSET / f"{name}.txt").stdout)["network"] >= 0.95 * best
