"""The three ways of examples/elastic, with its built-in model."""

import json
import os
import shutil
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from elastic_kit import CHUNKS, EXAMPLE, data, dataset, shared_folder, train  # noqa: F401
from launch import mpiexec, on_ranks

from examples.elastic import checkpoint, mnist, recordio
from examples.elastic.layout import Layout
from examples.elastic.model import Model
from examples.elastic.options import parse
from examples.elastic.perceptron import Perceptron


def built_in():
    return Model(Perceptron(0), mnist.read(dataset().chunks[0]))


def command(ranks, folder, flags, check=True):
    arguments = "--data", os.environ["ELASTIC_DATA"], *flags.split()
    return mpiexec(ranks, EXAMPLE / "train.py", *arguments, cwd=folder, check=check, timeout=120)


def test_held_out_images_have_every_digit_and_none_is_trained_on():
    whole = dataset()
    parts = [mnist.read(*whole.chunks), whole.validation, whole.test]
    assert [(len(part.labels), len(set(part.labels))) for part in parts] == [(3500, 10), (500, 10), (1000, 10)]
    assert len({image.tobytes() for part in parts for image in part.images}) == 5000


@pytest.mark.slow
@on_ranks(5)
def test_each_way_reaches_90_percent(comm):
    for ranks, flags, workers in (4, "sync", 4), (5, "ps --servers 2", 3), (5, "swamp", 4):
        record = train(comm, ranks, flags + " --epochs 12")
        assert (record.workers, sorted(record.done)) == (workers, list(range(12 * CHUNKS)))
        assert record.test_accuracy >= 0.9, flags


@on_ranks(5)
def test_sync_equals_one_process_that_averages_the_same_gradients(comm):
    with shared_folder(comm) as folder:
        record = train(comm, 4, f"sync --epochs 2 --checkpoint {folder}/saved")
        if comm.rank:
            return
        chunks, model = dataset().chunks, built_in()
        weights = model.initial

        def gradient(task):
            batch = mnist.read(chunks[task % CHUNKS])
            return model.gradient(weights, mnist.jitter(batch, np.random.default_rng([0, task])))[1]

        for epoch in record.done[:CHUNKS], record.done[CHUNKS:]:
            for first in range(0, CHUNKS, 4):  # The last step has two workers.
                weights -= 0.6 * np.mean([gradient(task) for task in epoch[first : first + 4]], axis=0)
        np.testing.assert_allclose(np.load(folder / "saved")["weights"], weights, atol=2e-3)


@on_ranks(5)
def test_a_task_that_two_workers_do_is_applied_once_on_every_server(comm):
    """Without the staleness rule, at so small a rate, the weights move by the sum of the first model's gradients."""
    with shared_folder(comm) as folder:
        flags = f"ps --servers 2 --epochs 1 --task-timeout 0 --lr 1e-5 --no-staleness-rule --checkpoint {folder}/saved"
        record = train(comm, 5, flags)
        assert record.events["late reports ignored"] > 0
        assert (sorted(record.done), record.version) == (list(range(CHUNKS)), CHUNKS)
        if comm.rank == 0:
            model, chunks = built_in(), dataset().chunks
            batches = (mnist.jitter(mnist.read(chunks[k]), np.random.default_rng([0, k])) for k in range(CHUNKS))
            expected = -1e-5 * sum(model.gradient(model.initial, batch)[1] for batch in batches)
            error = np.load(folder / "saved")["weights"] - model.initial - expected
            assert np.linalg.norm(error) < 0.5 / CHUNKS * np.linalg.norm(expected)


@on_ranks(5)
def test_the_task_of_a_dropped_gradient_is_done_again(comm):
    record = train(comm, 4, "ps --servers 2 --epochs 1 --max-staleness 1")
    assert record.events["gradients dropped"] > 0
    assert (sorted(record.done), record.version) == (list(range(CHUNKS)), CHUNKS)


@on_ranks(5)
def test_a_checkpoint_resumes_with_other_numbers_of_servers_and_workers(comm):
    with shared_folder(comm) as folder:
        before = []
        for epochs, (ranks, way) in enumerate([(5, "ps --servers 3"), (4, "swamp --servers 2"), (3, "sync")], 1):
            record = train(comm, ranks, f"{way} --epochs {epochs} --checkpoint {folder}/saved")
            assert (record.done[: record.resumed], len(record.steps)) == (before, CHUNKS)
            assert sorted(before := record.done) == list(range(epochs * CHUNKS))
        finished = train(comm, 5, f"ps --servers 4 --epochs 3 --checkpoint {folder}/saved")
        assert (finished.steps, finished.validation[-1][1:]) == ([], record.validation[-1][1:])


@on_ranks(5)
def test_a_job_with_no_rank_left_for_a_worker_is_explained(comm):
    with pytest.raises(ValueError, match="use mpiexec -n 6 or more"):
        train(comm, 5, "ps --servers 5")


def job_of(flags, **more):
    model = built_in()
    state, record = checkpoint.State(model.layout.zeros(), 0, version=10), SimpleNamespace(events=Counter())
    return SimpleNamespace(options=parse(flags.split()), model=model, state=state, record=record, **more)


