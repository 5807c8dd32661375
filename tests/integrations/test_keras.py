"""tfpp.keras: tuples for fit, and the layer with its saved form."""

import base64
import functools
import gzip
import io
import json
import os
import pathlib
import pickle
import shutil
import subprocess
import sys
import types
import zipfile
from unittest import mock

import huggingface_hub
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.src.trainers.data_adapters.tf_dataset_adapter import TFDatasetAdapter

import tfpp
from tests import support
from tests.integrations.keras_fixture import FIXTURES
from tests.marks import exhaustive, slow
from tfpp.keras import Preprocess, as_tuples

TEXTS = ["the cats", "a"]
IDS = [[2, 5, 6, 10, 3], [2, 12, 3, 0, 0]]
MASK = [[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]


def batches_of(**features):
    return tf.data.Dataset.from_tensors(features)


def first(dataset):
    return tf.nest.map_structure(support.plain, next(iter(dataset)))


def text_model(layer, shape=()):
    text = keras.Input(shape, dtype="string")
    return keras.Model(text, layer(text))


def reloaded(layer):
    return Preprocess.from_config(json.loads(json.dumps(layer.get_config())))


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (["a"], [1]),
        ([("a", "b"), "c"], ({"a": [1], "b": [2]}, [3])),
        (
            [{"left": "a"}, {"head": "b"}, {"head": "c"}],
            ({"left": [1]}, {"head": [2]}, {"head": [3]}),
        ),
    ],
)
def test_tuples_hold_the_named_parts(parts, expected):
    assert first(as_tuples(batches_of(a=[1], b=[2], c=[3], text=["t"]), *parts)) == expected


def identity_model():
    return keras.Sequential([keras.Input((1,)), keras.layers.Identity()])


@pytest.mark.slow
def test_filler_rows_do_not_count_in_evaluate_or_predict(tmp_path):
    xs, ys = [1.0, 2.0, 9.0, 4.0, 7.0], [1.0, 0.0, 5.0, 3.0, 1.0]
    lines = (json.dumps({"x": [x], "y": y}) + "\n" for x, y in zip(xs, ys))
    (tmp_path / "a.jsonl").write_text("".join(lines))
    pp = "reshape([1], key='x')"
    batches = tfpp.load_eval({"data": str(tmp_path / "a.jsonl"), "pp": pp, "batch_size": 4})
    model, errors = identity_model(), np.subtract(xs, ys)
    model.compile(loss="mse", metrics=["mae"])
    wanted = [np.mean(errors**2), np.mean(abs(errors))]
    assert model.evaluate(as_tuples(batches, "x", "y"), verbose=0) == pytest.approx(wanted)
    assert model.predict(as_tuples(batches, "x"), verbose=0)[:, 0].tolist() == xs


@pytest.mark.slow
def test_keras_does_not_shard_a_hosts_share_again(tmp_path, monkeypatch):
    (tmp_path / "a.jsonl").write_text("".join(f'{{"n": {n}}}\n' for n in range(800)))
    config = {"data": str(tmp_path / "a.jsonl"), "pp": "keep('n')", "batch_size": 8}
    shares = [tfpp.load(config, host_index=index, host_count=2).take(100) for index in range(2)]

    def distribution(index, **options):
        counts = dict.fromkeys(["num_processes", "num_model_replicas", "num_data_shards"], 2)
        return types.SimpleNamespace(**counts, data_shard_id=index, **options)

    def seen(index, **options):
        tuples = as_tuples(shares[index], "n").prefetch(1)
        adapter = TFDatasetAdapter(tuples, distribution=distribution(index, **options))
        return [n for batch in adapter.get_numpy_iterator() for n in batch]

    with pytest.raises(tfpp.ConfigError, match="auto_shard_dataset=False"):
        seen(0, auto_shard_dataset=True)
    with pytest.raises(tfpp.ConfigError, match="auto_shard_dataset=False"):
        own = shares[0].map(lambda batch: batch["n"])
        TFDatasetAdapter(own, distribution=distribution(0, auto_shard_dataset=True))
    halves = [seen(index, auto_shard_dataset=False) for index in range(2)]
    assert sorted(halves[0] + halves[1]) == list(range(800))
    sharding = functools.partial(distribution, 0, auto_shard_dataset=True)
    monkeypatch.setattr(keras.distribution, "distribution", sharding)
    with pytest.raises(tfpp.ConfigError, match="auto_shard_dataset=False"):
        as_tuples(shares[0], "n")


