"""TFDS folders, and the keys of big_vision's `input` section."""

import collections
import json
import os
import pathlib
import zlib

import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.loading.support import assert_same, column, global_batches, numbered, take
from tests.reading import tfds_folders as tfds
from tests.reading.saving import save
from tests.reading.support import examples, read
from tfpp.cli.main import main
from tfpp.data.sources import slices
from tfpp.data.sources.tfds import DatasetName


def numbers(root, name="numbers", stored="tfrecord", version="1.0.0"):
    """101 examples in uneven shards for training, and 10 for testing."""
    train = [numbered(30), [], numbered(1, 30), numbered(70, 31)]
    splits = {"train": train, "test": [numbered(10, 1000)]}
    return tfds.write(root, name, {"n": tfds.tensor("int32")}, splits, stored, version)


def evaluated(data, pp="", **keys):
    return take(tfpp.load_eval({"data": data, "pp": pp, "batch_size": 4, **keys}))


def test_a_folder_that_tfds_wrote():
    folder = support.published("tfds/bridge_dataset/1.0.0")
    shard = f"{folder}/bridge_dataset-val.tfrecord-00000-of-00001"
    records = list(tf.data.TFRecordDataset(shard).as_numpy_iterator())
    dataset = tfpp.read(folder, split="val[-3:]")
    assert dataset.element_spec["steps"]["action"] == tf.TensorSpec([None, 7], tf.float32)
    assert dataset.element_spec["steps"]["is_last"].dtype == tf.bool
    for example, record in zip(list(dataset), records[-3:], strict=True):
        stored = tf.train.Example.FromString(record).features.feature
        flat = support.run("flatten", **example)
        assert flat.keys() == stored.keys()
        for key, feature in stored.items():
            expected = getattr(feature, feature.WhichOneof("kind")).value
            assert np.ravel(np.array(flat[key], object)).tolist() == list(expected)


# By TFDS's rule: round(percent * count / 100), with ties to even, from the end if negative.
@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("train[:99%]", range(100)),
        ("train[49%:50%]", range(49, 50)),
        ("train[50%:51%]", range(50, 52)),
        ("train[-50%:]", range(51, 101)),
        ("train[:-50%]", range(51)),
        ("train[2.5%:10%]", range(3, 10)),
        ("test[25%:35%]", range(1002, 1004)),
        ("train[28:33] + test[-1:]", [28, 29, 30, 31, 32, 1009]),
        ("train[:2]+train[1:3]", [0, 1, 1, 2]),
        ("train[2shard]", [30]),
        ("train[-1shard]", range(31, 101)),
        ("train[:3shard]", range(31)),
        ("train[:50%]+test[:50%]", [*range(50), *range(1000, 1005)]),
        ("all", [*range(101), *range(1000, 1010)]),
    ],
)
def test_slices_select_what_tfds_does(split, expected):
    counts, firsts = (
        {"train": [30, 0, 1, 70], "test": [10]},
        {"train": [0, 30, 30, 31], "test": [1000]},
    )
    shards = slices.rows_by_shard(split, counts, "folder")
    assert [firsts[name][shard] + n for name, shard, rows in shards for n in rows] == list(expected)


@pytest.mark.parametrize("stored", ["tfrecord", "array_record"])
def test_a_sum_of_slices_is_read_shuffled_and_resumed(tmp_path, stored):
    folder, split = numbers(tmp_path, stored=stored), "train[28:40]+train[-10%:]+test"
    expected = [*range(28, 40), *range(91, 101), *range(1000, 1010)]
    assert [example["n"] for example in read(folder, split=split)] == expected
    data = {"name": "numbers", "split": split, "data_dir": tmp_path}
    config = {"data": data, "pp": "", "batch_size": 4, "epochs": 1}
    batches = global_batches(config, hosts=2)
    assert column(batches, "n").dtype == np.int32
    assert sorted(column(batches, "n")) == expected != list(column(batches, "n"))
    assert_same(global_batches(config, start=batches[2]["_position"]), batches[3:])


