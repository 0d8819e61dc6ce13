"""The user's own model in examples/elastic."""

import json
import os
import sys

import numpy as np
import pytest
from elastic_kit import CHUNKS, EXAMPLE, data, dataset, load, shared_folder, train  # noqa: F401
from launch import mpiexec, on_ranks

from examples.elastic import checkpoint, mnist, model_file

pytest.importorskip("torch")
MODELS = EXAMPLE / "models"
TORCH = """
import torch
from torch import nn
class Block(nn.Sequential):
    def __init__(self, width=784):
        super().__init__(nn.Flatten(), nn.Linear(width, 10))
"""
NET = """
class Net(nn.Module):
    def __init__(self{}):
        super().__init__()
        self.block, self.norm = Block(), nn.BatchNorm1d(10)
    def forward(self, images):
        return self.norm(self.block(images))
"""
WORDS = """
class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.ink, self.tied, self.frozen = nn.Embedding(784, 10), nn.Embedding(784, 10), nn.Embedding(784, 10)
        self.frozen.requires_grad_(False)
        self.norm = nn.BatchNorm1d(10)
    def forward(self, images):
        ids = images.flatten(1).topk(3).indices
        return self.norm((self.ink(ids) + self.tied(ids) + self.frozen(ids)).sum(1) + self.tied.weight.mean(0))
model = Words()
"""


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.mark.parametrize(
    ("source", "first"),
    [
        ("", "1.weight"),
        (NET.format(""), "block.1.weight"),
        (NET.format(", depth") + "net = Net(3)", "block.1.weight"),
        ("part = Block(); model = alias = nn.Sequential(part); loss = nn.CrossEntropyLoss()", "0.1.weight"),
        ("model = nn.Sequential(nn.Flatten(), nn.LazyLinear(10))", "1.weight"),
        ("model = nn.Sequential(Block()).double()\nif __name__ == '__main__': exit()", "0.1.weight"),
    ],
)
def test_the_model_is_the_instance_or_class_that_is_no_part_of_another(tmp_path, source, first):
    assert next(iter(load(tmp_path, TORCH + source).layout.shapes.items())) == (f"weights/{first}", (10, 784))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "mine.py defines no model"),
        ("from torch.nn import Linear, ReLU; relu = ReLU()", "mine.py defines no model"),
        (TORCH.replace("=784", ""), "defines no model.* takes no arguments"),
        (TORCH + "small, large = Block(), Block()", "defines several models: small, large"),
        (TORCH + "class Other(Block): pass", "defines several models: Block, Other"),
        (TORCH + "net = Block(100)", r"net failed a trial step.* \(1, 28, 28\) .*cannot be multiplied"),
        (TORCH + "net = nn.Sequential(Block(), nn.Linear(10, 11))", r"returns shape \(50, 11\)"),
        ("def broken(:", "(?s)mine.py doesn't run.*line 1"),
        ("import sys; sys.exit()", "mine.py doesn't run"),
    ],
)
def test_a_file_without_one_working_model_is_explained(tmp_path, source, message):
    with pytest.raises(ValueError, match=message):
        load(tmp_path, source)


