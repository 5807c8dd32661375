"""The ops that look names up, convert dtypes and shift tokens."""

import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.support import plain, run


@pytest.mark.parametrize(
    ("pp", "given", "expected"),
    [
        ("vocab_lookup(['a', '<unk>', 'b'])", ["b", "z", "a"], [2, 1, 0]),
        ("vocab_lookup(['a', 'b'], default=-1)", [["b"], ["z", "a"]], [[1], [-1, 0]]),
        ("vocab_lookup({'a': 7, '?': 3}, '?')", ["a", "A"], [7, 3]),
        ("vocab_lookup(['a'])", [], []),
        ("label_to_index(['no', 'yes', 'maybe'], key='labels')", "maybe", 2),
        ("label_to_index(['no', 'yes', 'maybe'], True, key='labels')", ["yes", "maybe"], [2, 0]),
        ("str_to_int", [["12", "-3"], [" 4 "]], [[12, -3], [4]]),
        ("str_to_int('int64')", "9007199254740993", 9007199254740993),
        ("to_tensor(9)", [[5, 6], [7]], [[5, 6], [7, 9]]),
        ("to_tensor", [["a"], ["b", "c"]], [[b"a", b""], [b"b", b"c"]]),
        (
            "to_tensor(0.5, 'float32')",
            [[[1], [2, 3]], [[4]]],
            [[[1, 0.5], [2, 3]], [[4, 0.5], [0.5, 0.5]]],
        ),
        ("cast('bool')", [[0], [2, 0]], [[False], [True, False]]),
        ("shift_right", [5, 6, 7], [0, 5, 6]),
        ("shift_right(1)", [[5, 6], [], [7]], [[1, 5], [], [1]]),
        ("shift_right('<s>')", ["a", "b"], [b"<s>", b"a"]),
    ],
)
def test_results(pp, given, expected):
    assert run(pp, labels=given)["labels"] == expected


def test_dtypes_are_as_asked():
    data = tfpp.get_preprocess_fn("to_tensor(dtype='int64')|cast('float16', key='x')")(
        {"labels": [[1], [2, 3]], "x": 1}
    )
    assert (data["labels"].dtype, data["x"].dtype) == (tf.int64, tf.float16)


@pytest.mark.slow
def test_special_ids_come_from_the_tokenizer():
    roberta = f"bpe_tokenize({support.roberta()!r})"
    texts = support.texts_dataset(["Hello world", "Hello"])
    (batch,) = tfpp.apply(texts, f"{roberta}|to_tensor", batch_size=2)
    assert plain(batch["labels"]) == [[31414, 232], [31414, 1]]
    assert run(f"shift_right(model={support.gpt2()!r})", labels=[5, 6])["labels"] == [50256, 5]
    assert run(f"shift_right(model={support.t5()!r})", labels=[5, 6])["labels"] == [0, 5]


def test_ids_of_another_vocabulary_forget_the_tokenizer(tiny_vocab):
    pp = f"bert_tokenize({tiny_vocab!r}, return_tokens=True)|vocab_lookup(['x', 'cat'])|add_cls"
    with pytest.raises(tfpp.ConfigError, match="pass model= or the id"):
        tfpp.get_preprocess_fn(pp)


def test_files_are_read_as_people_save_them(tmp_path):
    path = tmp_path / "names.txt"
    path.write_bytes("\ufeffno \r\n\r\nvery good\r\noui".encode())
    assert run(f"label_to_index({str(path)!r})", label=["oui", "no", "very good"]) == {
        "label": [2, 0, 1]
    }
    # In a vocabulary a blank line takes an id.
    assert run(f"vocab_lookup({str(path)!r})", labels=["oui", "no"])["labels"] == [3, 0]
    (tmp_path / "ids.json").write_text('{"a": 4}')
    assert run(f"vocab_lookup({str(tmp_path / 'ids.json')!r})", labels=["a"])["labels"] == [4]


@pytest.mark.parametrize(
    ("pp", "message"),
    [
        (
            "label_to_index(['1', \"b's\"], key='labels')",
            "label `oops` is not one of `1`, `b\u2019s`",
        ),
        ("vocab_lookup(['1'])", "the token `oops` is not in the vocabulary"),
        ("str_to_int", "oops"),
    ],
)
def test_an_unknown_value_is_an_error_that_names_it(pp, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        run(pp, labels=["1", "oops"])


@pytest.mark.parametrize(
    ("pp", "message"),
    [
        ("label_to_index(['a', 'a'])", "'a' is listed 2 times"),
        ("label_to_index([0, 1])", "a list of strings"),
        ("label_to_index('missing.txt')", "does not exist"),
        ("vocab_lookup(['a'], '<unk>')", "not in the vocabulary"),
        ("vocab_lookup(['a'], key='id')", "must hold strings"),
        ("cast('flaot32')", "Did you mean 'float32'"),
        ("cast('int32')", "convert them with str_to_int"),
    ],
)
def test_mistakes_are_named(pp, message):
    with pytest.raises(tfpp.ConfigError, match=message):
        run(pp, labels=["1"], id=1)
