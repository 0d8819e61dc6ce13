"""The parts of examples/elastic that need no MPI job."""

import gzip
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

cramjam = pytest.importorskip("cramjam")
sys.path.append(str(Path(__file__).parents[2]))

from examples.elastic import checkpoint, mnist, recordio  # noqa: E402
from examples.elastic.model import Model  # noqa: E402
from examples.elastic.options import parse  # noqa: E402
from examples.elastic.perceptron import Perceptron  # noqa: E402
from examples.elastic.tasks import TaskQueue  # noqa: E402

RECORDS = [b"first", b"", bytes(range(256)) * 3, b"\x04\x03\x02\x01", b"last"]
BODY = b"\x02\0\0\0hi\0\0\0\0\x03\0\0\0you"


def chunk_of(stored, compressor=0, count=3):
    return struct.pack("<5I", 0x01020304, zlib.crc32(stored), compressor, len(stored), count) + stored


def read_all(path):
    return [record for chunk in recordio.chunks(path) for record in chunk.records()]


def test_a_written_chunk_has_the_documented_bytes(tmp_path):
    recordio.write(tmp_path / "f", [b"hi", b"", b"you"], 3, recordio.NONE)
    assert (tmp_path / "f").read_bytes() == chunk_of(BODY)


def test_a_file_may_mix_compressors_and_both_forms_of_snappy(tmp_path):
    framed, bare = bytes(cramjam.snappy.compress(BODY)), bytes(cramjam.snappy.compress_raw(BODY))
    chunks = [chunk_of(BODY), chunk_of(framed, 1), chunk_of(b"", 0, 0), chunk_of(bare, 1), chunk_of(b"", 1, 0)]
    (tmp_path / "f").write_bytes(b"".join([*chunks, chunk_of(gzip.compress(BODY), 2)]))
    assert read_all(tmp_path / "f") == [b"hi", b"", b"you"] * 4


@pytest.mark.parametrize("compressor", [recordio.NONE, recordio.SNAPPY, recordio.GZIP])
def test_any_changed_byte_and_any_cut_names_the_file_and_the_chunk(tmp_path, compressor):
    path = tmp_path / "some.recordio"
    recordio.write(path, RECORDS, 2, compressor)
    assert read_all(path) == RECORDS
    whole, offsets = path.read_bytes(), [chunk.offset for chunk in recordio.chunks(path)]
    for place in range(len(whole)):
        offset = max(offset for offset in offsets if offset <= place)
        changed = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        for damaged in [changed] if place == offset else [changed, whole[:place]]:
            path.unlink()  # Overwriting would wait for the disk.
            path.write_bytes(damaged)
            with pytest.raises(recordio.DamagedChunk, match=f"some.recordio: the chunk at offset {offset} "):
                read_all(path)


@pytest.mark.parametrize("record", [b"short", bytes([10]) + bytes(784)])
def test_a_record_that_is_no_labelled_image_is_refused(tmp_path, record):
    recordio.write(tmp_path / "f", [bytes(785), record], 1)
    good, bad = recordio.chunks(tmp_path / "f")
    with pytest.raises(ValueError, match=f"offset {bad.offset} .* 784 pixels"):
        mnist.read(good, bad)


def test_a_folder_of_other_files_is_left_alone_and_explained(tmp_path):
    (tmp_path / "notes.txt").touch()
    mnist.prepare(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    with pytest.raises(ValueError, match=r"no records in files named train\*"):
        mnist.Dataset(tmp_path)


def test_jitter_moves_each_image_by_at_most_a_pixel():
    images = np.zeros((200, 28, 28), np.float32)
    images[:, 10, 20] = np.arange(1, 201)
    moved = mnist.jitter(mnist.Batch(images.reshape(200, -1), None), np.random.default_rng(0)).images
    assert moved.sum(axis=1).tolist() == list(range(1, 201))
    assert {divmod(place, 28) for place in moved.argmax(axis=1)} == {(y, x) for y in (9, 10, 11) for x in (19, 20, 21)}


def test_the_gradient_matches_finite_differences():
    rng = np.random.default_rng(1)
    batch = mnist.Batch(rng.normal(size=(7, 784)), rng.integers(10, size=7))
    model = Model(Perceptron(1), batch)
    weights = model.initial.astype(float)
    _, gradient = model.gradient(weights, batch)
    for direction in 1e-7 * rng.normal(size=(5, len(weights))):
        rise = model.evaluate(weights + direction, batch)[0] - model.evaluate(weights - direction, batch)[0]
        assert rise / 2 == pytest.approx(gradient @ direction, rel=1e-4)


def test_a_task_goes_to_another_worker_only_after_its_time():
    queue = TaskQueue([7, 8], timeout=1)
    assert queue.lease(1, 1, now=0) == [7]
    assert queue.lease(2, 5, now=0.5) == [8]
    assert queue.lease(3, 5, now=0.9) == []
    assert queue.lease(3, 5, now=1.1) == [7]
    queue.put_back(1, [7])  # No longer its own.
    assert (queue.lease(1, 5, now=1.2), queue.requeued) == ([], 1)


def test_a_late_result_spares_the_second_worker():
    queue = TaskQueue([7, 8], timeout=1)
    queue.lease(1, 2, now=0)
    queue.finish(queue.lease(2, 1, now=5))
    queue.finish(list(queue.unfinished))
    assert (queue.lease(3, 5, now=99), queue.unfinished) == ([], set())


def test_a_checkpoint_comes_back_whole_or_is_refused_by_name(tmp_path):
    model = Model(Perceptron(0), mnist.Batch(np.zeros((1, 784)), [0]))
    path, state = tmp_path / "new folder" / "saved", checkpoint.State(model.initial, 0xFFFFFFFF, 5, [3, 1])
    checkpoint.save(path, state, model.layout)
    np.testing.assert_equal(vars(checkpoint.load(path, state.fingerprint, model.layout)), vars(state))
    with pytest.raises(ValueError, match="saved was made from other training files"):
        checkpoint.load(path, 1, model.layout)
    whole = path.read_bytes()
    for damaged in b"", b"text", whole[:-100], whole[:5000] + b"oops" + whole[5004:]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="saved is not a whole checkpoint"):
            checkpoint.load(path, state.fingerprint, model.layout)


def test_prefixes_that_servers_and_model_share_with_older_flags_mean_the_older():
    assert parse(["swamp", "--se", "3", "--mo", "0.5"]) == parse(["swamp", "--seed", "3", "--momentum", "0.5"])
