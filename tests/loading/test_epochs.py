"""Every example once an epoch, well shuffled, and the same on any number of hosts."""

import gzip
import hashlib
import pathlib
import random

import ml_collections
import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.loading import reference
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
    unequal_files,
)
from tests.reading.saving import save

MASK = "mask_tokens(0.3, mask_id=7, vocab_size=9)"
SMALL_WINDOW = 0.008


def test_each_example_of_each_format_comes_exactly_once_in_each_epoch(tmp_path):
    # Long examples come first, so that the files' bytes say little about their counts.
    saved = [{"n": n, "text": "x" * (300 if n < 30 else 3)} for n in range(300)]
    data = {
        kind: {"files": unequal_files(tmp_path, kind, saved), "window_mb": 0.006}
        for kind in ("jsonl", "jsonl.gz", "csv", "parquet", "tfrecord", "array_record")
    }
    data["csv"]["fields"] = ["n:int64"]
    config = {"data": data, "pp": "keep('n', '_source')", "batch_size": 600, "epochs": 2}
    batches = global_batches(config, hosts=2)
    for source in range(len(data)):
        epochs = column(batches, "n")[column(batches, "_source") == source].reshape(2, -1)
        assert (np.sort(epochs) == np.arange(300)).all()
        assert (epochs[0] == epochs[1]).mean() < 0.2


def test_the_batches_of_a_mixture_are_those_of_the_reference(tmp_path):
    sizes = {"a": 150, "b": 31}
    data = {
        "a": {"files": unequal_files(tmp_path, "jsonl.gz", numbered(150)), "weight": 3},
        "b": {"files": save(tmp_path / "b.parquet", numbered(31)), "weight": [(0, 1), (5, 4)]},
    }
    streams = []
    for name, size in sizes.items():
        name_digest = hashlib.sha256(repr(name).encode()).digest()[:4]
        seed = reference.mix(7, int.from_bytes(name_digest, "little", signed=True))
        epochs = [reference.shuffled(range(size), seed, epoch, 0) for epoch in range(3)]
        streams.append(iter(np.concatenate(epochs)))
    sources = reference.mixture([450, 93], [(0, [3, 1]), (5 * 12, [3, 4])], 1000)
    batches = global_batches({"data": data, "batch_size": 12, "epochs": 3}, hosts=2, seed=7)
    assert column(batches, "n").tolist() == [next(streams[source]) for source in sources]