def test_devices_that_need_whole_batches_keep_the_filler_rows(monkeypatch):
    batches = batches_of(
        x=[[1.0], [2.0], [9.0]],
        y=[1.0, 0.0, 0.0],
        w=[[1, 0], [1, 1], [1, 1]],
        _mask=[True, True, False],
    )
    monkeypatch.setattr(keras.distribution, "distribution", object)
    with pytest.raises(tfpp.ConfigError, match=r"keep_filler=True.*weighted_metrics"):
        as_tuples(batches, "x", "y")
    kept = functools.partial(as_tuples, batches, keep_filler=True)
    assert first(kept("x", "w", "w"))[2] == [[1, 0], [1, 1], [0, 0]]
    assert first(kept("x", "w", "_mask"))[2] == [1, 1, 0]
    model = identity_model()
    loss = keras.losses.MeanSquaredError(reduction="mean_with_sample_weight")
    model.compile(loss=loss, weighted_metrics=["mae"])
    assert model.evaluate(kept("x", "y"), verbose=0) == pytest.approx([2.0, 1.0])
    with pytest.raises(tfpp.ConfigError, match=r"filler rows.*sample_weight='_mask'"):
        kept("x", "w")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": "input_id"}, "Did you mean 'input_ids'"),
        ({"x": "rows"}, r"'rows' varies in length.*pad\(length\)"),
        ({"x": "count"}, "no batch axis"),
        ({"x": []}, "x must be a key"),
        ({"x": "input_ids", "y": 0}, "y must be a key"),
        ({"x": "input_ids", "sample_weight": "input_ids"}, "needs y"),
        ({}, "name the model's inputs"),
        ({"names": "hub"}, "'keras_hub' or None"),
        ({"names": "keras_hub"}, "padding_mask.*mask_key='attention_mask'"),
    ],
)
def test_mistakes_fail_when_the_tuples_are_built(arguments, message):
    batches = batches_of(input_ids=[[1]], rows=tf.ragged.constant([[1]]), count=1)
    with pytest.raises(tfpp.ConfigError, match=message):
        as_tuples(batches, **arguments)


@pytest.mark.parametrize(("repeat", "distinct"), [(True, 3), slow(False, 1)])
def test_only_an_endless_stream_has_new_masks_in_each_epoch(tiny_vocab, repeat, distinct):
    seen = []

    class Watcher(keras.Model):
        def train_step(self, data):
            seen.append(data[2].numpy().tobytes())
            return {}

    texts = support.texts_dataset(["the cat sat on the mat . a dog ran"] * 4)
    pp = f"encode({tiny_vocab!r}, 12)|mask_tokens(0.4)"
    batches = tfpp.apply(texts.repeat() if repeat else texts, pp, batch_size=4)
    model = Watcher()
    model.build(None)
    model.compile(run_eagerly=True)
    tuples = as_tuples(batches, "input_ids", "mlm_targets", "mlm_mask")
    model.fit(tuples, epochs=3, steps_per_epoch=1 if repeat else None, shuffle=False, verbose=0)
    assert (len(seen), len(set(seen))) == (3, distinct)


def test_load_eval_weighs_each_real_token_once(tiny_vocab, tmp_path):
    (tmp_path / "a.txt").write_text("the cat sat\na dog\nthe mats\n")
    pp = f"bert_tokenize({tiny_vocab!r})|pad(5, mask_key='attention_mask')|next_token"
    batches = tfpp.load_eval({"data": str(tmp_path / "a.txt"), "pp": pp, "batch_size": 2})
    tuples = list(as_tuples(batches, None, "targets", "loss_mask", names="keras_hub"))
    counted = [target for _, y, weights in tuples for target in y[weights > 0].numpy()]
    assert len(tuples) == 2 and sorted(counted) == [6, 7, 9, 10, 13]


