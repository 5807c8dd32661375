"""`get_preprocess_fn` and `apply`: where they run, what they leave alone, and their errors."""

import concurrent.futures
import copy
import os

import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.support import plain, run, texts_dataset
from tfpp import ConfigError

TEXTS = ["The cat sat", "", "a dog ran on the mats."]
IDS = [[5, 6, 7], [], [12, 13, 14, 8, 5, 9, 10, 11]]


def labels(dataset):
    return [plain(data["labels"]) for data in dataset]


@pytest.mark.slow
def test_runs_eagerly_traced_and_mapped(tiny_vocab):
    pp = f"bert_tokenize({tiny_vocab!r})"
    preprocess = tfpp.get_preprocess_fn(pp)
    assert labels(preprocess({"text": text}) for text in TEXTS) == IDS
    assert labels(map(tf.function(preprocess), texts_dataset(TEXTS))) == IDS
    assert labels(texts_dataset(TEXTS).map(preprocess)) == IDS
    assert labels(texts_dataset(TEXTS).map(lambda data: tfpp.get_preprocess_fn(pp)(data))) == IDS


@pytest.mark.slow
def test_each_tf1_graph_gets_its_own_constants(tiny_vocab):
    for _ in range(2):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            result = tfpp.get_preprocess_fn(f"bert_tokenize({tiny_vocab!r})")({"text": "the cat"})
            assert session.run(result["labels"]).tolist() == [5, 6]


def test_tables_first_made_inside_one_trace_serve_the_next(tiny_vocab):
    pp = f"bert_tokenize({tiny_vocab!r}, return_tokens=True)"
    pp += "|mask_tokens(1, mask_rate=1, random_rate=0)"
    preprocess = tfpp.get_preprocess_fn(pp)
    for _ in range(2):
        assert labels(texts_dataset(["cats"]).map(preprocess)) == [[b"[MASK]"] * 2]


def test_reads_no_file_once_built(tiny_vocab, monkeypatch):
    preprocess = tfpp.get_preprocess_fn(f"bert_tokenize({tiny_vocab!r})")
    applied = tfpp.apply(texts_dataset(TEXTS), f"bert_tokenize({tiny_vocab!r})")
    os.remove(tiny_vocab)
    monkeypatch.delattr(tf.io.gfile, "GFile")
    for _ in range(2):
        assert labels(texts_dataset(TEXTS).map(preprocess)) == labels(applied) == IDS


@pytest.mark.slow
def test_builds_and_runs_from_several_threads():
    from tests.zoo import BY_NAME, texts

    def check(name):
        model, sample = BY_NAME[name], texts.random_texts(200, len(name))
        preprocess = tfpp.get_preprocess_fn(f"{model.pp()}|add_token(1)", batched=True)
        return sample, [preprocess({"text": sample})["labels"].to_list() for _ in range(5)]

    names = ["gpt2", "bert-base-uncased", "t5-small"] * 3
    with concurrent.futures.ThreadPoolExecutor(len(names)) as pool:
        for name, (sample, results) in zip(names, pool.map(check, names)):
            expected = [[1, *ids] for ids in BY_NAME[name].oracle.encode(sample, False)]
            assert results == [expected] * 5


@pytest.mark.slow
def test_many_parallel_calls_keep_ids_right():
    from tests.zoo import BY_NAME, texts

    model, sample = BY_NAME["gpt2"], texts.random_texts(3000, 1)
    options = tf.data.Options()
    options.threading.private_threadpool_size = 48
    preprocess = tfpp.get_preprocess_fn(model.pp(), batched=True)
    batches = texts_dataset(sample).batch(20).map(preprocess, 100).with_options(options)
    assert [ids for batch in labels(batches) for ids in batch] == model.oracle.encode(sample, False)


def test_callers_dict_is_never_changed():
    def in_place():
        def op(data):
            data["nested"]["x"] = data.pop("y")
            return data

        return op

    data = {"nested": {"x": 1}, "y": 2}
    before = copy.deepcopy(data)
    with tfpp.temporary_ops(in_place=in_place):
        assert tfpp.get_preprocess_fn("in_place")(data) == {"nested": {"x": 2}}
    assert data == before
    assert tfpp.get_preprocess_fn("")(data) is not data


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    ("pp", "data", "message"),
    [
        ("pad(3)", {"label": [1], "x": 1}, r"pad: .* no feature 'labels'.*\['label', 'x'\]"),
        ("own", {"y": 1}, r"own: there is no feature 'x'; the keys present are \['y'\]"),
        ("keyed", {"y": 1}, r"keyed: there is no feature 'image'"),
        ("truncate(3)", {"labels": 1}, "truncate: 'labels' must hold a sequence"),
        ("bert_tokenize(VOCAB)", {"text": [1]}, "bert_tokenize: 'text' must be text.* int32"),
        ("add_token('x')", {"labels": [1]}, "add_token: 'labels' holds int32 values"),
        ("forgetful", {}, "forgetful: an op must return the feature dict"),
    ],
)
def test_wrong_features_name_the_op(tiny_vocab, traced, pp, data, message):
    own_ops = {
        "own": lambda: lambda data: {"x": data["x"]},
        "keyed": tfpp.InKeyOutKey()(lambda: abs),
        "forgetful": lambda: lambda data: None,
    }
    with tfpp.temporary_ops(**own_ops):
        preprocess = tfpp.get_preprocess_fn(pp.replace("VOCAB", repr(tiny_vocab)))
    with pytest.raises(ConfigError, match=message):
        if traced:
            tf.data.Dataset.from_tensors(
                {k: tf.constant(v) for k, v in data.items()} or {"z": 0}
            ).map(preprocess)
        else:
            preprocess(data)


