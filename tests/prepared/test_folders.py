"""Prepared folders as a source."""

import json
import pathlib
import shutil
import zipfile

import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests.prepared.support import (
    EACH_FORMAT,
    FORMATS,
    ONE_FORMAT,
    TOKENIZE,
    examples_in,
    ids_of,
    manifest,
    rows_of,
    shards,
    write_lines,
)
from tests.support import ROOT, plain

ENCODE = "encode('vocab.txt', max_length=12, truncation=True"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (TOKENIZE, "add_cls|add_sep|pad(24)"),
        ("bert_tokenize('vocab.txt', outkey='ids')", "pad(8)"),
        # The pad id is that of "the", so only positions tell padding from text.
        (f"{TOKENIZE}|pad(24, pad_value=5)", "next_token"),
        (f"{TOKENIZE}|pad(24, pad_value=5)", "pad(30, pad_value=5)|next_token"),
        (f"{TOKENIZE}|pack(24)", "next_token"),
        (f"{TOKENIZE}|pack(24)|keep('labels')", "next_token"),
        (f"{TOKENIZE}|copy('labels', 'tags')|align('labels', tags=-100)", "add_cls|pad(24)"),
        (f"{ENCODE}, padding='max_length')", "mask_tokens(1.0, mask_rate=1.0, random_rate=0)"),
        (
            f"{ENCODE}, padding='max_length', return_offsets_mapping=True, "
            "return_sequence_ids=True)",
            "answer_span('start', end='end')",
        ),
    ],
)
def test_later_ops_go_on_where_the_folder_stopped(prepare, command, corpus, before, after):
    write_lines("in.jsonl", [{**e, "start": 30, "end": 45} for e in corpus[:25]])
    assert prepare(before, shards=1).status == 0
    expected = rows_of("in.jsonl", f"{before}|{after}")
    pathlib.Path("vocab.txt").unlink()
    assert rows_of("out", after) == expected
    assert not any(key.startswith("_") for key in examples_in()[0])


@pytest.mark.parametrize("format_", ONE_FORMAT)
def test_load_trains_from_a_folder_with_no_model_named(prepare, corpus, format_):
    prepare(f"{TOKENIZE}|pad(20, pad_value=5)", "--output_format", format_)
    config = {"data": "out", "pp": "mask_tokens(1.0, mask_rate=1.0, random_rate=0)"}
    batch = next(tfpp.load({**config, "batch_size": 800}).as_numpy_iterator())
    assert sorted(batch["id"]) == list(range(800)) != batch["id"].tolist()
    lengths = [len(ids_of(corpus[index])) for index in batch["id"]]
    assert (batch["labels"] == 4).sum(1).tolist() == lengths


@pytest.mark.slow
def test_a_folder_is_an_input_of_the_commands(prepare, corpus, command):
    prepare(TOKENIZE)
    expected = [[2, *ids_of(example)] for example in corpus]
    assert prepare("add_cls", inputs=["out"], output="again").status == 0
    assert [example["labels"] for example in examples_in("again")] == expected
    assert [e["labels"] for e in command("run", "--pp", "add_cls", "out").examples] == expected
    tokens = sum(map(len, expected))
    stats = command("stats", "--pp", "add_cls|pad(30)", "out").out
    assert f"({800 * 30 - tokens:,} of {800 * 30:,})" in stats


@pytest.mark.slow
def test_fields_and_lists_of_folders(prepare):
    for folder in ("a", "b"):
        prepare(TOKENIZE, output=folder)
    prepare(f"{TOKENIZE}|pad(8)", output="c")
    (both,) = tfpp.read(["a", "b"], fields=["id"]).batch(2000)
    assert plain(both) == {"id": [*range(800)] * 2}
    with pytest.raises(tfpp.ConfigError, match="Did you mean 'labels'"):
        tfpp.read("a", ["label"])
    with pytest.raises(tfpp.ConfigError, match="differ in their features"):
        tfpp.read(["a", "c"])
    with pytest.raises(tfpp.ConfigError, match=r"in\.jsonl is not"):
        tfpp.read(["a", "in.jsonl"])


