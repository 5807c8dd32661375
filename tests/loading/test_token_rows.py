"""Rows that `pack(n, split=True)` cuts straight from token files."""

import collections
import os

import fsspec
import numpy as np
import pytest

import tfpp
from tests.cli.conftest import command  # noqa: F401
from tests.loading.support import assert_same, column, global_batches, take, tokens
from tests.reading import token_files as files
from tests.reading.token_files import EOS, documents, flat
from tfpp.data import count_and_locate
from tfpp.data.files.file import File
from tfpp.data.formats.helpers.tokens import documents as paging
from tfpp.data.loading import token_rows
from tfpp.data.loading.config import read_input

DOCS = documents(700)
STREAM = flat(DOCS)
SOURCES = {
    "megatron": {"files": "megatron/*"},
    "raw": {"files": "raw/*.bin", "dtype": "uint16", "eos": EOS},
}
BOTH = pytest.mark.parametrize("data", SOURCES.values(), ids=SOURCES)


@pytest.fixture(autouse=True)
def corpus(monkeypatch, tmp_path):
    """An epoch has 8 shuffle groups, of about 16 stretches each."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(paging, "_PAGE_ENTRIES", 8)
    monkeypatch.setattr(token_rows, "LEAST_GROUP_TOKENS", 1)
    monkeypatch.setattr(token_rows, "_STRETCHES_IN_A_GROUP", 16)
    for write in (files.megatron, files.raw):
        os.mkdir(write.__name__)
        for name, docs in {"a": DOCS[:400], "b": [], "c": DOCS[400:401], "d": DOCS[401:]}.items():
            write(f"{write.__name__}/{name}.bin", docs)


def config_of(data=SOURCES["megatron"], length=17, **more):
    return {"data": data, "pp": f"pack({length}, split=True)", "batch_size": 32, **more}


def words(ids):
    return [token for token in ids if token != EOS]


@BOTH
def test_rows_are_the_stream_cut_and_permuted(data):
    batches = global_batches(config_of(data, epochs=3))
    owners = [number for number, doc in enumerate(DOCS * 3) for _ in doc]
    expected = []
    for start in range(0, 3 * len(STREAM), 17):
        sizes = collections.Counter(owners[start : start + 17]).values()
        padding = [0] * (17 - sum(sizes))
        ids = [STREAM[(start + at) % len(STREAM)] for at in range(sum(sizes))]
        segments = flat([n] * size for n, size in enumerate(sizes, 1))
        expected.append([part + padding for part in (ids, segments, flat(map(range, sizes)))])
    keys = ("labels", "segment_ids", "positions")
    found = np.stack([column(batches, key) for key in keys], 1).tolist()
    assert len(STREAM) % 17 and sorted(found) == sorted(expected) and found[-1] == expected[-1]
    # Each epoch ends before the next begins, in an order of its own.
    epochs = np.array(words(tokens(batches))).reshape(3, -1)
    assert all(sorted(epoch) == words(STREAM) for epoch in epochs)
    assert len({tuple(epoch[40:80]) for epoch in epochs}) == 3
    assert np.ptp(batches[0]["labels"].max(1)) > len(STREAM) / 2
    assert tfpp.count(config_of(data, epochs=3))[:2] == (-(-len(STREAM) // 17), len(batches))


@pytest.mark.slow
def test_any_step_is_addressed_and_any_position_resumed():
    config = config_of(pp="pack(17, split=True)|next_token")
    batches = global_batches(config, 80)
    assert column(batches, "segment_ids").all()
    for step in (len(STREAM) // (17 * 32) + 1, 77):
        for start in (step, batches[step - 1]["_position"][:1]):
            assert_same(global_batches(config, 3, start=start), batches[step : step + 3])
    far = global_batches(config, 3, start=10**8)
    assert_same(global_batches(config, 2, start=far[0]["_position"]), far[1:])
    assert_same(take(tfpp.load(config), 2), batches[:2])


def test_a_host_reads_only_its_own_rows(monkeypatch):
    batches = tfpp.iterate(config_of(SOURCES["raw"], epochs=1), host_index=1, host_count=4)
    read, sizes = File.read, []
    monkeypatch.setattr(File, "read", lambda *args: sizes.append(args[2]) or read(*args))
    count = len(tokens(list(batches)))
    assert sum(sizes) == 2 * count < len(STREAM)


@pytest.mark.slow
def test_other_lengths_skip_nothing_and_repeat_at_most_a_group():
    seen, start = [], None
    for length, steps in [(8, 25), (50, 3), (13, None)]:
        config = config_of(length=length, epochs=2)
        batches = global_batches(config, steps, start=start, allow_changes=True)
        seen, start = seen + words(tokens(batches)), batches[-1]["_position"]
        if length == 50:
            # Long rows are still cut from long stretches, and the new run resumes exactly.
            assert (column(batches, "positions").max(1) >= 8).mean() > 0.9
            assert_same(global_batches(config, 2, start=batches[0]["_position"]), batches[1:])
    counts = collections.Counter(seen)
    assert min(counts[token] for token in words(STREAM)) == 2
    assert len(seen) - 2 * len(words(STREAM)) <= 2 * len(STREAM) / 8
    with pytest.raises(tfpp.ConfigError, match="as a new source"):
        tfpp.iterate(config_of(pp="pack(500)"), start=start, allow_changes=True)


def test_more_epochs_go_on_after_the_padded_row():
    first = global_batches(config_of(epochs=1))
    more = global_batches(config_of(epochs=2), start=first[-1]["_position"], allow_changes=True)
    assert sorted(tokens(first)) == sorted(tokens(more)) == sorted(STREAM)


@BOTH
def test_a_split_takes_whole_documents(data):
    for split, docs in [("[3:-5]", DOCS[3:-5]), ("[99%:]", DOCS[693:])]:
        assert tokens(take(tfpp.load_eval(config_of({**data, "split": split})))) == flat(docs)


def test_a_source_shorter_than_a_row_and_one_without_documents():
    files.raw("short.bin", [[11, 12, 13, 14, 15]])
    data = {"files": "short.bin", "dtype": "uint16", "eos": False}
    assert tokens(global_batches(config_of(data, 12), 2)) == ([11, 12, 13, 14, 15] * 200)[:768]


@pytest.mark.parametrize(
    "changes",
    [
        {"data": SOURCES["raw"], "pp": "add_eos|pack(17, split=True)"},
        {"pp": "pack(17, split=True)|filter_length(1)"},
        {"data": {**SOURCES["raw"], "index": False}},
    ],
)
@pytest.mark.slow
def test_other_ops_read_documents_and_lose_nothing(changes):
    found = tokens(global_batches(config_of(epochs=1, **changes)))
    assert sorted(words(found)) == words(STREAM)


@pytest.mark.slow
def test_a_mixture_with_a_remote_source():
    other = documents(300, first=40_000)
    files.megatron("other.bin", other)
    store, folder = fsspec.filesystem("memory"), os.getcwd()
    for name in ("other.bin", "other.idx"):
        store.put_file(name, f"{folder}/{name}")
    data = {"a": SOURCES["raw"], "b": {"files": f"memory:/{folder}/other", "format": "megatron"}}
    config = config_of(data, epochs=1)
    batches = global_batches(config)
    assert sorted(tokens(batches)) == sorted(STREAM + flat(other))
    assert tfpp.count(config).steps == len(batches)
    assert_same(global_batches(config, start=20), batches[20:])


@BOTH
def test_locate_names_each_segment(data):
    (batch,) = global_batches(config_of(data), 1, start=11)
    located = count_and_locate.locate(read_input(config_of(data)), 0, 11)
    segments = [
        (row, ids[numbers == segment].tolist())
        for row, (ids, numbers) in enumerate(zip(batch["labels"], batch["segment_ids"]))
        for segment in range(1, numbers.max() + 1)
    ]
    assert [one.row for one in located] == [row for row, _ in segments]
    for one, (_, ids) in zip(located, segments):
        docs = {"a": DOCS[:400], "c": DOCS[400:401], "d": DOCS[401:]}[one.file[-5]]
        if one.unit == "document":
            assert set(ids) <= set(docs[one.number - 1])
        else:
            assert flat(docs)[one.number - 1 :][: len(ids)] == ids


@pytest.mark.slow
def test_stats_counts_the_rows_of_load(command):  # noqa: F811
    result = command("stats", "--pp", "pack(17, split=True)", "megatron/*")
    assert f"{-(-len(STREAM) // 17):,}" in result.out, result.err
    assert f"({-len(STREAM) % 17} of {len(STREAM) + -len(STREAM) % 17:,})" in result.out
