"""The elastic example goes on from the checkpoint that each release wrote."""

import lzma
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from elastic_kit import CHUNKS, EXAMPLE, data, shared_folder, train  # noqa: F401
from launch import on_ranks

from examples.elastic import recordio

HERE = Path(__file__).parent


def unpack(release, path):
    path.write_bytes(lzma.decompress((HERE / release / "checkpoint.npz.xz").read_bytes()))


def test_every_release_has_its_test_here():
    for path in HERE.glob("*/surface.json"):
        assert f"test_a_checkpoint_of_{path.parent.name}_resumes" in globals()


@on_ranks(3)
def test_a_checkpoint_of_c763720_resumes(comm):
    """It holds two epochs of ps on these bars. It began from weights that repeat, so that it compresses."""
    bars = [bytes([digit]) + bytes(56 * (digit + 2)) + b"\xff" * 56 + bytes(56 * (11 - digit)) for digit in range(10)]
    with shared_folder(comm) as folder:
        if comm.rank == 0:
            for part in "train", "validation", "test":
                recordio.write(folder / f"{part}.recordio", bars * 3, 10, recordio.NONE)
            unpack("c763720", folder / "saved")
        flags = f"ps --servers 2 --data {folder} --checkpoint {folder}/saved --lr 0.05"
        record = train(comm, 3, flags + " --epochs 2")
        assert (record.done, record.version, record.test_accuracy) == ([2, 0, 1, 5, 4, 3], 6, 0.9)
        assert record.validation[-1][1] == pytest.approx(1.096518, rel=1e-5)
        record = train(comm, 3, flags + " --epochs 3")
        assert (record.resumed, record.version) == (6, 9)
        assert record.validation[-1][1] < 1


@pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
@on_ranks(1)
def test_a_checkpoint_of_bb5c9af_resumes(comm):
    """It holds 200 steps of the torch model on MNIST, with the statistics of its batch norms."""
    with shared_folder(comm) as folder:
        unpack("bb5c9af", folder / "saved")
        with np.load(folder / "saved") as stored:
            done = stored["done"].tolist()
        record = train(comm, 1, f"sync --epochs 3 --model {EXAMPLE}/models/torch_cnn.py --checkpoint {folder}/saved")
    assert (record.resumed, record.version) == (200, 3 * CHUNKS)
    assert record.done[:200] == done and sorted(record.done) == list(range(3 * CHUNKS))
    assert record.test_accuracy > 0.9  # Ten steps from new weights come nowhere near.