def _every_kind():
    def make(data):
        n = data["id"] % 3
        return {
            "flag": n > 0,
            "small": tf.cast([n, 255], tf.uint8),
            "large": tf.constant(2**64 - 1, tf.uint64),
            "negative": -tf.range(n),
            "half": tf.cast(n, tf.float16) / 2,
            "brain": tf.cast(n, tf.bfloat16) / 4,
            "precise": tf.cast(n, tf.float64) / 10,
            "pairs": tf.fill([n, 2], 7),
            "none": tf.zeros([0]),
            "rows": tf.ragged.range(tf.range(n)),
            "meta": {"bytes": tf.constant([b"\xff", b""]), "deep": {"é": n}},
        }

    return make


@pytest.mark.parametrize("format_", EACH_FORMAT)
def test_every_dtype_and_shape_comes_back(prepare, corpus, format_):
    write_lines("in.jsonl", corpus[:6])
    with tfpp.temporary_ops(every_kind=_every_kind):
        assert prepare("every_kind", "--output_format", format_, shards=1).status == 0
    found, expected = list(tfpp.read("out")), [_every_kind()({"id": np.int64(i)}) for i in range(6)]
    expected = [tf.nest.map_structure(_tensor, example) for example in expected]
    assert list(map(plain, found)) == list(map(plain, expected))
    dtypes = [tf.nest.map_structure(lambda x: x.dtype, e[0]) for e in (found, expected)]
    assert dtypes[0] == dtypes[1]


def _tensor(value):
    return value if tf.is_tensor(value) else tf.constant(value)


@pytest.mark.parametrize("format_", ONE_FORMAT)
def test_shards_that_a_filter_left_empty(prepare, corpus, format_):
    write_lines("in.jsonl", [{**e, "text": "a " * (9 + (e["id"] == 400))} for e in corpus])
    flags = ("--output_format", format_)
    prepare(f"{TOKENIZE}|filter_length(10)", *flags)
    assert [example["id"] for example in examples_in()] == [400]
    assert "leave no example" in prepare(f"{TOKENIZE}|filter_length(11)", *flags, output="b").error
    with pytest.raises(tfpp.ConfigError, match="no examples in b"):
        tfpp.read("b")


def test_damage_is_found_on_opening_and_by_check(prepare, command):
    prepare(TOKENIZE, output="whole")
    shard = f"out/{shards('whole')[1].name}"
    damages = [
        (shard, None, "is missing"),
        (shard, lambda data: data[:-30], "bytes, not"),
        (shard, lambda data: b"\0" + data[1:], "does not match its checksum"),
        ("out/_manifest.json", None, "is unfinished"),
        ("out/_manifest.json", lambda data: data[:-30], "is damaged"),
        ("out/_manifest.json", lambda data: data.replace(b'"int32"', b'"uint8"'), "is damaged"),
        ("out/_manifest.json", lambda data: data.replace(b'n": 1', b'n": 2', 1), "Upgrade tfpp"),
        ("out/_tfpp/tokenizers/0/vocab.txt", lambda data: b"x\n" + data, "vocab.txt is changed"),
    ]
    for name, damage, message in damages:
        shutil.rmtree("out", ignore_errors=True)
        path = pathlib.Path(shutil.copytree("whole", "out")).parent / name
        path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
        assert message in command("check", "out").error
        with pytest.raises(tfpp.ConfigError, match=message):
            rows_of("out", "pad(8)")
    assert "is not a folder that" in command("check", "in.jsonl").error


