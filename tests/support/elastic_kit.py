"""What the tests of examples/elastic share. The jobs that `on_ranks` starts find the data through the environment."""

import os
import sys
import tempfile
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

pytest.importorskip("cramjam")
pytest.importorskip("mlxtend")
ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT))

from examples.elastic import mnist, model_file  # noqa: E402
from examples.elastic.options import parse  # noqa: E402

EXAMPLE = ROOT / "examples" / "elastic"
CHUNKS = 70


@pytest.fixture(scope="session", autouse=True)
def data(tmp_path_factory):
    folder = tmp_path_factory.getbasetemp() / "elastic-mnist"
    mnist.prepare(folder)
    os.environ["ELASTIC_DATA"] = str(folder)
    return folder


def dataset():
    return mnist.Dataset(Path(os.environ["ELASTIC_DATA"]))


def train(comm, ranks, flags):
    """Trains on the first ranks while the others sleep. All get the record."""
    from examples.elastic.train import train

    options = parse(["--data", os.environ["ELASTIC_DATA"], "--task-timeout", "60", *flags.split()])
    part = comm.Split(comm.rank < ranks)
    record = train(part, options) if comm.rank < ranks else None
    everybody = comm.Ibarrier()
    while not everybody.Test():
        time.sleep(0.01)
    part.Free()
    return comm.bcast(record)


@contextmanager
def shared_folder(comm):
    with tempfile.TemporaryDirectory() as own:
        yield Path(comm.bcast(own))
        comm.Barrier()


def load(folder, source, seed=0):
    (folder / "mine.py").write_text(textwrap.dedent(source))
    return model_file.load(folder / "mine.py", seed, mnist.read(dataset().chunks[0]))