@pytest.mark.parametrize(
    ("split", "cause"),
    [
        (None, r"has the splits \['train', 'test'\]"),
        ("trian", "Did you mean 'train'"),
        ("test[:11]", "beyond the split's 10"),
        ("test[5:60%]", "different units"),
        ("all[:50%]", r"'all' can be neither .* split='train\[:50%\]\+test\[:50%\]'"),
        ("all+test", r"'all' can be neither .* split='train\+test'"),
        ("test[5]", "must be a slice"),
        ("test[:101%]", "beyond 100%"),
        ("test[:1%]", "takes none"),
        ("train", "numbers-train.tfrecord-00002-of-00004 is missing"),
    ],
)
def test_a_wrong_split_is_refused(tmp_path, split, cause):
    folder = numbers(tmp_path)
    os.remove(f"{folder}/numbers-train.tfrecord-00002-of-00004")
    with pytest.raises(tfpp.ConfigError, match=cause):
        tfpp.read(folder, split=split)


@pytest.mark.parametrize("stored", ["tfrecord", "array_record"])
@pytest.mark.parametrize("count", [0, 20, 80])
def test_a_shard_of_another_length_is_an_error(tmp_path, stored, count):
    folder = pathlib.Path(numbers(tmp_path, stored=stored))
    save(folder / f"other.{stored}", numbered(count), group=1)
    (folder / f"other.{stored}").rename(folder / f"numbers-train.{stored}-00003-of-00004")
    cause = f"00003-of-00004 has {count} examples, where dataset_info.json states 70"
    for split in ("train", "train[:90%]"):
        data = {"files": str(folder), "split": split}
        with pytest.raises(tfpp.ConfigError, match=cause):
            list(tfpp.iterate({"data": data, "pp": "", "batch_size": 4, "epochs": 1}))
    with pytest.raises((tfpp.ConfigError, tf.errors.OpError), match=cause):
        read(str(folder), split="train")


def test_a_name_finds_its_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    old, new = (numbers(tmp_path, "a", version=version) for version in ("1.9.0", "1.10.0"))
    numbers(tmp_path, "a", version="2.0.0.incomplete7")
    first = numbers(tmp_path, "b/first")
    found = {"a": new, "a:1.9.0": old, "a:1.*.*": new, "b": first, "b/first:1.0.0": first}
    assert {name: os.fspath(DatasetName(name)) for name in found} == found
    assert os.fspath(DatasetName("from_data_dir", old)) == old
    second = numbers(tmp_path, "b/second")
    for name, cause in {"b": "Name one", "a:3.0.0": "only its versions", "c": "DATA_DIR"}.items():
        with pytest.raises(tfpp.ConfigError, match=cause):
            evaluated({"name": name, "split": "test"})
    (tmp_path / "b/.config").mkdir()
    (tmp_path / "b/.config/metadata.json").write_text('{"default_config_name": "second"}')
    assert os.fspath(DatasetName("b")) == second
    with pytest.raises(tfpp.ConfigError, match=r"Name .*a/1\.10\.0"):
        tfpp.read(tmp_path / "a")


def test_each_kind_of_feature(tmp_path):
    grid = np.arange(6, dtype=np.int16).reshape(2, 3)
    translation = {"pythonClassName": "t.Translation", "translation": {"languages": ["de", "en"]}}
    described = {
        "a/b": tfds.tensor("uint64"),
        "boxes": tfds.sequence(tfds.BOX),
        "words": tfds.sequence(tfds.sequence(tfds.TEXT)),
        "pairs": tfds.sequence({"x": tfds.tensor("float64", 2)}, 1),
        "grid": tfds.tensor("int16", None, None, encoding="zlib"),
        "raw": tfds.tensor("int16", None, 3, encoding="bytes"),
        "maybe": tfds.tensor("int32", optional=True),
        "text": translation,
    }
    stored = {
        "a/b": -1,
        "boxes": [0.0, 0.25, 0.5, 1.0] * 2,
        "words/ragged_flat_values": ["a", "b", "c"],
        "words/ragged_row_lengths_0": [2, 0, 1],
        "pairs/x": [1.5, 2.5],
        "grid/value": zlib.compress(grid.tobytes()),
        "grid/shape": [2, 3],
        "raw": grid.tobytes(),
        "text/de": "ja",
        "text/en": "yes",
    }
    empty = {**stored, "boxes": [], "words/ragged_flat_values": [], "maybe": 5}
    del empty["words/ragged_row_lengths_0"]
    shard = [stored, empty, {**stored, "boxes": [0.5]}]
    folder = tfds.write(tmp_path, "kinds", described, {"train": [shard]})
    expected = {
        "a/b": 2**64 - 1,
        "boxes": [[0, 0.25, 0.5, 1]] * 2,
        "words": [[b"a", b"b"], [], [b"c"]],
        "pairs": {"x": [[1.5, 2.5]]},
        "grid": grid.tolist(),
        "raw": grid.tolist(),
        "maybe": -(2**31),
        "text": {"de": b"ja", "en": b"yes"},
    }
    assert read(folder, split="[:2]") == [
        expected,
        {**expected, "boxes": [], "words": [], "maybe": 5},
    ]
    assert tfpp.read(folder).element_spec["pairs"]["x"] == tf.TensorSpec([1, 2], tf.float64)
    with pytest.raises(tfpp.ConfigError, match=r"record 3: .*boxes.* does not match features"):
        examples(folder)