@pytest.mark.parametrize("pp", ["pack(16, split=True)", "filter_length(min=3)|pack(16)"])
def test_each_token_comes_exactly_once_in_each_epoch(tmp_path, pp):
    # A token's millions tell its source.
    kinds = ["jsonl.gz", "parquet", "array_record"]
    saved = [documents(250, 10_000 * number + 1) for number in range(3)]
    data = {
        kind: {"files": unequal_files(tmp_path, kind, examples), "window_mb": SMALL_WINDOW}
        for kind, examples in zip(kinds, saved)
    }
    batches = global_batches({"data": data, "pp": pp, "batch_size": 32, "epochs": 2})
    for number, examples in enumerate(saved):
        expected = all_tokens(d for d in examples if "split" in pp or len(d["labels"]) >= 3)
        found = [token for token in tokens(batches) if token // 10**6 == number]
        first, second = found[: len(expected)], found[len(expected) :]
        assert sorted(first) == sorted(second) == expected
        assert first != second
    if "split" in pp:  # Only each source's last row is padded.
        assert (column(batches, "segment_ids")[:, -1] == 0).sum() <= 3


def test_examples_that_are_longer_than_a_block_come_whole(tmp_path):
    saved = [{"n": n, "text": f"{n} " * (n * 37 % 1500)} for n in range(100)]
    data = {
        kind: {"files": unequal_files(tmp_path, kind, saved), "window_mb": 0.06}
        for kind in ("jsonl", "jsonl.gz", "tfrecord")
    }
    batches = global_batches({"data": data, "batch_size": 50, "epochs": 1, "keep_strings": True})
    found = sorted(zip(column(batches, "n"), column(batches, "text")))
    assert found == sorted([(example["n"], example["text"].encode()) for example in saved] * 3)


def test_cut_rows_number_their_segments_and_positions(tmp_path):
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


@pytest.mark.slow
def test_a_filter_after_the_cut_leaves_no_padding(tmp_path):
    def is_even():
        return tfpp.op.Filter(lambda x: x["labels"][..., 0] % 2 == 0, ["labels"], batchable=True)

    config = {"data": save(tmp_path / "a.jsonl", documents(150)), "batch_size": 6}
    with tfpp.temporary_ops(is_even=is_even):
        config["pp"] = "pack(16, split=True)|is_even"
        batches = global_batches(config, 12)
        assert_same(global_batches(config, 5, start=batches[6]["_position"]), batches[7:])
    assert column(batches, "segment_ids").all()
    assert not (column(batches, "labels")[:, 0] % 2).any()


@pytest.fixture
def mixture(tmp_path):
    """A source of several windows, one of a single window, and one with about two rows."""
    big = {"files": unequal_files(tmp_path, "jsonl.gz", documents(300)), "window_mb": SMALL_WINDOW}
    sources = {
        "big": {**big, "weight": 0.65},
        "mid": {"files": save(tmp_path / "m.tfrecord", documents(100, 2001)), "weight": 0.3},
        "tiny": {"files": save(tmp_path / "t.parquet", documents(4, 3001)), "weight": 0.05},
    }
    return {"data": sources, "pp": f"pack(16, split=True)|{MASK}", "batch_size": 12}


@pytest.mark.parametrize("engine", ["auto", pytest.param("portable", marks=pytest.mark.slow)])
def test_weights_are_shares_of_rows_on_any_hosts_and_either_engine(mixture, engine):
    mixture["data"]["big"]["pp"] = "filter_length(min=2)"
    expected = global_batches(mixture, 15)
    assert column(expected, "segment_ids").all()
    # A token's size tells its source.
    largest = np.maximum(column(expected, "mlm_targets"), column(expected, "labels")).max(1)
    sources = [reference.source_of(row, [0.65, 0.3, 0.05]) for row in range(180)]
    assert np.digitize(largest, [2e5, 3e5]).tolist() == sources
    config = ml_collections.ConfigDict({**mixture, "engine": engine})
    hosts = [take(tfpp.load(config, host_index=i, host_count=2), 7) for i in range(2)]
    assert_same(joined(hosts), expected[:7])


@pytest.mark.parametrize("pack", ["pack(16, split=True)", "pack(16)", "pad(12)"])
@pytest.mark.parametrize("steps", [[16], pytest.param([0, 7, 44], marks=pytest.mark.exhaustive)])
def test_any_row_of_a_position_resumes(mixture, pack, steps):
    config = {**mixture, "pp": f"{pack}|{MASK}"}
    expected = global_batches(config, steps[-1] + 8)
    for step in steps:
        start = expected[step]["_position"][5:6]
        assert_same(global_batches(config, 7, start=start), expected[step + 1 : step + 8])


@pytest.mark.slow
def test_every_step_of_one_source_resumes_through_a_checkpoint(tmp_path, tiny_vocab):
    rng, words = random.Random(0), support.TINY_TOKENS[5:10]
    saved = [{"text": " ".join(rng.choices(words, k=n % 45))} for n in range(130)]
    # An example makes several sequences here, and a shuffle group can begin inside any of them.
    pp = f"windows(12, padding=False, model={tiny_vocab!r})|keep('input_ids')"
    config = {
        "data": {"files": save(tmp_path / "a.jsonl", saved), "window_mb": SMALL_WINDOW},
        "pp": f"{pp}|pack(50, split=True, key='input_ids')",
        "batch_size": 28,
        "epochs": 2,
    }
    dataset = tfpp.load(config)
    expected, iterator = take(dataset), iter(dataset)
    assert len(expected) > 4
    for step in range(len(expected)):
        prefix = tf.train.Checkpoint(data=iterator).write(str(tmp_path / f"step{step}"))
        next(iterator)  # The running iterator moves on, so the next must start from the position.
        iterator = iter(dataset)
        tf.train.Checkpoint(data=iterator).read(prefix).assert_consumed()
        assert_same([next(iterator)], expected[step : step + 1])
    other_hosts = iter(tfpp.load(config, host_index=1, host_count=2))
    tf.train.Checkpoint(data=other_hosts).read(str(tmp_path / "step3"))
    np.testing.assert_array_equal(next(other_hosts)["input_ids"], expected[3]["input_ids"][14:])


def test_every_row_of_an_op_that_splits_examples_comes_once(tmp_path):
    saved = [{"n": list(range(100 * n, 100 * n + n % 9))} for n in range(1, 41)]
    data = save(tmp_path / "a.jsonl", saved)
    config = {"data": data, "pp": "explode('n')", "batch_size": 6, "epochs": 1}
    found = column(global_batches(config, hosts=2), "n").tolist()
    assert found != sorted(found) == [n for example in saved for n in example["n"]]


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
    saved = numbered(1400)
    paths = [save(tmp_path / "a.jsonl.gz", saved[:1200]), save(tmp_path / "b.csv", saved[1200:])]
    data = {"files": paths, "fields": ["n:int64"], "window_mb": 0.003}
    batches = global_batches({"data": data, "batch_size": 200, "shuffle": False}, 15, hosts=2)
    assert column(batches, "n").tolist() == [n % 1400 for n in range(3000)]


def test_one_compressed_file_has_another_order_for_each_seed(tmp_path):
    config = {"data": save(tmp_path / "a.jsonl.zst", numbered(5000)), "batch_size": 1000}
    one, other = (set(next(tfpp.iterate(config, seed=seed))["n"]) for seed in (0, 1))
    assert 0.16 < len(one & other) / 1000 < 0.24


@pytest.mark.parametrize(
    ("examples", "batches"), [(40_000, 20), pytest.param(120_000, 468, marks=pytest.mark.slow)]
)
def test_a_sorted_file_of_many_windows_is_well_mixed(tmp_path, caplog, examples, batches):
    saved = [{"label": 100 * n // examples, "text": "x" * 10} for n in range(examples)]
    config = {"data": {"files": save(tmp_path / "a.jsonl", saved), "window_mb": 0.5}}
    found = take(tfpp.iterate({**config, "batch_size": 256}), batches)
    labels = [len(set(batch["label"])) for batch in found]
    # A perfect shuffle gives 92 of the 100 labels.
    assert np.mean(labels) > 85
    assert min(labels) > 75
    assert not caplog.text


def test_one_large_compressed_file_warns_that_it_mixes_poorly(tmp_path, caplog):
    path = save(tmp_path / "a.jsonl.gz", [{"n": n * 7919 % 10007} for n in range(3000)])
    tfpp.iterate({"data": {"files": path, "window_mb": 0.01}, "batch_size": 256})
    assert caplog.text.count("nearly in the files' order") == 1


@pytest.mark.parametrize("window_mb", [None, pytest.param(0.3, marks=pytest.mark.slow)])
def test_files_of_one_class_each_are_mixed(tmp_path, window_mb):
    for label in range(40):
        rows = [{"label": label, "text": f"{n:040}"} for n in range(500)]
        save(tmp_path / f"{label}.parquet", rows, group=50)
    data = {"files": str(tmp_path / "*.parquet"), "window_mb": window_mb}
    batches = take(tfpp.iterate({"data": data, "batch_size": 64}), 300)
    # A perfect shuffle gives 32.1.
    assert np.mean([len(set(batch["label"])) for batch in batches]) > (28 if window_mb else 31.5)


def test_one_book_does_not_fill_a_batch(tmp_path):
    saved = [{"labels": [book] * 400} for book in range(1, 22)]
    config = {
        "data": save(tmp_path / "a.jsonl", saved),
        "pp": "pack(16, split=True)",
        "batch_size": 8,
    }
    assert np.mean([len(np.unique(b["labels"])) for b in take(tfpp.iterate(config), 30)]) > 6


def test_a_source_keeps_its_order_when_others_are_added(tmp_path):
    old, new = (
        save(tmp_path / "a.jsonl", numbered(99)),
        save(tmp_path / "b.jsonl", numbered(9, 500)),
    )
    alone = column(global_batches({"data": {"files": {"files": old}}, "batch_size": 50}, 2), "n")
    mixed = column(global_batches({"data": {"a": new, "files": old}, "batch_size": 50}, 6), "n")
    assert mixed[mixed < 500][:100].tolist() == alone.tolist()


@pytest.mark.parametrize(("count", "hosts"), [(1, 3), (65, 2)])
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


@pytest.mark.parametrize(
    "build", [tfpp.iterate, pytest.param(tfpp.load_eval, marks=pytest.mark.slow)]
)
def test_a_host_runs_the_ops_only_on_its_own_rows(tmp_path, build):
    seen = []

    @tfpp.InKeyOutKey("n", "n")
    def costly():
        def note(n):
            seen.append(int(n))
            return n

        return lambda n: tf.reshape(tf.numpy_function(note, [n], tf.int64), [])

    saved = [{"n": n, "labels": [1] * (n % 4)} for n in range(640)]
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
    assert len(seen) == 15


@pytest.mark.slow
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
