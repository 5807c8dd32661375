"""Every example once an epoch, well shuffled, and the same on any number of hosts."""

import collections
import gzip
import pathlib
import random

import ml_collections
import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.loading.support import (
    all_tokens,
    assert_same,
    column,
    documents,
    global_batches,
    joined,
    numbered,
    small_sizes,  # noqa: F401
    take,
    tokens,
)
from tests.reading.saving import save
from tfpp.data.loading import randomness

MASK = "mask_tokens(0.3, mask_id=7, vocab_size=9)"
SMALL_WINDOW = 0.02


def unequal_files(folder, kind, examples):
    """Five files, of which one is empty and one holds most of the examples."""
    bounds = [0, 3, 3, len(examples) // 10, len(examples) - 70, len(examples)]
    parts = [examples[start:end] for start, end in zip(bounds, bounds[1:])]
    parts = [part for part in parts if part or kind.startswith(("jsonl", "tfrecord"))]
    return [save(folder / f"{i}.{kind}", part, group=50) for i, part in enumerate(parts)]


@pytest.mark.parametrize(
    "kind", ["jsonl", "jsonl.gz", "csv", "parquet", "tfrecord", "array_record"]
)
def test_each_example_comes_exactly_once_in_each_epoch(tmp_path, kind):
    # Long examples come first, so that the files' bytes say little about their counts.
    saved = [{"n": n, "text": "x" * (400 if n < 300 else 3)} for n in range(3000)]
    files = unequal_files(tmp_path, kind, saved)
    data = {"files": files, "window_mb": SMALL_WINDOW, "fields": ["n:int64"]}
    epochs = column(global_batches({"data": data, "batch_size": 60}, 150, hosts=2), "n")
    first, *later = epochs = epochs.reshape(3, -1)
    assert (np.sort(epochs) == np.arange(3000)).all()
    assert all((first == other).mean() < 0.01 for other in later)


@pytest.mark.parametrize("kind", ["jsonl.gz", "parquet", "array_record"])
@pytest.mark.parametrize("pp", ["pack(64, split=True)", "filter_length(min=3)|pack(32)"])
def test_each_token_comes_exactly_once_in_each_epoch(tmp_path, kind, pp):
    saved = documents(1500)
    expected = all_tokens(d for d in saved if "split" in pp or len(d["labels"]) >= 3)
    data = {"files": unequal_files(tmp_path, kind, saved), "window_mb": SMALL_WINDOW}
    batches = global_batches({"data": data, "pp": pp, "batch_size": 8}, 100)
    found = tokens(batches)
    first, second = found[: len(expected)], found[len(expected) : 2 * len(expected)]
    assert sorted(first) == sorted(second) == expected
    assert first != second
    assert "split" not in pp or column(batches, "segment_ids").all()


@pytest.mark.parametrize("kind", ["jsonl", "jsonl.gz", "tfrecord"])
def test_long_examples_come_whole(tmp_path, kind):
    saved = [{"n": n, "text": f"{n} " * (n * 37 % 1500)} for n in range(300)]
    data = {"files": unequal_files(tmp_path, kind, saved), "window_mb": 0.2}
    config = {"data": data, "batch_size": 50, "epochs": 1, "keep_strings": True}
    batches = global_batches(config, hosts=2)
    found = sorted(zip(column(batches, "n"), column(batches, "text")))
    assert found == [(example["n"], example["text"].encode()) for example in saved]


def test_cut_rows_number_their_segments_and_places(tmp_path):
    saved = [{**d, "weight": d["labels"], "n": d["labels"][0] // 100} for d in documents(200)]
    pp = "pack(16, split=True, pad_value=-1)"
    config = {"data": save(tmp_path / "a.jsonl", saved), "pp": pp, "batch_size": 4, "epochs": 1}
    batches = global_batches(config)
    assert sorted(tokens(batches)) == all_tokens(saved)
    assert tokens(batches, "weight") == tokens(batches)
    for row, segments, places in zip(
        *(column(batches, k) for k in ("labels", "segment_ids", "positions"))
    ):
        real = row[row >= 0]
        begins = np.diff(real // 100, prepend=0) != 0
        assert segments.tolist() == [*np.cumsum(begins), *[0] * (16 - len(real))]
        starts = np.maximum.accumulate(np.arange(len(real)) * begins)
        assert places[: len(real)].tolist() == (np.arange(len(real)) - starts).tolist()


def test_a_filter_after_the_cut_leaves_no_padding(tmp_path):
    def is_even():
        return tfpp.op.Filter(lambda x: x["labels"][..., 0] % 2 == 0, ["labels"], batchable=True)

    config = {"data": save(tmp_path / "a.jsonl", documents(600)), "batch_size": 6}
    with tfpp.temporary_ops(is_even=is_even):
        config["pp"] = "pack(16, split=True)|is_even"
        batches = global_batches(config, 60, hosts=2)
        assert_same(global_batches(config, 20, start=batches[29]["_position"]), batches[30:50])
    assert column(batches, "segment_ids").all()
    assert not (column(batches, "labels")[:, 0] % 2).any()


@pytest.fixture
def mixture(tmp_path):
    big = {"files": unequal_files(tmp_path, "jsonl.gz", documents(1100)), "window_mb": SMALL_WINDOW}
    sources = {
        "big": {**big, "weight": 0.6, "pp": "filter_length(min=2)"},
        "mid": {"files": save(tmp_path / "m.tfrecord", documents(200, 2001)), "weight": 0.3},
        "tiny": {"files": save(tmp_path / "t.parquet", documents(2, 3001, 3)), "weight": 0.1},
    }
    return {"data": sources, "pp": f"pack(16, split=True)|{MASK}", "batch_size": 24}


def test_weights_are_shares_of_tokens_on_any_hosts(mixture):
    expected = global_batches(mixture, 84)
    assert column(expected, "segment_ids").all()
    # A token's size tells its source.
    sources = np.digitize(column(expected, "mlm_targets")[:2000].max(1), [2e5, 3e5])
    assert np.abs(np.bincount(sources) / 2000 - [0.6, 0.3, 0.1]).max() < 0.005
    assert_same(global_batches(mixture, 30, hosts=3), expected[:30])
    config = ml_collections.ConfigDict({**mixture, "engine": "portable"})
    assert_same(take(tfpp.load(config), 30), expected[:30])


@pytest.mark.parametrize("pack", ["pack(16, split=True)", "pack(16)", "pad(12)"])
def test_any_part_of_any_position_resumes(mixture, pack):
    config = {**mixture, "pp": f"{pack}|{MASK}"}
    expected = global_batches(config, 90)
    for step in (0, 17, 44, 71):
        start = expected[step]["_position"][5:6]
        assert_same(global_batches(config, 18, start=start), expected[step + 1 : step + 19])


def test_every_step_of_one_source_resumes_through_a_checkpoint(tmp_path, tiny_vocab):
    rng = random.Random(0)
    saved = [
        {"text": " ".join(rng.choices(support.TINY_TOKENS[5:10], k=n % 90))} for n in range(300)
    ]
    data = {"files": save(tmp_path / "a.jsonl", saved), "window_mb": SMALL_WINDOW}
    pp = (
        f"windows(12, model={tiny_vocab!r})|keep('input_ids')|pack(50, split=True, key='input_ids')"
    )
    config = {
        "data": data,
        "pp": pp.replace("windows(12,", "windows(12, padding=False,"),
        "batch_size": 40,
    }
    expected, dataset = global_batches(config, 24), tfpp.load(config)
    iterator = iter(dataset)
    for step in range(24):
        prefix = tf.train.Checkpoint(data=iterator).write(str(tmp_path / f"step{step}"))
        next(iterator)  # Its engine moves on, so the next one must start from the position.
        iterator = iter(dataset)
        tf.train.Checkpoint(data=iterator).read(prefix).assert_consumed()
        assert_same([next(iterator)], expected[step : step + 1])
    other_hosts = iter(tfpp.load(config, host_index=1, host_count=2))
    tf.train.Checkpoint(data=other_hosts).read(prefix)
    np.testing.assert_array_equal(next(other_hosts)["input_ids"], expected[23]["input_ids"][20:])


def test_windows_are_all_there(tmp_path, tiny_vocab):
    texts = ["the cat sat on a mat . " * n for n in range(1, 9)]
    pp = f"windows(12, model={tiny_vocab!r})|keep('input_ids')"
    expected = [
        support.plain(row)["input_ids"] for row in tfpp.apply(support.texts_dataset(texts), pp)
    ]
    data = save(tmp_path / "a.txt", [{"text": text} for text in texts])
    batches = global_batches({"data": data, "pp": pp, "batch_size": 2, "epochs": 1}, hosts=2)
    assert sorted(column(batches, "input_ids").tolist()) == sorted(expected)


def test_a_small_source_gets_a_new_order_and_new_masks_in_each_epoch(tmp_path):
    saved = [{"n": n, "labels": [1] * 30} for n in range(50)]
    pp = f"pad(30)|{MASK}|keep('n', 'labels')"
    batches = global_batches(
        {"data": save(tmp_path / "a.jsonl", saved), "pp": pp, "batch_size": 8}, 19
    )
    epochs = column(batches, "n")[:150].reshape(3, 50)
    assert (np.sort(epochs) == np.arange(50)).all()
    assert len({tuple(epoch) for epoch in epochs}) == 3
    assert len(np.unique(column(batches, "labels"), axis=0)) == 19 * 8


def test_without_shuffling_the_order_is_that_of_the_files(tmp_path):
    saved = numbered(7000)
    paths = [save(tmp_path / "a.jsonl.gz", saved[:6000]), save(tmp_path / "b.csv", saved[6000:])]
    data = {"files": paths, "fields": ["n:int64"], "window_mb": 0.005}
    batches = global_batches({"data": data, "batch_size": 1000, "shuffle": False}, 15, hosts=2)
    assert column(batches, "n").tolist() == [n % 7000 for n in range(15_000)]


def test_one_compressed_file_has_another_order_for_each_seed(tmp_path):
    config = {"data": save(tmp_path / "a.jsonl.zst", numbered(20_000)), "batch_size": 4000}
    one, other = (set(next(tfpp.iterate(config, seed=seed))["n"]) for seed in (0, 1))
    assert 0.18 < len(one & other) / 4000 < 0.22


def test_a_sorted_file_of_many_windows_is_well_mixed(tmp_path, caplog):
    saved = [{"label": n // 1200, "text": "x" * 10} for n in range(120_000)]
    data = {"files": save(tmp_path / "a.jsonl", saved), "window_mb": 0.5}
    batches = take(tfpp.iterate({"data": data, "batch_size": 256}), 468)
    assert np.mean([len(set(batch["label"])) for batch in batches]) > 85
    assert min(len(set(batch["label"])) for batch in batches) > 75
    assert not caplog.text
    data["files"] = save(tmp_path / "a.jsonl.gz", [{"n": n * 7919 % 10007} for n in range(120_000)])
    tfpp.iterate({"data": data, "batch_size": 256})
    assert caplog.text.count("nearly in the files' order") == 1


@pytest.mark.parametrize("window_mb", [None, 0.3])
def test_files_of_one_class_each_are_mixed(tmp_path, window_mb):
    for label in range(40):
        rows = [{"label": label, "text": f"{n:040}"} for n in range(500)]
        save(tmp_path / f"{label}.parquet", rows, group=50)
    data = {"files": str(tmp_path / "*.parquet"), "window_mb": window_mb}
    batches = take(tfpp.iterate({"data": data, "batch_size": 64}), 300)
    # A perfect shuffle gives 32.1.
    assert np.mean([len(set(batch["label"])) for batch in batches]) > (28 if window_mb else 31.5)


def test_one_book_does_not_fill_a_batch(tmp_path):
    saved = [{"labels": [book] * 3000} for book in range(1, 22)]
    config = {
        "data": save(tmp_path / "a.jsonl", saved),
        "pp": "pack(64, split=True)",
        "batch_size": 8,
    }
    assert np.mean([len(np.unique(b["labels"])) for b in take(tfpp.iterate(config), 100)]) > 6


def test_a_source_keeps_its_order_beside_new_ones(tmp_path):
    old, new = (
        save(tmp_path / "a.jsonl", numbered(99)),
        save(tmp_path / "b.jsonl", numbered(9, 500)),
    )
    alone = column(global_batches({"data": {"files": {"files": old}}, "batch_size": 50}, 2), "n")
    mixed = column(global_batches({"data": {"a": new, "files": old}, "batch_size": 50}, 6), "n")
    assert mixed[mixed < 500][:100].tolist() == alone.tolist()


def test_a_large_permutation_is_one_and_is_even(monkeypatch):
    monkeypatch.setattr(randomness, "_MOST_SORTED", 0)
    for count in (2, 5, 1000, 4097, 70_000):
        assert sorted(randomness.permutation(count, 1)(np.arange(count))) == list(range(count))
    tenths = randomness.permutation(10**12, 7)(np.arange(100_000)) // 10**11
    pairs = collections.Counter(zip(tenths, tenths[1:]))
    assert max(abs(count - 1000) for count in pairs.values()) < 130


@pytest.mark.parametrize(("count", "hosts"), [(1, 3), (6, 2), (205, 2)])
def test_evaluation_gives_each_row_once_in_equal_steps(tmp_path, count, hosts):
    saved = documents(count)
    data = {
        "a": {"files": save(tmp_path / "a.jsonl", saved), "weight": 0},
        "b": {"files": save(tmp_path / "b.tfrecord", [{"labels": [1, 1]}, *saved]), "weight": 1},
    }
    config = {"data": data, "pp": "pad(12)", "batch_size": 6}
    batches = joined(
        [take(tfpp.load_eval(config, host_index=i, host_count=hosts)) for i in range(hosts)]
    )
    rows = [doc["labels"] for doc in [*saved, {"labels": [1, 1]}, *saved]]
    assert len(batches) == -(-len(rows) // 6)
    assert column(batches, "labels").tolist() == [row + [0] * (12 - len(row)) for row in rows]
    assert not batches[-1]["labels"][~batches[-1]["_mask"]].any()


@pytest.mark.parametrize("build", [tfpp.load_eval, tfpp.load])
def test_a_host_runs_the_ops_only_on_its_own_rows(tmp_path, build):
    seen = []

    @tfpp.InKeyOutKey("n", "n")
    def costly():
        def note(n):
            seen.append(int(n))
            return n

        return lambda n: tf.reshape(tf.numpy_function(note, [n], tf.int64), [])

    saved = [{"n": n, "labels": [1] * (n % 4)} for n in range(2000)]
    data = save(tmp_path / "a.jsonl", saved)
    config = {
        "data": data,
        "pp": "costly|filter_length(min=1)|pad(3)",
        "batch_size": 32,
        "epochs": 1,
    }
    with tfpp.temporary_ops(costly=costly):
        delivered = column(take(build(config, host_index=3, host_count=32)), "n")
    assert sorted(seen) == sorted(delivered)
    assert len(seen) == 47


def test_a_plain_op_sees_what_it_sees_under_map(tmp_path):
    def shrink():
        def op(data):
            assert isinstance(data["image"], tf.Tensor)
            return {"image": tf.image.resize(data["image"], [4, 4])}

        return op

    rng = np.random.default_rng(0)
    images = (rng.integers(0, 255, (5 + n, 9 - n, 3), np.uint8) for n in range(4))
    path = save(tmp_path / "a.tfrecord", [{"image": tf.io.encode_png(x).numpy()} for x in images])
    pp = "decode|value_range(-1, 1)|shrink"
    with tfpp.temporary_ops(shrink=shrink):
        (batch,) = take(tfpp.load_eval({"data": path, "pp": pp, "batch_size": 4}))
        expected = [example["image"] for example in tfpp.read(path).map(tfpp.get_preprocess_fn(pp))]
    np.testing.assert_array_equal(batch["image"], expected)


@pytest.mark.slow
def test_real_documents_and_captions_come_once(tmp_path, monkeypatch):
    monkeypatch.undo()
    texts = [*support.corpus("documents") * 4, *support.corpus("captions")[:60_000]]
    saved = [{"n": n, "text": text} for n, text in enumerate(texts)]
    parts = [saved[i * 6402 : (i + 1) * 6402] for i in range(4)] + [saved[4 * 6402 :]]
    for index, part in enumerate(parts):
        path = pathlib.Path(save(tmp_path / f"{index}.jsonl", part))
        path.write_bytes(gzip.compress(path.read_bytes(), 1))
    data = {"files": str(tmp_path / "*.jsonl"), "window_mb": 16}
    found = column(global_batches({"data": data, "batch_size": 2 * 1189}, 72, hosts=2), "n")
    assert (np.sort(found.reshape(2, -1)) == np.arange(85_608)).all()