def test_keras_hub_names(tiny_vocab):
    pairs = tf.data.Dataset.from_tensor_slices({"text": ["cat"], "more": ["dog"]})
    pp = (
        f"encode({tiny_vocab!r}, 6, second='more')"
        "|mask_tokens(1.0, max_predictions=3, mask_rate=1.0, random_rate=0.0)"
    )
    batches = tfpp.apply(pairs, pp, batch_size=1)
    inputs = {
        "token_ids": [[2, 4, 3, 4, 3, 0]],
        "padding_mask": [[1, 1, 1, 1, 1, 0]],
        "segment_ids": [[0, 0, 0, 1, 1, 0]],
        "mask_positions": [[1, 3, 0]],
    }
    tuples = as_tuples(batches, None, "masked_lm_ids", "masked_lm_weights", names="keras_hub")
    assert first(tuples) == (inputs, [[6, 13, 0]], [[1, 1, 0]])
    assert first(pairs.batch(1).map(Preprocess(pp, names="keras_hub"))) == inputs
    fewer = as_tuples(batches, ["input_ids", "padding_mask"], names="keras_hub")
    assert first(fewer) == {name: inputs[name] for name in ("token_ids", "padding_mask")}


def test_keras_hubs_tokens_are_not_guessed():
    batches = batches_of(input_ids=[[1]], inputs=[[2]], attention_mask=[[1]])
    with pytest.raises(tfpp.ConfigError, match=r"any of \['input_ids', 'inputs'\]\. Add drop"):
        as_tuples(batches, names="keras_hub")
    dropped = batches.map(tfpp.get_preprocess_fn("drop('input_ids')", batched=True))
    assert first(as_tuples(dropped, "token_ids", names="keras_hub")) == [[2]]


def test_packed_segments_are_never_keras_hubs_segment_ids(tiny_vocab):
    pp = f"bert_tokenize({tiny_vocab!r}, outkey='input_ids')|pack(5)"
    batches = tfpp.apply(support.texts_dataset(TEXTS), pp, batch_size=1)
    expected = {"token_ids": [[5, 6, 10, 12, 0]], "padding_mask": [[1, 1, 1, 1, 0]]}
    assert first(as_tuples(batches, names="keras_hub")) == expected
    with pytest.raises(tfpp.ConfigError, match="not the segment_ids of pack"):
        as_tuples(batches, ["token_ids", "segment_ids"], names="keras_hub")


@pytest.mark.parametrize("fill", [slow("pack(6)"), "pad(6, mask_key='attention_mask')"])
def test_next_token_feeds_a_keras_hub_language_model(tiny_vocab, fill):
    pp = f"bert_tokenize({tiny_vocab!r})|{fill}|next_token"
    batches = tfpp.apply(support.texts_dataset(TEXTS[:1]), pp, batch_size=1)
    assert first(as_tuples(batches, None, "targets", "loss_mask", names="keras_hub")) == (
        {"token_ids": [[5, 6, 10, 0, 0]], "padding_mask": [[1, 1, 1, 0, 0]]},
        [[6, 10, 0, 0, 0]],
        [[1, 1, 0, 0, 0]],
    )


@pytest.mark.slow
def test_a_chat_template_and_nested_strings_are_saved(tmp_path):
    (tmp_path / "files").mkdir()
    vocabulary, template = support.write_tiny_vocab(tmp_path / "files"), tmp_path / "files/t.jinja"
    template.write_text("{% for m in messages %}[CLS] {{ m.content }} [SEP]{% endfor %}")
    chat = f"chat({vocabulary!r}, template={str(template)!r}, loss='all')"
    layer = Preprocess(f"one_of([{chat!r}, {chat!r}])", outputs="labels")
    shutil.rmtree(tmp_path / "files")
    messages = {"role": [["user", "assistant"]], "content": [["a cat", "dog"]]}
    assert support.plain(reloaded(layer)({"messages": messages})) == [[2, 12, 6, 3, 2, 13, 3]]


