import collections
import json
import shutil

import ml_collections
import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.data.loading import (
    assert_same,
    column,
    documents,
    global_batches,
    joined,
    small_pools,  # noqa: F401
    stream,
    take,
)
from tests.data.saving import save
from tfpp.data.formats import tfrecord
from tfpp.data.loading import dealing, feed, in_graph, position
from tfpp.data.options import ReadOptions
from tfpp.data.source import Source

MASK = "mask_tokens(0.3, mask_id=7, vocab_size=9)"
FIXTURES = support.ROOT / "tests" / "fixtures" / "positions"


def sweep(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


@pytest.fixture
def mixture(tmp_path):
    """A source with eight lanes, one with a few, and a tiny one, with empty files among them."""
    big = documents(1100)
    for index, part in enumerate([big[:700], [], big[700:701], big[701:]]):
        save(tmp_path / f"big{index}.jsonl", part)
    sources = {
        "big": {"files": str(tmp_path / "big*"), "weight": 0.6, "pp": "filter_length(min=2)"},
        "mid": {"files": save(tmp_path / "m.tfrecord", documents(200, 2001)), "weight": 0.3},
        "tiny": {"files": save(tmp_path / "t.parquet", documents(2, 3001)), "weight": 0.1},
    }
    return {"data": sources, "pp": f"pack(16)|{MASK}", "batch_size": 24}


@pytest.mark.slow
def test_batches_follow_the_weights_and_are_the_same_on_any_hosts(mixture):
    batches = stream(**mixture)
    assert [deal.lanes for deal in batches.deals] == [8, 3, 1]
    expected = global_batches(batches, 84)
    # Weights are shares of the rows that come out. A token's size tells its source.
    sources = np.digitize(column(expected, "mlm_targets")[:2000, 0], [2e5, 3e5])
    assert np.abs(np.bincount(sources) / 2000 - [0.6, 0.3, 0.1]).max() < 0.005
    expected = expected[:12]
    for host, hosts in [(1, 2), (0, 3), (1, 3), (5, 8)]:
        parts = [{k: np.split(v, hosts)[host] for k, v in batch.items()} for batch in expected]
        assert_same(take(batches.batches(host, hosts, None), 12), parts)
    start = expected[4]["_position"]
    assert_same(take(tfpp.load(ml_collections.ConfigDict(mixture), start=start), 7), expected[5:])


@pytest.mark.slow
@pytest.mark.parametrize("counts", [[1, 2, 1], sweep([2, 3, 1, 8, 2, 1, 3, 1, 2, 1])])
def test_every_step_resumes_on_another_number_of_hosts(mixture, counts):
    batches = stream(**{**mixture, "pp": "pack(16, split=True)"})
    expected = global_batches(batches, 14)
    start = None
    for step, hosts in enumerate(counts):
        resumed = global_batches(batches, 4, hosts, start)
        assert_same(resumed, expected[step : step + 4])
        start = resumed[0]["_position"]


@pytest.mark.parametrize(
    "kind", [sweep("jsonl"), "jsonl.gz", "parquet", sweep("tfrecord"), sweep("array_record")]
)
def test_each_epoch_holds_every_token_once_in_a_new_order(tmp_path, kind):
    saved = documents(1000)
    paths = [save(tmp_path / f"{i}.{kind}", part) for i, part in enumerate([saved[:9], saved[9:]])]
    batches = stream(data=paths, pp="pack(64, split=True)", batch_size=8)
    (deal,) = batches.deals
    assert deal.lanes > 1
    epochs = collections.defaultdict(list)
    for batch in global_batches(batches, 130):
        for row, segments, place in zip(batch["labels"], batch["segment_ids"], batch["_position"]):
            epochs[place[-2] // deal.pools] += row[segments > 0].tolist()
    assert sorted(epochs[0]) == sorted(epochs[1]) == [t for doc in saved for t in doc["labels"]]
    assert epochs[0] != epochs[1]


def test_a_small_source_repeats_nothing_before_its_end_and_gets_new_masks(tmp_path):
    saved = [{"n": n, "labels": [1] * 30} for n in range(50)]
    pp = f"pad(30)|{MASK}|keep('n', 'labels')"
    batches = global_batches(
        stream(data=save(tmp_path / "a.jsonl", saved), pp=pp, batch_size=8), 19
    )
    epochs = column(batches, "n")[:150].reshape(3, 50)
    assert (np.sort(epochs) == np.arange(50)).all()
    assert len({tuple(epoch) for epoch in epochs}) == 3
    assert len(np.unique(column(batches, "labels"), axis=0)) == 19 * 8


def test_without_shuffling_the_order_is_that_of_the_files(tmp_path):
    saved = [{"n": n} for n in range(700)]
    paths = [save(tmp_path / "a.jsonl.gz", saved[:600]), save(tmp_path / "b.jsonl", saved[600:])]
    batches = global_batches(stream(data=paths, batch_size=100, shuffle=False), 15, hosts=2)
    assert column(batches, "n").tolist() == [n % 700 for n in range(1500)]


def test_windows_are_all_there_and_the_same_on_two_hosts(tmp_path, tiny_vocab):
    texts = ["the cat sat on a mat . " * n for n in range(1, 9)]
    pp = f"windows(12, model={tiny_vocab!r})|keep('input_ids')"
    expected = sorted(
        support.plain(row)["input_ids"] for row in tfpp.apply(support.texts_dataset(texts), pp)
    )
    batches = stream(
        data=save(tmp_path / "a.txt", [{"text": t} for t in texts]), pp=pp, batch_size=2
    )
    rows = column(global_batches(batches, len(expected), hosts=2), "input_ids")
    assert sorted(rows[: len(expected)].tolist()) == expected


@pytest.mark.parametrize("shares", [[0.6, 0.3, 0.1], [0.5, 0.5], [0.998, 0.002], [0.1] * 10])
def test_shares_hold_over_any_2000_rows_and_in_every_lane(shares):
    rows = tf.range(2**40, 2**40 + 8 * 144 * 100, dtype=tf.int64)
    is_source = dealing.sources_of(rows, shares).numpy()[:, None] == np.arange(len(shares))
    counts = np.cumsum(is_source, 0)
    assert np.abs((counts[2000:] - counts[:-2000]) / 2000 - shares).max() < 0.005
    for batch_size in (8, 144):
        by_lane = is_source.reshape(-1, 8, batch_size // 8, len(shares)).mean((0, 2))
        assert np.abs(by_lane - shares).max() < 0.005


def test_a_host_reads_only_its_share_of_the_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(feed, "POOL_BYTES", 2**17)
    path = save(tmp_path / "a.jsonl", [{"n": n, "text": "a" * 1000} for n in range(18_000)])
    batches = stream(data=path, batch_size=1000)
    (file,) = batches.feeds[0].source.files
    file.bytes_read = 0
    assert len(set(column(take(batches.batches(1, 8, None), 18), "n"))) > 18_000 / 8 * 0.95
    assert file.bytes_read < file.size / 8 * 2


@pytest.mark.slow
def test_a_position_from_another_run_is_refused(tmp_path, tiny_vocab):
    def config(folder, pp="pad(4)", weight=1, **others):
        data = {name: {"files": str(folder / "a.txt"), "weight": 1} for name in "ab"}
        data["a"]["weight"] = weight
        pp = f"bert_tokenize({str(folder / 'vocab.txt')!r})|{pp}"
        return {"data": data, "pp": pp, "batch_size": 4, **others}

    (tmp_path / "a.txt").write_text("the cat\na dog\nran\n")
    first, second = take(tfpp.load(config(tmp_path)), 2)
    start = first["_position"]
    moved = shutil.copytree(tmp_path, tmp_path.with_name(tmp_path.name + "moved"))
    same = stream(**config(moved, "pad( 4 )", 1.0))
    assert_same(take(same.batches(0, 1, start.reshape(2, 2, -1).tolist()), 1), [second])
    for other, cause in [
        (start[:2], "all 4 rows"),
        (start[::-1], "all 4 rows"),
        (np.concatenate([start[:2], second["_position"][2:]]), "of the same step"),
        (start + np.eye(1, start.shape[1], dtype=int), "version 2"),
        (3, "a matrix of integers"),
    ]:
        with pytest.raises(tfpp.ConfigError, match=cause):
            same.batches(0, 1, other)

    def refuses(cause, seed=0, **changes):
        with pytest.raises(tfpp.ConfigError, match=f"a run with {cause}[^;]*, so"):
            tfpp.load(config(moved, **changes), seed=seed, start=start)

    refuses("other ops", pp="pad(5)")
    refuses("other weights", weight=2)
    refuses("another seed", seed=1)
    (moved / "a.txt").write_text("the dog\na cat\nran\n")
    (moved / "vocab.txt").write_text("\n".join(support.TINY_TOKENS[::-1]))
    refuses("other files.* and other vocabularies")


def stored_config():
    data = {
        "lines": {"files": str(FIXTURES / "lines.jsonl"), "weight": 2},
        "packed": {"files": str(FIXTURES / "lines.jsonl.gz"), "weight": 1},
    }
    return {"data": data, "pp": f"pack(16, split=True)|{MASK}", "batch_size": 4}


@pytest.mark.slow
def test_version_1_of_the_position_still_resumes():
    """The fixture was written by the first release with `load`. Never remake it."""
    stored = json.loads((FIXTURES / "version1.json").read_text())
    batches = take(tfpp.load(stored_config(), seed=5, start=stored["start"]), 3)
    assert [support.plain(batch) for batch in batches] == stored["next"]
    assert stored["start"][0][0] == position.VERSION


@pytest.mark.slow
def test_the_iterator_is_saved_and_restored(mixture, tmp_path):
    del mixture["data"]["tiny"]
    dataset = stream(**mixture).batches(1, 3, None)
    expected = take(dataset, 6)
    iterator = iter(dataset)
    for step in range(6):
        if step % 2 == 0:
            prefix = tf.train.Checkpoint(data=iterator).write(str(tmp_path / f"step{step}"))
            iterator = iter(
                tfpp.load(mixture, host_index=1, host_count=3) if step == 4 else dataset
            )
            tf.train.Checkpoint(data=iterator).read(prefix).assert_consumed()
        assert_same([next(iterator)], expected[step : step + 1])


def test_shapes_are_static_and_strings_are_dropped_unless_asked_for(tmp_path, tiny_vocab):
    saved = [{"text": "a cat", "id": "x", "n": 1, "junk": None}, {"text": "dog", "id": "y", "n": 2}]
    config = {"data": save(tmp_path / "a.jsonl", saved), "batch_size": 2}
    config["pp"] = f"bert_tokenize({tiny_vocab!r})|pad(3)"
    assert tfpp.load(config).element_spec == {
        "labels": tf.TensorSpec([2, 3], tf.int32),
        "n": tf.TensorSpec([2], tf.int64),
        "_position": tf.TensorSpec([2, 10], tf.int32),
    }
    assert set(tfpp.load_eval({**config, "keep_strings": ["id"]}).element_spec) == {
        *("labels", "n", "id", "_mask")
    }


def test_an_op_that_declares_nothing_gets_every_field(tmp_path):
    path = save(tmp_path / "a.jsonl", [{"title": "four", "n": 1}])
    with tfpp.temporary_ops(size=lambda: lambda data: {"size": tf.strings.length(data["title"])}):
        (batch,) = tfpp.load_eval({"data": path, "pp": "size", "batch_size": 1})
    assert batch["size"].numpy().tolist() == [4]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": "none*.jsonl"}, "no file matches none"),
        ({"data": {"a": "a.jsonl", "b": "empty.jsonl"}}, "'b': there are no examples in empty"),
        ({"pp": "filter_length(min=99)|pad(4)"}, "the ops leave no example"),
        ({"pp": ""}, r"'labels' has no fixed shape.* pad\(N\)"),
        (
            {
                "data": {
                    "a": "a.jsonl",
                    "b": {"files": "a.jsonl", "pp": "copy('labels', 'x')|pad(2, key='x')"},
                },
                "pp": "pad(4, key='labels')",
            },
            "only 'b' gives",
        ),
        ({"data": {"a": "a.jsonl", "b": {"files": "a.jsonl", "weight": 1}}}, "'a' needs a weight"),
        ({"data": {"files": "a.jsonl", "wieght": 1}}, "Did you mean 'weight'"),
        ({"shufle": False}, "Did you mean 'shuffle'"),
        ({"batch_size": 3}, "cannot be shared among 2"),
        ({"batch_size": None}, "input.batch_size must be"),
        ({"pure": True}, "Convert the files first"),
        ({"on_error": "ignore"}, "'fail' or 'skip'"),
    ],
)
def test_a_mistake_fails_at_once(tmp_path, monkeypatch, changes, message):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "a.jsonl", documents(30)), save(tmp_path / "empty.jsonl", [])
    with pytest.raises(tfpp.ConfigError, match=message):
        tfpp.load({"data": "a.jsonl", "pp": "pad(4)", "batch_size": 2, **changes}, host_count=2)


