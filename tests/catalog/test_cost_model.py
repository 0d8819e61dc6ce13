"""The cost model counts what the verifier does, and the manual shows what it predicts."""

import runpy
from pathlib import Path

import pytest

from acollpy import catalog
from acollpy.model.topology import Topology

ROOT = Path(__file__).parents[2]
MODEL = runpy.run_path(str(ROOT / "benchmarks/cost_model.py"))


@pytest.mark.parametrize(("nodes", "members"), [(2, 8), (8, 4)])
def test_flat_algorithms_send_between_nodes_what_the_model_says(nodes, members):
    for collective, models in MODEL["FLAT"].items():
        for model in (model for model in models if model.__name__ in catalog.names(collective)):
            report = catalog.parse(collective, model.__name__).verify(Topology.regular(nodes * members, members))
            node, counts = report.ranks[:members], model(nodes, members, 1024)
            assert counts.messages == sum(rank.remote_messages for rank in node), model
            assert counts.nbytes == sum(rank.remote_blocks for rank in node) * 1024 / report.slices, model


def test_the_manual_has_the_models_table():
    assert MODEL["table"]() in (ROOT / "docs/cluster.md").read_text()