def test_the_layer_takes_a_batch_in_any_form(tiny_vocab):
    layer = Preprocess(f"encode({tiny_vocab!r}, 5)", outputs={"ids": "input_ids"})
    column = [[text] for text in TEXTS]
    for batch in (TEXTS, np.array(TEXTS), tf.constant(TEXTS), column, {"text": TEXTS}):
        assert support.plain(layer(batch)) == {"ids": IDS}
    assert text_model(layer, (1,)).output["ids"].shape == (None, 5)
    with pytest.raises(tfpp.ConfigError, match="takes a batch"):
        layer("the cats")
    padded = Preprocess("pad(2)", inkey="labels")([[7], [8, 9]])
    assert support.plain(padded) == {"labels": [[7, 0], [8, 9]]}


def test_the_layer_fails_when_it_is_built(tiny_vocab):
    with pytest.raises(tfpp.ConfigError, match="does not exist"):
        Preprocess("bert_tokenize('no/such/vocab.txt')")
    with pytest.raises(tfpp.ConfigError, match=r"tfpp\.apply"):
        Preprocess("pack(8)")
    with pytest.raises(tfpp.ConfigError, match="Did you mean 'input_ids'"):
        text_model(Preprocess(f"encode({tiny_vocab!r}, 5)", outputs="input_id"))


@pytest.mark.parametrize("engine", [slow("native"), exhaustive("portable")])
def test_a_model_trains_saves_loads_and_exports_without_its_files(tiny_vocab, tmp_path, engine):
    layers = [
        keras.Input((), dtype="string"),
        Preprocess(f"encode({tiny_vocab!r}, 5)", outputs="input_ids", engine=engine),
        keras.layers.Embedding(15, 2),
        keras.layers.Flatten(),
        keras.layers.Dense(1),
    ]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.SGD(0.1), "mse")
    tuples = as_tuples(batches_of(text=TEXTS, label=[1.0, -1.0]).repeat(), "text", "label")
    model.fit(tuples, steps_per_epoch=200, shuffle=False, verbose=0)
    model.save(tmp_path / "model.keras")
    os.remove(tiny_vocab)

    loaded = keras.saving.load_model(tmp_path / "model.keras", safe_mode=True)
    assert support.plain(loaded.layers[0](TEXTS)) == IDS
    loaded.export(str(tmp_path / "served"), verbose=False)
    served = tf.saved_model.load(str(tmp_path / "served"))
    np.testing.assert_allclose(served.serve(tf.constant(TEXTS)), [[1], [-1]], atol=0.05)
    assert (b"TfppTokenize" in (tmp_path / "served/saved_model.pb").read_bytes()) == (
        engine == "native"
    )


@pytest.mark.slow
def test_every_way_of_naming_a_file_is_saved(tmp_path, monkeypatch):
    home = tmp_path / "home"
    for folder in ("cased", "gpt2", "other"):
        (home / folder).mkdir(parents=True)
    monkeypatch.chdir(home)
    monkeypatch.setenv("HOME", str(home))
    files = {
        "cased/vocab.txt": "[UNK]\nthe\nThe",
        "cased/tokenizer_config.json": '{"do_lower_case": false}',
        "gpt2/vocab.json": '{"T": 0, "h": 1, "e": 2, "he": 3}',
        "gpt2/merges.txt": "h e",
        "other/vocab.txt": "[UNK]\na\nb\nthe",
        "names.txt": "x\nThe",
    }
    for name, content in files.items():
        pathlib.Path(name).write_text(content + "\n")
    pathlib.Path("words.txt.gz").write_bytes(gzip.compress(b"x\ny\nThe\n"))
    pathlib.Path("cased/private.txt").write_text("not for sharing")
    tfpp.get_tokenizer("other/vocab.txt").save("saved")
    monkeypatch.setenv("TFPP_FILES", "c4_en=hf://google-t5/t5-small/spiece.model")
    expected = {
        "bert_tokenize('cased'": [2],
        "bert_tokenize('cased/vocab.txt', lower_case=True": [1],
        "bert_tokenize('~/other/vocab.txt'": [3],
        f"bert_tokenize('{home}/saved'": [3],
        "bpe_tokenize('gpt2/vocab.json', style='gpt2'": [0, 3],
        "bert_tokenize('hf://google-bert/bert-base-uncased'": [1996],
        "tok(\"sp('c4_en')\"": [37],
        "lookup('names.txt'": 1,
        "label_to_index('words.txt.gz'": 2,
    }
    pp = "|".join(f"{op}, inkey='text', outkey='{i}')" for i, op in enumerate(expected))
    layer = Preprocess(pp)
    archive = zipfile.ZipFile(io.BytesIO(base64.b64decode(layer.get_config()["files"])))
    names = archive.read("names.json").decode() + " ".join(archive.namelist())
    assert "snapshots" not in names and "private" not in names

    monkeypatch.chdir(tmp_path)
    shutil.rmtree(home)
    monkeypatch.delenv("TFPP_FILES")
    for download in ("hf_hub_download", "snapshot_download"):
        monkeypatch.setattr(huggingface_hub, download, None)
    # The second copy shows that a loaded layer can be saved again.
    result = support.plain(pickle.loads(pickle.dumps(reloaded(layer)))(["The"]))
    assert [result[str(i)][0] for i in range(len(expected))] == list(expected.values())