@pytest.mark.exhaustive
def test_a_filter_that_keeps_one_late_example_does_not_spin(tmp_path):
    path = save(tmp_path / "a.jsonl", [*documents(300), {"labels": [5] * 20}])
    config = {"data": path, "pp": "filter_length(min=20)|pad(20)", "batch_size": 2}
    assert (column(take(tfpp.load(config), 2), "labels") == 5).all()


@pytest.mark.parametrize(("count", "hosts"), [(1, 3), sweep(6, 2), (205, 2)])
def test_evaluation_gives_each_row_once_in_equal_steps(tmp_path, count, hosts):
    saved = documents(count)
    data = {"a": save(tmp_path / "a.jsonl", saved), "b": save(tmp_path / "b.tfrecord", saved)}
    config = {"data": data, "pp": "pad(12)", "batch_size": 6}
    if count == 1:
        config["data"] = data["a"]
    parts = [tfpp.load_eval(config, host_index=i, host_count=hosts) for i in range(hosts)]
    batches = joined([list(part.as_numpy_iterator()) for part in parts])
    expected = [doc["labels"] + [0] * (12 - len(doc["labels"])) for doc in saved] * min(count, 2)
    assert len(batches) == -(-len(expected) // 6)
    assert column(batches, "labels")[column(batches, "_mask")].tolist() == expected
    assert not column(batches, "labels")[~column(batches, "_mask")].any()


LABELS = "label_to_index(['a', 'b'], inkey='tag', outkey='label')"
REFUSED, UNREADABLE = {"tag": "c", "n": 0}, {"tag": "a"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "bad"),
    [
        ("jsonl.gz", UNREADABLE),
        ("tfrecord", REFUSED),
        *(sweep(kind, REFUSED) for kind in ("jsonl", "jsonl.gz", "parquet")),
        *(sweep(kind, UNREADABLE) for kind in ("jsonl", "parquet", "tfrecord")),
    ],
)
def test_a_bad_example_is_named_or_skipped_alone(tmp_path, monkeypatch, caplog, kind, bad):
    monkeypatch.setattr(feed, "POOL_BYTES", 4000)
    saved = [{"tag": "ab"[n % 2], "n": n} for n in range(1, 1300)]
    path = save(tmp_path / f"a.{kind}", [*saved[:1200], bad, *saved[1200:]], group=100)
    config = {"data": path, "pp": LABELS, "batch_size": 433}
    with pytest.raises(tf.errors.OpError, match=rf"a\.{kind}, \w+ 1201: .*(`c`|'n')"):
        take(tfpp.load(config), 5)
    if kind == "tfrecord":
        with pytest.raises(tf.errors.OpError, match=r"a\.tfrecord, record 1201: "):
            take(tfpp.load({**config, "pure": True}), 5)
    dataset = tfpp.load({**config, "on_error": "skip"})
    epochs = column(take(dataset, 6), "n").reshape(2, -1)
    assert (np.sort(epochs) == np.arange(1, 1300)).all()
    assert dataset.skipped == {"data": 1}
    assert "skipped 1 bad example so far" in caplog.text
    assert " 1201: " in caplog.text


