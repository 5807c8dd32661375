"""The TFRecord files that `tfpp run` writes, and reading them back."""

import os

import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.marks import exhaustive, slow
from tfpp.data.files.file import File
from tfpp.data.formats.helpers import example_encoding, record_layout
from tfpp.data.formats.readers import tfrecord
from tfpp.data.schema.columns import to_columns
from tfpp.data.schema.fields import fields_from_spec
from tfpp.data.writing.output import OutputFiles

# Written by the first release from `every_kind`. Every later release must read it; never remake it.
VERSION_1 = support.ROOT / "tests" / "fixtures" / "records" / "version1.tfrecord"


def every_kind():
    """A batch of three examples."""
    return {
        "text": tf.constant([b"caf\xc3\xa9", b"", b"\xff\x00"]),
        "words": tf.ragged.constant([["a", ""], [], ["b"]]),
        "ids": tf.ragged.constant([[0, 127, 128], [], [-100, 2**31 - 1]], tf.int32),
        "wide": tf.constant([-(2**63), 2**63 - 1, 0]),
        "unsigned": tf.constant([2**64 - 1, 2**63, 1], tf.uint64),
        "flags": tf.constant([[True, False]] * 3),
        "image": tf.reshape(tf.cast(tf.range(220, 256), tf.uint8), [3, 2, 2, 3]),
        "score": tf.constant([0.1, -np.inf, 3e38]),
        "precise": tf.ragged.constant([[0.1, 1e300], [], [-5e-324]], tf.float64),
        "half": tf.constant([[0.5], [1.5], [-2]], tf.bfloat16),
        "nothing": tf.zeros([3, 0], tf.int32),
        "offsets": tf.ragged.constant([[[0, 1], [1, 3]], [], [[2, 4]]], ragged_rank=1),
        "sentences": tf.ragged.constant([[[1], [], [2, 3]], [], [[]]]),
        "pairs": tf.RaggedTensor.from_uniform_row_length(
            tf.ragged.constant([[1], [2, 3], [], [], [4], []]), 2
        ),
        "meta": {"a/b": tf.constant([1, 2, 3], tf.int16), "deep": {"é": tf.constant(["x"] * 3)}},
    }


def save(path, batch, spec=None, **options):
    spec = spec or tf.nest.map_structure(tf.type_spec_from_value, batch)
    with OutputFiles(str(path), **options).writing(fields_from_spec(spec)) as write:
        write(to_columns(batch))


def assert_reads_every_kind(dataset):
    batch = every_kind()
    expected = [tf.nest.map_structure(lambda rows, i=i: rows[i], batch) for i in range(3)]
    assert list(map(support.plain, dataset)) == list(map(support.plain, expected))
    described = tf.nest.map_structure(lambda s: (s.dtype, list(s.shape)), dataset.element_spec)
    assert described == tf.nest.map_structure(lambda f: (f.dtype, list(f.shape[1:])), batch)
    assert isinstance(dataset.element_spec["offsets"], tf.TensorSpec)
    assert isinstance(dataset.element_spec["sentences"], tf.RaggedTensorSpec)


@pytest.mark.parametrize(
    ("name", "shards"),
    [exhaustive("a.tfrecord", 1), ("a.tfrecord.gz", 2), exhaustive("b.tfrecord", 5)],
)
def test_round_trip(tmp_path, name, shards):
    save(tmp_path / name, every_kind(), shards=shards)
    assert_reads_every_kind(tfpp.read_records(tmp_path / name))


@pytest.mark.parametrize("read", [tfpp.read_records, slow(tfpp.read)])
def test_version_1_is_still_read(read):
    assert_reads_every_kind(read(VERSION_1))


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.gz"])
def test_a_file_cut_short_is_never_read_as_whole(tmp_path, name):
    path = tmp_path / name
    save(path, {"n": tf.range(4)})
    whole = path.read_bytes()
    # A plain file that ends with a record cannot be told from a shorter one.
    ends = []
    if name == "a.tfrecord":
        ends = np.cumsum([len(r.numpy()) + 16 for r in tf.data.TFRecordDataset(str(path))])
    for size in set(range(1, len(whole))) - set(ends):
        path.write_bytes(whole[:size])
        with pytest.raises(tfpp.ConfigError, match=f"{name}.*cut short"):
            tfpp.read_records(path)


def test_dense_batches_whose_shape_varies(tmp_path):
    batch = {"x": tf.reshape(tf.range(12), [2, 3, 2])}
    save(tmp_path / "a.tfrecord", batch, {"x": tf.TensorSpec([None, None, None], tf.int32)})
    read = tfpp.read_records(tmp_path / "a.tfrecord")
    assert [support.plain(example["x"]) for example in read] == support.plain(batch["x"])