def test_the_saved_files_win_over_changed_ones(tiny_vocab):
    layer = Preprocess(f"encode({tiny_vocab!r}, 5)", outputs=["input_ids", "attention_mask"])
    pathlib.Path(tiny_vocab).write_text("\n".join(reversed(support.TINY_TOKENS)))
    assert support.plain(reloaded(layer)(TEXTS)) == {"input_ids": IDS, "attention_mask": MASK}


def test_a_saved_layer_reads_nothing_outside_its_file(tiny_vocab):
    config = Preprocess("lower").get_config()
    for op in ("bert_tokenize", "lookup"):
        with pytest.raises(tfpp.ConfigError, match="not among the files saved"):
            Preprocess.from_config({**config, "pp": f"{op}({tiny_vocab!r})"})
    for place in (tiny_vocab, "../" * 10 + tiny_vocab):
        stream = io.BytesIO()
        with zipfile.ZipFile(stream, "w") as archive:
            archive.writestr("names.json", json.dumps({"v.txt": place}))
        edited = {"pp": "bert_tokenize('v.txt')", "files": base64.b64encode(stream.getvalue())}
        with pytest.raises(tfpp.ConfigError, match="not among the files saved"):
            Preprocess.from_config({**config, **edited})


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"version": 3}, "version 3.*Upgrade"),
        ({"files": "UEs="}, "damaged"),
        ({"files": "U"}, "damaged"),
    ],
)
def test_a_later_or_damaged_layer_is_refused(edit, message):
    with pytest.raises(tfpp.ConfigError, match=message):
        Preprocess.from_config({**Preprocess("lower").get_config(), **edit})


def test_keras_names_the_missing_import(tmp_path):
    text_model(Preprocess("lower")).save(tmp_path / "model.keras")
    nothing_registered = mock.patch.dict(keras.saving.get_custom_objects(), clear=True)
    with nothing_registered, pytest.raises(TypeError, match=r"import tfpp\.keras"):
        keras.saving.load_model(tmp_path / "model.keras")


def test_random_ops_follow_a_seed_feature(tiny_vocab):
    layer = Preprocess(f"encode({tiny_vocab!r}, 42)|mask_tokens(0.5)", outputs="mlm_mask")
    texts, traced = tf.constant(["the cat " * 20]), tf.function(layer)
    assert support.plain(traced(texts)) != support.plain(traced(texts))
    seeded = {"text": texts, "_seed": tf.constant([3], tf.int64)}
    assert support.plain(layer(seeded)) == support.plain(reloaded(layer)(seeded))


MASK_ALL = "mask_tokens(1.0, mask_rate=1.0, random_rate=0.0)"
MASKED = [[2, 4, 4, 4, 3], [2, 4, 3, 0, 0]]