def entries_in_graph(path, block_bytes):
    blocks = Source(path, ReadOptions()).blocks(block_bytes)
    pools = tf.data.Dataset.range(len(blocks)).batch(1).flat_map(in_graph.GraphReader(blocks).pool)
    return blocks, list(pools.as_numpy_iterator())


@pytest.mark.parametrize("block_bytes", [1, sweep(3), 5000])
def test_the_graph_reads_the_lines_that_python_reads(tmp_path, block_bytes):
    content = "\ufeffa\r\nbé\r\r\n \nc\rd\n\n\ufeff\ne\0f\r\n\u3000\x1c\n\udcff\n\ufffd\nlast\r"
    content += "x" * 20_000 + "\r\nz" if block_bytes > 3 else ""
    (tmp_path / "a.txt").write_bytes(content.encode(errors="surrogateescape"))
    blocks, pools = entries_in_graph(tmp_path / "a.txt", block_bytes)
    for index, entries in enumerate(pools):
        chunk = blocks.read(index)
        is_good = entries.states == in_graph.GOOD
        assert entries.data[is_good].tolist() == chunk.columns["text",].values.tolist()
        assert entries.places[is_good].tolist() == list(chunk.numbers)
        assert entries.places[~is_good].tolist() == [number for number, _ in chunk.bad]


