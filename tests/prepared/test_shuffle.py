"""`prepare --shuffle`."""

import os
import pathlib

import numpy as np
import pytest

from tests.prepared.support import (
    ONE_FORMAT,
    RANDOM,
    TOKENIZE,
    contents,
    examples_in,
    ids_of,
    manifest,
    rows_of,
    shards,
    write_lines,
)
from tfpp.data.sources.index import Index
from tfpp.data.writing import shuffling


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(shuffling, "PART_BYTES", 2**13)


@pytest.mark.parametrize("format_", ONE_FORMAT)
def test_every_shard_has_examples_from_all_over_the_corpus(prepare, corpus, format_, monkeypatch):
    take, sizes = Index.take, []
    monkeypatch.setattr(Index, "take", lambda *args: sizes.append(len(args[1])) or take(*args))
    assert "800 examples" in prepare(TOKENIZE, "--shuffle", "--output_format", format_).err
    assert sum(sizes) == 800 and max(sizes) < 100
    found = examples_in()
    assert sorted(found, key=lambda example: example["id"]) == [
        {"id": e["id"], "text": e["text"].encode(), "labels": ids_of(e)} for e in corpus
    ]
    order = np.array([example["id"] for example in found])
    assert abs(np.corrcoef(order, range(800))[0, 1]) < 0.12
    assert (np.abs(np.diff(order)) == 1).sum() < 10
    for receipt, ids in zip(manifest()["shards"], order.reshape(4, -1)):
        assert np.bincount(ids // 200).min() > 30
        assert receipt["tokens"] == sum(len(ids_of(corpus[n])) for n in ids)
    assert not os.path.exists("out/_tfpp/unshuffled")


@pytest.mark.slow
def test_the_seed_decides_the_order_and_padding_stays_known(prepare):
    pp = f"{TOKENIZE}|pad(24, pad_value=5)"
    folders = {"plain": [], "a": ["--shuffle"], "b": ["--shuffle", "--seed", 1]}
    for name, flags in folders.items():
        prepare(pp, *flags, output=name)
    masks = [rows_of(name, "next_token")["loss_mask"] for name in folders]
    assert sorted(masks[0]) == sorted(masks[1]) == sorted(masks[2]) and masks[1] != masks[2]
    assert manifest("a")["tokens"] == manifest("plain")["tokens"]
    assert "was begun with --shuffle" in prepare(pp, output="a").error
    assert "was begun with no --shuffle" in prepare(pp, "--shuffle", output="plain").error


@pytest.mark.slow
def test_parts_restarts_and_repairs_give_the_same_bytes(prepare):
    flags = (RANDOM, "--shuffle")
    prepare(*flags, output="whole")
    assert "run each again" in prepare(*flags, "--part", "1/2").err
    assert "2 of 4 shards" in prepare(*flags, "--part", "0/2").err
    flip("out/_tfpp/unshuffled/data-00003-of-00004.tfrecord")
    report = prepare(*flags, "--part", "1/2").err
    assert "Made 1 unshuffled shard " in report and "Made 2 shards" in report
    assert contents("out") == contents("whole")
    flip(shards()[2])
    assert "Made 1 shard " in prepare(*flags).err
    assert contents("out") == contents("whole")


def flip(path):
    """Changes a byte that lies outside the sampled start, middle and end, if there is one."""
    data = bytearray(pathlib.Path(path).read_bytes())
    data[min(4200, len(data) // 3)] ^= 1
    pathlib.Path(path).write_bytes(data)


@pytest.mark.slow
def test_bad_examples_and_changed_inputs(prepare, corpus):
    corpus[700]["text"] = ["no", "text"]
    write_lines("in.jsonl", corpus)
    assert "line 701" in prepare(TOKENIZE, "--shuffle").error
    flags = (TOKENIZE, "--shuffle", "--on_error", "skip")
    assert "799 examples" in prepare(*flags).err and manifest()["skipped"] == 1
    data = pathlib.Path("in.jsonl").read_bytes()
    pathlib.Path("in.jsonl").write_bytes(data[:9000] + data[9000:].replace(b"cat", b"dog", 1))
    assert "in.jsonl has changed" in prepare(*flags).error
    shards()[0].unlink()
    assert "other inputs" in prepare(*flags).error
    nothing = prepare(f"{TOKENIZE}|filter_length(99)", *flags[1:], output="b")
    assert "leave no example" in nothing.error


@pytest.mark.slow
def test_on_another_file_system(prepare, tmp_path):
    prepare(TOKENIZE, "--shuffle")
    prepare(TOKENIZE, "--shuffle", output=f"file://{tmp_path}/remote")
    assert contents("remote") == contents("out")