def test_the_older_form_of_features_json(tmp_path):
    folder = tfds.write(tmp_path, "old", {}, {"train": [[{"features": [1, 2], "text": "a"}]]})
    number = {"type": "f.Tensor", "content": {"shape": [], "dtype": "int32"}}
    inner = {
        "features": {"type": "f.Sequence", "content": {"feature": number, "length": None}},
        "text": {"type": "f.Text", "content": {"use_encoder": False}},
    }
    described = {"type": "f.FeaturesDict", "content": inner}
    pathlib.Path(folder, "features.json").write_text(json.dumps(described))
    assert examples(folder) == [{"features": [1, 2], "text": b"a"}]


def test_a_feature_that_cannot_be_read_matters_only_if_it_is_used(tmp_path):
    odd = {"pythonClassName": "mine.Mesh", "jsonFeature": {"json": "{}"}}
    shard = [{"n": 7, "mesh": "x"}]
    folder = tfds.write(tmp_path, "a", {"n": tfds.LABEL, "mesh": odd}, {"train": [shard]})
    for pp in ("keep('n')", "flatten|keep('n')"):
        assert column(evaluated(folder, pp), "n").tolist() == [7]
    for pp in ("", "flatten|copy('mesh', 'm')"):
        with pytest.raises(tfpp.ConfigError, match=r"'mesh' .* is a tfds\.features\.Mesh"):
            evaluated(folder, pp)
    with pytest.raises(tfpp.ConfigError, match=r"--fields n\."):
        tfpp.read(folder)
    assert examples(folder, fields=["n"]) == [{"n": 7}]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "first_ops"),
    [({"skip_decode": ()}, ""), ({}, "decode|")],
)
def test_images_are_decoded_unless_they_are_in_skip_decode(tmp_path, keys, first_ops):
    pixels = np.arange(24).reshape(2, 4, 3)
    depth = np.float32([[[0.5], [-2]]])
    described = {
        "image": tfds.image(),
        "masks": tfds.sequence(tfds.image(1)),
        "depth": tfds.image(1, "float32"),
    }
    example = {
        "image": tfds.encoded(pixels),
        "masks": [tfds.encoded(pixels[..., channel]) for channel in range(3)],
        "depth": tfds.encoded(depth.view(np.uint8)),
    }
    folder = tfds.write(tmp_path, "a", described, {"train": [[example]]})
    assert read(folder) == [example]
    shapes = {"image": (2, 4, 3), "masks": (3, 2, 4, 1), "depth": (1, 2, 1)}
    pp = "|".join(f"reshape({shape}, key={key!r})" for key, shape in shapes.items())
    data = {"name": "a", "split": "train", "data_dir": str(tmp_path), **keys}
    batches = evaluated(data, first_ops + pp)
    np.testing.assert_array_equal(column(batches, "image")[0], pixels)
    np.testing.assert_array_equal(column(batches, "masks")[0, ..., 0], pixels.transpose(2, 0, 1))
    np.testing.assert_array_equal(column(batches, "depth")[0], depth)


def test_a_split_is_prepared(tmp_path):
    arguments = ["--split=train[29:32]", "--pp=", f"--output={tmp_path / 'out'}"]
    assert not main(["prepare", f"--input={numbers(tmp_path)}", *arguments])
    assert examples(tmp_path / "out") == [{"n": 29}, {"n": 30}, {"n": 31}]