@pytest.mark.slow
@pytest.mark.parametrize("format_", FORMATS)
def test_a_changed_byte_is_never_read_and_can_be_repaired(prepare, command, corpus, format_):
    noise = np.random.default_rng(0).bytes
    write_lines("in.jsonl", [{**example, "noise": noise(200).hex()} for example in corpus])
    flags = ("--output_format", format_)
    prepare(TOKENIZE, *flags, shards=1)
    whole = shards()[0].read_bytes()
    place = whole.index(json.loads(open("in.jsonl").readlines()[200])["noise"][:12].encode())  # noqa: SIM115
    shards()[0].write_bytes(whole[:place] + b"x" + whole[place + 1 :])
    with pytest.raises((tfpp.ConfigError, tf.errors.OpError), match="damaged"):
        examples_in()
    assert "Repeat the `tfpp prepare` command" in command("check", "out").error
    assert "Made 1 shard" in prepare(TOKENIZE, *flags, shards=1).err
    assert shards()[0].read_bytes() == whole


@pytest.mark.slow
@pytest.mark.parametrize("format_", FORMATS)
def test_version_1_still_opens(command, format_):
    """Made from "the cat sat" and "a dog", with the tags [5, 6, 7] and [12, 13], by
    TOKENIZE|align('labels', tags=-100)|pad(4, pad_value=5). Never remake it."""
    zipfile.ZipFile(ROOT / "tests/fixtures/prepared/version1.zip").extractall()
    assert manifest(format_)["version"] == 1
    assert "is whole: 2 examples and 5 tokens" in command("check", format_).err
    rows = rows_of(format_, "add_cls|pad(6, pad_value=5)|next_token")
    assert rows["inputs"] == [[2, 5, 6, 7, 5], [2, 12, 13, 5, 5]]
    assert rows["loss_mask"] == [[1, 1, 1, 0, 0], [1, 1, 0, 0, 0]]
    rows = rows_of(format_, "add_cls|pad(6)")
    assert rows["tags"] == [[-100, 5, 6, 7, -100, -100], [-100, 12, 13, -100, -100, -100]]


def test_folders_with_indexes_and_an_index_file_still_open(command):
    """Made from lines.jsonl by TOKENIZE|keep('labels'), as TFRecords and with --shuffle in
    Megatron's format, and by `tfpp index`. Never remake it."""
    zipfile.ZipFile(ROOT / "tests/fixtures/prepared/version1-indexed.zip").extractall()
    expected = [[2, 5, 6, 7], [2, 12, 13, 0], [2, 13, 0, 0]]
    for folder in ("tfrecord", "megatron"):
        assert "is whole: 3 examples and 6 tokens" in command("check", folder).err
        assert sorted(rows_of(folder, "add_cls|pad(4)")["labels"]) == expected
    data = {"files": "tfrecord", "split": "[1:]"}
    assert rows_of(data, "add_cls|pad(4)")["labels"] == expected[1:]
    data = {"files": "lines.jsonl", "index": "lines.index", "split": "[1:]"}
    assert rows_of(data, keep_strings=True)["text"] == [b"a dog", b"dog"]


@pytest.mark.slow
def test_a_folder_of_chats_with_images_still_opens(command):
    """Made by chat(images='images') with a tiny model in Qwen2-VL's style. Never remake it.

    The chats have a red image of 4 x 8 pixels, no image, and a blue one that shrinks to 8 x 8. A
    patch is 2 x 2 pixels, and an image token (7) stands for four patches.
    """
    zipfile.ZipFile(ROOT / "tests/fixtures/prepared/version1-images.zip").extractall()
    assert "is whole: 3 examples and 28 tokens" in command("check", "chats").err
    rows = rows_of("chats", "pack(30, max_patches=24)|process_image('model', inkey='images')")
    red, text = [2, 5, 7, 7, 6, 8, 4, 3, 9, 4], [2, 8, 4, 3, 11, 4]
    blue = [2, 5, 7, 7, 7, 7, 6, 8, 4, 3, 10, 4]
    assert rows["labels"] == [[*red, *text, *blue, 0, 0]]
    assert rows["image_grid_thw"] == [[[1, 2, 4], [1, 4, 4], *[[0, 0, 0]] * 4]]
    assert rows["pixel_values"] == [[[1] * 4 + [0] * 8] * 8 + [[0] * 8 + [1] * 4] * 16]