def test_a_dataset_of_strings_is_told_what_to_do():
    with pytest.raises(ConfigError, match="dict of features"):
        tfpp.apply(tf.data.Dataset.from_tensor_slices(TEXTS), "keep('text')")


@pytest.mark.parametrize("pp", ["keep('x')", "drop('text')|own"])
def test_ops_that_leave_no_features_are_a_config_error(pp):
    with tfpp.temporary_ops(own=lambda: dict), pytest.raises(ConfigError, match="no features"):
        tfpp.apply(texts_dataset(TEXTS), pp, batch_size=2)


@tfpp.InKeyOutKey("labels", "labels")
def reverse_long():
    def op(ids):
        assert ids.shape.rank == 1
        if tf.size(ids) > 3:  # needs AutoGraph
            ids = ids[::-1]
        return ids

    return op


def test_ops_that_take_no_batch_run_on_each_example(tiny_vocab):
    pp = f"bert_tokenize({tiny_vocab!r})|reverse_long|add_sep"
    expected = [[5, 6, 7, 3], [3], [*IDS[2][::-1], 3]]
    with tfpp.temporary_ops(reverse_long=reverse_long):
        assert labels(tfpp.apply(texts_dataset(TEXTS), pp, batch_size=3)) == [expected]
        preprocess = tfpp.get_preprocess_fn(pp, batched=True)
    assert plain(preprocess({"text": TEXTS})["labels"]) == expected
    assert labels(texts_dataset(TEXTS).batch(3).map(preprocess)) == [expected]


def test_batchable_ops_wait_for_the_batch_unless_a_later_op_needs_them():
    ranks = {}

    @tfpp.InKeyOutKey()
    def spy(name, takes_batch):
        def op(value):
            ranks[name] = value.shape.rank
            return value

        return tfpp.batchable(op) if takes_batch else op

    pp = "spy('a', True, key='x')|spy('b', True, key='y')|spy('c', False, key='y')"
    with tfpp.temporary_ops(spy=spy):
        dataset = tf.data.Dataset.from_tensors({"x": 1, "y": 2})
        tfpp.apply(dataset, pp + "|spy('d', True, key='y')", batch_size=2)
    assert ranks == {"a": 1, "b": 0, "c": 0, "d": 1}


def test_drop_remainder_gives_static_shapes(tiny_vocab):
    pp = f"bert_tokenize({tiny_vocab!r})|add_cls|pad(4, mask_key='m')|mask_tokens|drop('text')"
    dataset = tfpp.apply(texts_dataset(TEXTS), pp, batch_size=np.int64(2), drop_remainder=True)
    assert {tuple(spec.shape) for spec in dataset.element_spec.values()} == {(2, 4)}
    assert len(list(dataset)) == dataset.cardinality() == 1


def test_pad_without_length_follows_the_callers_batches(tiny_vocab):
    pp = f"bert_tokenize({tiny_vocab!r})|pad"
    assert labels(tfpp.apply(texts_dataset(TEXTS), pp)) == IDS
    assert labels(tfpp.apply(texts_dataset(TEXTS), pp, batch_size=2)) == [
        [IDS[0], [0] * 3],
        [IDS[2]],
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be"),
        ({"drop_remainder": True}, "needs a batch_size"),
        ({"engine": "fast"}, "engine must be"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(ConfigError, match=message):
        tfpp.apply(texts_dataset(TEXTS), "", **options)


def test_special_ids_follow_each_keys_tokenizer():
    pp = (
        f"bert_tokenize({support.bert()!r}, outkey='a')"
        f"|bpe_tokenize({support.roberta()!r}, outkey='b')"
        "|copy('a', 'c')|add_cls|pad(3)|add_cls(key='c')|pad(3, inkey='c', outkey='d')|drop('text')"
    )
    assert run(pp, text="a") == {
        "a": [1037],
        "b": [0, 102, 1],
        "c": [101, 1037],
        "d": [101, 1037, 0],
    }