@pytest.mark.slow
def test_filters_run_before_and_after_the_ops(tmp_path):
    def is_small(example):
        if example["n"] < 20:  # noqa: SIM103
            return True
        return False

    config = {
        "data": {"files": numbers(tmp_path), "split": "train"},
        "pp": "copy('n', 'm')|drop('n')",
        "pre_filter_fn": is_small,
        "post_filter_fn": lambda example: example["m"] % 3 == 0,
        "batch_size": 2,
        "epochs": 1,
        "shuffle_buffer_size": 50,
        "cache_raw": True,
    }
    assert sorted(column(global_batches(config, hosts=2), "m")) == list(range(0, 20, 3))
    for key, hint in {"filter_fn": "pre_filter_fn", "cache_row": "cache_raw"}.items():
        with pytest.raises(tfpp.ConfigError, match=f"no input.{key}.*{hint}"):
            tfpp.load({**config, key: is_small})


@pytest.mark.slow
def test_big_visions_form_of_mixtures(tmp_path):
    numbers(tmp_path)
    dirty = save(tmp_path / "a.jsonl", [{"n": n, "x": 1} for n in [*range(-20, 0), "bad"]])
    config = {
        "data": {"tfds": 3, "lines": 1.0, "absent": 0},
        "tfds": {
            "data": {"name": "numbers", "split": "test", "data_dir": str(tmp_path)},
            "pp": "cast('int64', key='n')",
            "pre_filter_fn": lambda example: example["n"] < 1005,
        },
        "lines": {"data": {"name": "bv:jsonl", "fname": dirty}, "skip_errors": True},
        "absent": {"data": {"name": "absent", "split": "train"}},
        "keep_only": ["n"],
        "batch_size": 40,
    }
    batches = take(tfpp.iterate(config), 4)
    assert batches[0].keys() == {"n", "_position"}
    counts = collections.Counter(column(batches, "n").tolist())
    assert counts.keys() == {*range(-20, 0), *range(1000, 1005)}
    assert [counts[n] for n in range(1000, 1005)] == [24] * 5
    for change, cause in [
        ({"lines": {"data": dirty}}, "line 21"),
        ({"skip_errors": True}, "each source's own section"),
        ({"lines": {"data": dirty, "ppp": ""}}, "no input.lines.ppp"),
        ({"lines": None}, "input.lines must be a dict"),
    ]:
        with pytest.raises(tfpp.ConfigError, match=cause):
            take(tfpp.iterate({**config, **change}), 4)


@pytest.mark.slow
def test_big_visions_json_lines_open_the_files_that_they_name(tmp_path):
    for n in range(5):
        (tmp_path / f"{n}.png").write_bytes(tfds.encoded(np.full((1, 1, 3), n)))
    path = save(tmp_path / "a.jsonl", [{"image": f"{n}.png"} for n in range(5)])
    data = {"name": "bv:jsonl", "fname": path, "fopen_keys": {"image": str(tmp_path)}}
    evaluator = {
        "type": "classification",
        "data": {**data, "start": 1, "stop": 4},
        "pp_fn": "decode|resize(1)",
        "loss_name": "softmax_xent",
    }
    batches = take(tfpp.load_eval(evaluator, batch_size=2))
    assert column(batches, "image")[:, 0, 0, 0].tolist() == [1, 2, 3]
    with pytest.raises(tfpp.ConfigError, match="downloads nothing"):
        evaluated({**data, "download_keys": ["image"]})


def test_big_visions_pack_cuts_and_packs_each_key(tmp_path):
    saved = [{"a": [8, 7, 1], "b": [4, 1]}, {"a": [2, 3], "b": [5]}, {"a": [9] * 9, "b": [6]}]
    batches = evaluated(save(tmp_path / "a.jsonl", saved), pack={"a": 6, "b": 4})
    rows = zip(*(column(batches, key).tolist() for key in ("a", "b", "a_segment_ids")))
    assert sorted(rows) == [
        ([8, 7, 1, 2, 3, 0], [4, 1, 5, 0], [1, 1, 1, 2, 2, 0]),
        ([9] * 6, [6, 0, 0, 0], [1] * 6),
    ]