def test_records_are_ordinary_examples():
    first, second, _ = (
        tf.train.Example.FromString(record).features.feature
        for record in tf.data.TFRecordDataset(str(VERSION_1)).as_numpy_iterator()
    )
    assert first["ids"].int64_list.value == [0, 127, 128]
    assert first["words"].bytes_list.value == [b"a", b""]
    assert first["precise"].float_list.value == [np.float32(0.1), np.inf]
    assert first["sentences:lengths1"].int64_list.value == [1, 0, 2]
    assert first["meta/deep/é"].bytes_list.value == [b"x"]
    assert set(first) - set(second) == {"_tfpp_layout"}


@pytest.mark.parametrize("bits", [0, 7, 8, 15, 22, 32, 33, 63, 64])
def test_bytes_equal_those_of_the_protobuf_library(bits):
    random = np.random.default_rng(bits)
    shifts = random.integers(0, max(bits, 1), 3000).astype(np.uint64)
    values = (random.integers(0, 2**bits, 3000, np.uint64) >> shifts).view(np.int64)
    bounds = np.array([0, 1, 1, 40, 3000])
    records = example_encoding.encode_examples(
        [example_encoding.encode_feature("x", values, bounds)]
    )
    for record, start, end in zip(records, bounds, bounds[1:]):
        feature = tf.train.Feature(int64_list=tf.train.Int64List(value=values[start:end].tolist()))
        expected = tf.train.Example(features=tf.train.Features(feature={"x": feature}))
        assert record == expected.SerializeToString()


def test_a_missing_shard_is_an_error_unless_the_glob_leaves_it_out(tmp_path):
    save(tmp_path / "a.tfrecord", {"n": tf.range(6)}, shards=3)
    assert [int(row["n"]) for row in tfpp.read_records(tmp_path / "*")] == list(range(6))
    os.remove(tmp_path / "a-00002-of-00003.tfrecord")
    for pattern in ["a.tfrecord", "a-*.tfrecord"]:
        with pytest.raises(tfpp.ConfigError, match=r"a-00002-of-00003\.tfrecord is missing"):
            tfpp.read_records(tmp_path / pattern)
    assert [int(row["n"]) for row in tfpp.read_records(tmp_path / "a-0000[01]-*")] == [0, 3, 1, 4]


def test_files_that_cannot_be_read_back(tmp_path, monkeypatch):
    save(tmp_path / "a.tfrecord", {"n": tf.range(2)})
    with pytest.raises(tfpp.ConfigError, match="hold different features"):
        tfpp.read_records([tmp_path / "a.tfrecord", VERSION_1])
    with tf.io.TFRecordWriter(str(tmp_path / "b.tfrecord")) as writer:
        writer.write(b"")
    with pytest.raises(tfpp.ConfigError, match="not written by `tfpp run`"):
        tfpp.read_records(tmp_path / "b.tfrecord")
    with monkeypatch.context() as later_release:
        later_release.setattr(record_layout, "VERSION", record_layout.VERSION + 1)
        save(tmp_path / "c.tfrecord", {"n": tf.range(2)})
    with pytest.raises(tfpp.ConfigError, match="Upgrade tfpp"):
        tfpp.read_records(tmp_path / "c.tfrecord")


def test_names_that_would_collide_are_refused(tmp_path):
    with pytest.raises(tfpp.ConfigError, match="two features would be stored as 'a/b'"):
        save(tmp_path / "a.tfrecord", {"a/b": tf.range(2), "a": {"b": tf.range(2)}})
    assert os.listdir(tmp_path) == []


def test_no_examples_read_back_as_none(tmp_path):
    save(tmp_path / "a.tfrecord", {"n": tf.range(0)})
    assert list(tfpp.read_records(tmp_path / "a.tfrecord")) == []


def test_a_first_record_whose_length_spells_the_gzip_magic(tmp_path):
    path = str(tmp_path / "a.tfrecord")
    with tf.io.TFRecordWriter(path) as writer:
        writer.write(bytes(0x088B1F))
    assert tfrecord.detect_compression(File(path)) is None


@pytest.mark.slow
def test_written_records_are_input_for_another_run(command, write, tmp_path):
    examples = [{"n": n, "rows": [[n], []], "meta": {"ok": True}} for n in range(600)]
    command("run", "--pp=", write("a.jsonl", examples), "--output=b.tfrecord", "--shards=2")
    assert command("run", "--pp=", "b.tfrecord").examples == examples
    assert command("run", "--pp=", "b.tfrecord", "--fields=n").examples[1] == {"n": 1}
    os.truncate(path := tmp_path / "b-00001-of-00002.tfrecord", path.stat().st_size - 9)
    assert f"{path.name}, record 300: the file is" in command("run", "--pp=", "b.tfrecord").error
