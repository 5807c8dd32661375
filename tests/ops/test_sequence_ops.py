"""The ops that add, cut and pad tokens, against the same steps on Python lists."""

import itertools
import random

import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.support import plain, run
from tfpp import ConfigError

# Each op, and the same on a Python list.
OPS = {
    "truncate(0, 'left')": lambda row: [],
    "truncate(3)": lambda row: row[:3],
    "truncate(3, 'left')": lambda row: row[-3:],
    "add_token(9)": lambda row: [9, *row],
    "add_eos(9)": lambda row: [*row, 9],
    "pad(4)": lambda row: [*row, 0, 0, 0, 0][:4],
    "pad(4, 9, side='left')": lambda row: [9, 9, 9, 9, *row[:4]][-4:],
    "pad(3, sticky_end=True)": lambda row: [*row[:-1][:2], *row[-1:], 0, 0, 0][:3],
    "pad(12, truncate=False)": lambda row: (row + [0] * 12)[:12],
}
ROWS = [[], [1], [1, 2, 3], [1, 2, 3, 4], [1, 2, 3, 4, 5, 6], []]
FEATURES = {
    "vector": lambda: tf.constant(ROWS[4], tf.int64),
    "empty vector": lambda: tf.zeros([0], tf.int32),
    "matrix": lambda: tf.constant([ROWS[4], ROWS[4][::-1]]),
    "cube": lambda: tf.reshape(tf.range(12), [2, 3, 2]),
    "ragged": lambda: tf.ragged.constant(ROWS),
    "ragged, int32 splits": lambda: tf.ragged.constant(ROWS, row_splits_dtype=tf.int32),
    "no rows": lambda: tf.ragged.constant(ROWS)[:0],
    "twice ragged": lambda: tf.ragged.constant([ROWS[:2], [], ROWS[2:]]),
    "uniform, then ragged": lambda: tf.RaggedTensor.from_uniform_row_length(
        tf.ragged.constant(ROWS), 2
    ),
    "ragged, then uniform": lambda: tf.ragged.constant([[[1, 2], [3, 4]], []], ragged_rank=1),
}


def on_last_axis(function, nested, rank):
    return function(nested) if rank == 1 else [on_last_axis(function, x, rank - 1) for x in nested]


@pytest.mark.parametrize("shape", FEATURES)
def test_ops_work_on_the_last_axis(shape):
    feature = FEATURES[shape]()
    for pp, function in OPS.items():
        expected = on_last_axis(function, plain(feature), feature.shape.rank)
        assert run(pp, labels=feature) == {"labels": expected}, pp


def test_pad_gives_a_static_length_for_any_input_length():
    for spec, pp in itertools.product(
        [tf.TensorSpec([None], tf.int32), tf.RaggedTensorSpec([None, None], tf.int32)],
        ["pad(4)", "pad(4, side='left', sticky_end=True)", "pad(4, truncate=False)"],
    ):
        traced = tf.function(tfpp.get_preprocess_fn(pp)).get_concrete_function({"labels": spec})
        result = traced.structured_outputs["labels"]
        assert isinstance(result, tf.Tensor) and result.shape[-1] == 4


def test_pad_mask_tells_padding_from_equal_tokens():
    result = run("pad(side='left', mask_key='m')", labels=[[0], [0, 7]])
    assert result == {"labels": [[0, 0], [0, 7]], "m": [[0, 1], [1, 1]]}


def test_pad_can_refuse_to_cut():
    with pytest.raises(tf.errors.InvalidArgumentError, match="a sequence of 3 tokens"):
        run("pad(2, truncate=False)", labels=[1, 2, 3])


def test_string_tokens(tiny_vocab):
    pp = f"bert_tokenize({tiny_vocab!r}, return_tokens=True)|add_cls|add_token(11, False)|pad(5)"
    assert run(pp, text="Cats")["labels"] == [b"[CLS]", b"cat", b"##s", b".", b"[PAD]"]
    assert run("add_bos('<s>')|pad(3)", labels=["a"])["labels"] == [b"<s>", b"a", b""]


def test_model_supplies_ids_without_a_tokenizer_op():
    pp = f"add_cls(model={support.roberta()!r})|add_token('Ġthe')|add_sep|pad(5)"
    assert run(pp, labels=[9])["labels"] == [5, 0, 9, 2, 1]


@pytest.mark.parametrize(
    ("tokenize", "op", "message"),
    [
        ("bpe_tokenize({gpt2!r})", "add_cls", "has no cls token"),
        ("bpe_tokenize({gpt2!r})", "pad(4)", "has no pad token. Pass pad_value="),
        ("bpe_tokenize({gpt2!r})", "add_token('no such')", "has no token 'no such'"),
        ("bert_tokenize({bert!r})", "add_eos", "has no eos token"),
        ("sp_tokenize({t5!r})", "add_bos", "has no bos token"),
    ],
)
def test_a_token_that_the_model_lacks_is_an_error(tokenize, op, message):
    tokenize = tokenize.format(gpt2=support.gpt2(), bert=support.bert(), t5=support.t5())
    with pytest.raises(ConfigError, match=message):
        tfpp.get_preprocess_fn(f"{tokenize}|{op}")


@pytest.mark.slow
def test_a_tokenizer_that_stops_early_changes_no_result(tiny_vocab):
    """Any chain of ops after a tokenizer gives what it gives on all the ids."""
    rng = random.Random(0)
    text, ids = "the cat sat on a mat . a dog", [5, 6, 7, 8, 12, 9, 11, 12, 13]
    for _ in range(60):
        chain = rng.choices([*OPS, "copy('labels', 'all')", "truncate(2, outkey='short')"], k=3)
        pp = "|".join(chain).replace("pad(12", "pad(14")
        result = run(f"bert_tokenize({tiny_vocab!r})|{pp}|drop('text')", text=text)
        assert result == run(pp, labels=ids), pp


def test_keep_drop_and_copy():
    assert run("copy('a', 'c')|drop('a', 'absent')", a=1, b=2) == {"b": 2, "c": 1}
    assert run("keep('b', 'absent')", a=1, b=2) == {"b": 2}