@pytest.mark.slow
def test_masks_are_for_training_as_in_keras_own_layers(tiny_vocab, tmp_path):
    layer = Preprocess(f"encode({tiny_vocab!r}, 5)|{MASK_ALL}", outputs="input_ids")
    text_model(layer).save(tmp_path / "model.keras")
    model, texts = keras.saving.load_model(tmp_path / "model.keras"), tf.constant(TEXTS)
    assert first(tf.data.Dataset.from_tensors(texts).map(layer)) == MASKED
    assert support.plain(model(texts, training=True)) == MASKED
    assert support.plain(model(texts, training=False)) == IDS
    assert model.predict(texts, verbose=0).tolist() == IDS
    model.compile(loss=lambda y, ids: keras.ops.mean(abs(y - keras.ops.cast(ids, "float32"))))
    tuples = tf.data.Dataset.from_tensors((texts, tf.constant(IDS, tf.float32)))
    assert model.evaluate(tuples, verbose=0) == 0
    model.export(str(tmp_path / "served"), verbose=False)
    assert support.plain(tf.saved_model.load(str(tmp_path / "served")).serve(texts)) == IDS


IMAGE = np.arange(4 * 6 * 3, dtype=np.uint8).reshape(4, 6, 3)
HALVED = tf.image.resize(IMAGE, [2, 3]).numpy().astype(np.uint8)


@pytest.mark.slow
def test_no_op_augments_at_inference(tiny_vocab):
    ops = [
        "decode_jpeg_and_inception_crop([2, 3], outkey='decoded_crop')",
        "decode|flip_lr|randaug(2, 20)|flip_lr(outkey='flipped')|random_crop(2, outkey='middle')",
        "inception_crop([2, 3], outkey='crop')",
        f"bert_tokenize({tiny_vocab!r})|span_corrupt(sentinel_id=99)",
        f"bpe_tokenize({support.gpt2()!r}, outkey='code')|fim(1, tokens=[1, 2, 3])",
    ]
    wanted = {
        "image": IMAGE,
        "flipped": IMAGE,
        "middle": IMAGE[1:3, 2:4],
        "crop": HALVED,
        "decoded_crop": HALVED,
        "inputs": [5, 6, 10],
        "code": [1169, 11875],
    }
    layer = Preprocess("|".join(ops), outputs=list(wanted))
    batch = {"image": tf.stack([tf.io.encode_png(IMAGE)] * 8), "text": tf.fill([8], "the cats")}
    result = support.plain(layer(batch, training=False))
    assert result == {key: [np.array(value).tolist()] * 8 for key, value in wanted.items()}


def test_a_choice_is_the_same_in_every_call_at_inference():
    layer, batch = Preprocess("choice(key='n')"), {"n": [list(range(100))] * 8}
    once, again = (support.plain(layer(batch, training=False)) for _ in range(2))
    assert once == again and list(once) == ["n"] and len(set(once["n"])) == 1


def test_a_random_op_with_no_form_for_inference_is_refused_there():
    layer = reloaded(Preprocess("prefix_split", inkey="labels", outputs="targets"))
    with pytest.raises(tfpp.ConfigError, match=r"prefix_split is random.*training=True"):
        layer([[5, 6]], training=False)
    assert support.plain(layer([[5, 6]], training=True)) == [[6]]


def test_version_1_may_hold_a_string_that_is_now_refused(tiny_vocab):
    config = Preprocess(f"encode({tiny_vocab!r})", outputs="input_ids").get_config()
    pp = f"encode({tiny_vocab!r}, padding=False, second='b', second_optional=True)|pad(5)"
    with pytest.raises(tfpp.ConfigError, match="no longer lines up"):
        Preprocess.from_config({**config, "pp": pp})
    with pytest.warns(tfpp.ConfigWarning):
        layer = reloaded(Preprocess.from_config({**config, "pp": pp, "version": 1}))
        assert text_model(layer).predict(tf.constant(TEXTS), verbose=0).tolist() == IDS


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_loads(version):
    model = keras.saving.load_model(FIXTURES / f"version{version}.keras", safe_mode=True)
    assert support.plain(model(tf.constant(["the cats", ""]))) == {
        "wordpiece": [[2, 5, 6, 10, 0, 0], [2, 0, 0, 0, 0, 0]],
        "bpe": [[8, 11, 5, -1, -1, -1], [-1] * 6],
        "unigram": [[1, 2, 3, 0, -1, -1], [-1] * 6],
    }


@pytest.mark.slow
def test_on_the_jax_back_end(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "tests.integrations.keras_on_jax", tmp_path],
        cwd=support.ROOT,
        env={**os.environ, "KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
    )
    assert done.stdout.endswith("done\n"), done.stderr[-3000:]