def test_a_file_as_windows_saves_it_can_import_its_neighbour_and_is_seeded(tmp_path):
    (tmp_path / "neighbour.py").write_text(TORCH)
    path, sample = tmp_path / "my model.py", mnist.read(dataset().chunks[0])
    path.write_bytes("\ufeff# café\r\nimport torch.nn as nn\r\nfrom neighbour import Block\r\nm = Block()".encode())
    first, again, other = (model_file.load(path, seed, sample).initial.tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_a_checkpoint_has_torchs_names_and_refuses_another_model(tmp_path):
    model, other = load(tmp_path, TORCH), load(tmp_path, TORCH + NET.format(""))
    checkpoint.save(tmp_path / "saved", checkpoint.State(model.initial, 0), model.layout)
    assert np.load(tmp_path / "saved")["weights/1.bias"].tolist() == model.initial[-10:].tolist()
    with pytest.raises(ValueError, match=r"weights/1.bias is \(10,\) in the file, and absent in the model"):
        checkpoint.load(tmp_path / "saved", 0, other.layout)


@pytest.mark.slow
@on_ranks(3)
def test_one_worker_takes_torchs_own_steps_however_the_model_is_partitioned(comm):
    import torch

    with shared_folder(comm) as folder:
        if comm.rank == 0:
            model = load(folder, TORCH + WORDS)
            assert model.layout.tables == {"weights/ink.weight", "weights/frozen.weight"}
        ways = [(1, "sync"), (3, "ps --servers 2"), (3, "swamp --servers 2 --momentum 0 --pull-probability 0")]
        flags = f"--epochs 1 --local-steps {CHUNKS} --model {folder}/mine.py --checkpoint {folder}/saved"
        _, ps, swamp = records = [train(comm, ranks, f"{way} {flags}{k}") for k, (ranks, way) in enumerate(ways)]
        if comm.rank:
            return
        load(folder, TORCH + WORDS)
        net, chunks, losses, used = sys.modules["user_model"].model, dataset().chunks, [], []
        net.load_state_dict({k[8:]: torch.tensor(v) for k, v in model.layout.tensors(model.initial).items()}, False)
        optimizer = torch.optim.SGD(net.train().parameters(), lr=0.1)
        for task in ps.done:
            images, labels = map(torch.tensor, mnist.jitter(mnist.read(chunks[task]), np.random.default_rng([0, task])))
            used.append(set(images.topk(3).indices.flatten().tolist()))
            optimizer.zero_grad()
            (loss := torch.nn.functional.cross_entropy(net(images), labels.long())).backward()
            optimizer.step()
            losses.append(loss.item())
        for record in records:
            np.testing.assert_allclose([step.loss for step in record.steps], losses, rtol=1e-4)
        for name in model.layout.shapes:
            for saved in "saved0", "saved1":
                np.testing.assert_allclose(np.load(folder / saved)[name], net.state_dict()[name[8:]], atol=1e-4)
        assert ps.events["table rows pulled"] == ps.events["table rows pushed"] == 2 * sum(map(len, used))
        assert swamp.events["table rows pulled"] == swamp.events["table rows pushed"] == 2 * len(set().union(*used))


@pytest.mark.slow
@on_ranks(3)
def test_the_torch_cnn_reaches_90_percent(comm):
    assert train(comm, 3, f"ps --servers 2 --epochs 2 --model {MODELS}/torch_cnn.py").test_accuracy >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("way", ["sync", "ps --servers 2", "swamp --servers 2"])
@pytest.mark.parametrize("model", sorted(path.name for path in MODELS.glob("*.py")))
def test_each_model_reaches_90_percent_in_each_way(tmp_path, model, way):
    flags = *way.split(), "--model", MODELS / model, "--data", os.environ["ELASTIC_DATA"], "--json", tmp_path / "record"
    mpiexec(4, EXAMPLE / "train.py", *flags, timeout=300)
    assert json.loads((tmp_path / "record").read_text())["test_accuracy"] >= 0.9


KERAS = """
import keras
from keras import layers, ops
class Words(keras.Model):
    def __init__(self):
        super().__init__()
        self.ink, self.tied = layers.Embedding(784, 10), layers.Embedding(784, 10)
        last = layers.Dense(10, "softmax", kernel_regularizer="l2")
        self.head = keras.Sequential([layers.BatchNormalization(), last])
    def call(self, images, training=False):
        ids = ops.top_k(ops.reshape(images, (-1, 784)), 3)[1]
        words = ops.sum(self.ink(ids) + self.tied(ids), 1) + ops.mean(self.tied.embeddings, 0)
        return self.head(words, training=training)
"""


@pytest.mark.slow
@on_ranks(3, timeout=300)
def test_one_worker_takes_kerass_own_steps_with_a_partitioned_table(comm):
    with shared_folder(comm) as folder:
        if comm.rank == 0:
            model = load(folder, KERAS)
            assert model.layout.tables == {"weights/0"}
        record = train(comm, 3, f"ps --servers 2 --epochs 1 --model {folder}/mine.py --checkpoint {folder}/saved")
        if comm.rank:
            return
        import keras

        net, chunks, rows = sys.modules["user_model"].Words(), dataset().chunks, 0
        net(np.zeros((1, 784)))
        net.set_weights(list(model.layout.tensors(model.initial).values()))
        net.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy")
        for task in record.done:
            batch = mnist.jitter(mnist.read(chunks[task]), np.random.default_rng([0, task]))
            rows += len(np.unique(keras.ops.top_k(batch.images, 3)[1]))
            net.train_on_batch(*batch)
        for place, expected in enumerate(net.get_weights()):
            np.testing.assert_allclose(np.load(folder / "saved")[f"weights/{place}"], expected, atol=1e-4)
        assert record.events["table rows pulled"] == record.events["table rows pushed"] == rows

        flat = "import keras; a = keras.Sequential([keras.Input((784,)), keras.layers.Dense(10)])\n"
        assert (
            load(folder, flat).initial.tolist()
            == load(folder, flat + "b = keras.Sequential([keras.Input((784,)), a])").initial.tolist()
        )
        with pytest.raises(ValueError, match="defines several models: Block, a"):
            load(folder, TORCH + flat)