@on_ranks(5)
def test_the_servers_divide_the_learning_rate_by_the_staleness(comm):
    from examples.elastic import master, ps

    for flags, version, gains in [
        ("", 10, [-1]),
        ("", 7, [-0.25]),
        ("--no-staleness-rule", 7, [-1]),
        ("--max-staleness 4", 7, [-0.25]),
        ("--max-staleness 3", 7, []),
    ][comm.rank :: comm.size]:
        commits, report = [], master.Report(1, master.Order([0], version))
        assert ps.apply(job_of(f"ps --lr 1 {flags}"), SimpleNamespace(command=commits.append), report) == bool(gains)
        assert [(commit.keep, commit.gain) for commit in commits] == [(1, gain) for gain in gains]


@on_ranks(5)
def test_swamp_weights_by_score_and_pushes_only_improvements(comm):
    from examples.elastic import master, swamp

    batch, commits, model = mnist.Batch(np.ones((1, 784), np.float32), np.array([3])), [], built_in()
    images = SimpleNamespace(validation=batch)
    merger = swamp.Merger(job_of("swamp", data=images))  # Zeros score 0.1.
    merger.merge(SimpleNamespace(command=commits.append), master.Report(1, None, score=0.3))
    assert (commits[0].keep, commits[0].gain) == pytest.approx((0.25, 0.75))

    def step(weights, sign, lookup):
        return None, sign * model.gradient(weights, batch)[1]

    for probability, expected in (0, "pull push push"), (1, "pull push pull pull push"):
        job = job_of(f"swamp --momentum 0 --pull-probability {probability}", data=images, comm=comm, step=step)
        calls = []
        client = SimpleNamespace(weights=job.state.weights, lookup=None)
        client.pull, client.push = lambda calls=calls: calls.append("pull"), lambda _, calls=calls: calls.append("push")
        worker = swamp.Worker(job, client)
        reports = [worker.explore(master.Order(signs, 0)) for signs in ([1, 1], [-1], [1, 1, 1])]
        assert ([report.pushed for report in reports], calls) == ([True, False, True], expected.split())


@on_ranks(5)
def test_a_worker_moves_only_the_table_rows_that_it_looks_up(comm):
    from examples.elastic.master import Master, Report, work
    from examples.elastic.servers import Client, Commit, Server

    layout = Layout({"bias": (2,), "table": (9, 2), "mean": ()}, tables={"table"}, statistics={"mean"})
    job = job_of("ps --servers 4", comm=comm, epochs=[[0]], clock=lambda: 0, count=lambda *_: None)
    job.model, job.record.steps = SimpleNamespace(layout=layout), []
    job.state.weights = np.arange(21, dtype=np.float32) * (comm.rank == 0)
    servers = comm.Split(comm.rank < 4)
    if comm.rank == 0:
        Master(job, servers).run(lambda leader, _: leader.command(Commit(4, 2, 100, {"mean"})) or True)
        table = [2, 3, 108, 110, 6, 7, 8, 9, 10, 11, 124, 126, 14, 15, 16, 17, 136, 138]
        assert job.state.weights.tolist() == [100, 102, *table, 1]
        assert job.record.events["table rows pulled"] == job.record.events["table rows pushed"] == 3
    elif comm.rank < 4:
        Server(servers).run(comm)
    else:
        client = Client(job, average=True)

        def carry_out(order):
            client.pull()
            client.lookup("table", np.array([[8, 1], [1, 8]]))
            client.lookup("table", np.array([5, 1]))
            client.push(np.ones(21, np.float32))
            return Report(4, order)

        work(client, carry_out)
        assert (2 * client.weights).tolist() == [0, 1, 0, 0, 4, 5, *[0] * 6, 12, 13, 0, 0, 0, 0, 18, 19, 20]
    servers.Free()


def test_a_worker_that_never_comes_back_costs_no_task(tmp_path):
    command(4, tmp_path, "swamp --servers 2 --epochs 1 --stall 1000 --task-timeout 0.2 --json record --plot loss.png")
    record = json.loads((tmp_path / "record").read_text())
    assert (sorted(record["done"]), record["absent"]) == (list(range(CHUNKS)), [3])
    assert record["events"]["tasks re-queued"] >= 5
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


def test_a_rank_that_dies_costs_only_the_work_since_the_checkpoint(tmp_path):
    flags = "ps --servers 2 --checkpoint saved --checkpoint-every 5 --task-timeout 60"
    assert command(3, tmp_path, flags + " --die-after 12", check=False).returncode != 0
    model, whole = built_in(), dataset()
    saved, weights = checkpoint.load(tmp_path / "saved", whole.fingerprint, model.layout), model.initial
    assert len(saved.done) == saved.version == 10
    for task in saved.done:
        batch = mnist.jitter(mnist.read(whole.chunks[task]), np.random.default_rng([0, task]))
        weights -= 0.6 * model.gradient(weights, batch)[1]
    np.testing.assert_allclose(saved.weights, weights, atol=1e-5)


def test_a_damaged_chunk_ends_the_job_and_is_named(tmp_path):
    path = shutil.copytree(os.environ["ELASTIC_DATA"], tmp_path / "damaged") / "train-1.recordio"
    offset = list(recordio.chunks(path))[3].offset
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), b"oops", offset + 100)
    done = command(2, tmp_path, "ps --data damaged", check=False)
    assert done.returncode != 0
    assert f"train-1.recordio: the chunk at offset {offset} is damaged" in done.stdout


@pytest.mark.slow
def test_the_experiments_draw_both_plots(tmp_path):
    flags = "--seeds", 1, "--epochs", 1, "--data", os.environ["ELASTIC_DATA"], "--output", tmp_path
    mpiexec(3, EXAMPLE / "experiments.py", *flags)
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["loss.png", "time-to-target.png"]