def test_the_graph_reads_the_records_that_python_reads(tmp_path):
    # The second holds what looks like a record's header.
    header = bytes(8) + tfrecord.masked_checksum(bytes(8)).to_bytes(4, "little")
    saved = [{"x": value} for value in [b"a", header, bytes(300), b"", b"b" * 256, b"c"]]
    path = save(tmp_path / "a.tfrecord", saved)
    expected = list(tf.data.TFRecordDataset(path).as_numpy_iterator())
    _, pools = entries_in_graph(path, 400)
    assert [record for entries in pools for record in entries.data] == expected
    save(tmp_path / "a.tfrecord", [saved[0], *saved[2:]])
    _, pools = entries_in_graph(path, 7)
    assert [record for entries in pools for record in entries.data] == [expected[0], *expected[2:]]


@pytest.mark.slow
@pytest.mark.parametrize("damage", [sweep("header"), "data", "cut in header", sweep("cut in data")])
def test_a_damaged_tfrecord_is_named_in_the_graph(tmp_path, damage):
    path = tmp_path / "a.tfrecord"
    save(path, [{"x": "a" * 300, "n": n + 1000} for n in range(2000)])
    config = {"data": str(path), "batch_size": 500, "pure": True}
    data = bytearray(path.read_bytes())
    place = len(data) // 2000 * 1900 + (3 if "header" in damage else 100)
    data[place] ^= 1
    path.write_bytes(data[:place] if "cut" in damage else data)
    feed.POOL_BYTES = 50_000
    with pytest.raises(tf.errors.OpError, match=r"a\.tfrecord, record 1901: the file is damaged"):
        list(tfpp.load_eval(config))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["txt", "tfrecord"])
def test_text_and_tfrecord_sources_are_pure(tmp_path, tiny_vocab, kind):
    path = save(tmp_path / f"a.{kind}", [{"text": "the cat"}, {"text": "a dog ran"}])
    config = {"data": path, "pp": f"bert_tokenize({tiny_vocab!r})|pad(3)", "batch_size": 2}
    dataset = tfpp.load({**config, "pure": True})
    assert_same(take(dataset, 3), take(tfpp.load(config), 3))
    graph = dataset._as_serialized_graph().numpy()
    assert b"FixedLengthRecordDataset" in graph
    assert b"PyFunc" not in graph


def test_inside_a_distribution_strategy(mixture):
    def batches(context):
        hosts = {"host_index": context.input_pipeline_id, "host_count": context.num_input_pipelines}
        return tfpp.load(config, **hosts)

    config = {**mixture, "data": mixture["data"]["mid"], "pp": "pack(16)"}
    strategy = tf.distribute.OneDeviceStrategy("CPU:0")
    iterator = iter(strategy.distribute_datasets_from_function(batches))
    step = tf.function(lambda: strategy.run(lambda batch: batch, (next(iterator),)))
    assert_same([step(), step()], take(tfpp.load(config), 2))


def test_a_mixture_of_vocabularies_is_refused(tmp_path, tiny_vocab):
    path = save(tmp_path / "a.jsonl", [{"text": "the cat"}])

    def load(*second):
        ops = [f"bert_tokenize({tiny_vocab!r})", "{}({!r})".format(*second)]
        data = {name: {"files": path, "pp": pp} for name, pp in zip("ab", ops)}
        return tfpp.load_eval({"data": data, "pp": "pad(2, 0)", "batch_size": 2})

    with pytest.raises(tfpp.ConfigError, match="'a' and 'b' give 'labels' in different vocab"):
        load("bpe_tokenize", support.gpt2())
    longer = shutil.copy(tiny_vocab, tmp_path / "longer.txt")
    longer.write_text(longer.read_text().rstrip("\n") + "\nzebra\n")
    assert column(take(load("bert_tokenize", str(longer)), 1), "labels").tolist() == [[5, 6]] * 2
