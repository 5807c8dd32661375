"""`answer_span` and `word_labels`, which move labels from characters and words to tokens."""

import re

import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.ops.support import transformers_tokenizer
from tests.support import plain, run

CONTEXT = "Zoë's café in 東京 opened on 3 May 1998,  and it serves crêpes until late."
SPANS = "return_offsets_mapping=True, return_sequence_ids=True"


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [support.bert, pytest.param(support.roberta, marks=pytest.mark.exhaustive)]
)
def test_answer_span_finds_each_answer_in_the_windows_that_hold_it(model):
    words = list(re.finditer(r"\w+", CONTEXT))
    spans = [(a.start(), b.end()) for i, a in enumerate(words) for b in words[i : i + 3]]
    examples = {
        "question": ["When did Zoë open it?"] * len(spans),
        "text": [CONTEXT] * len(spans),
        "answer_start": [start for start, _ in spans],
        "answer_text": [CONTEXT[start:end] for start, end in spans],
    }
    pp = f"windows(22, 3, model={model()!r}, first='question', second='text', {SPANS})|answer_span"
    (rows,) = tfpp.apply(tf.data.Dataset.from_tensor_slices(examples), pp, batch_size=999)
    oracle = transformers_tokenizer(model())
    windows = oracle(
        examples["question"][0],
        CONTEXT,
        max_length=22,
        stride=3,
        truncation="only_second",
        return_overflowing_tokens=True,
    ).encodings
    whole = oracle("", CONTEXT).encodings[0]

    def answer_tokens(encoding, start, end):
        places = enumerate(zip(encoding.sequence_ids, encoding.offsets))
        return [place for place, (text, (a, b)) in places if text == 1 and a < end and b > start]

    expected = []
    for span in spans:
        for held in (answer_tokens(window, *span) for window in windows):
            is_whole = len(held) == len(answer_tokens(whole, *span))
            expected.append((held[0], held[-1]) if is_whole else (0, 0))
    assert list(zip(plain(rows["start_positions"]), plain(rows["end_positions"]))) == expected
    assert len(windows) > 1 and len(set(expected)) > 10


@pytest.mark.parametrize(
    ("options", "arguments", "answer", "expected"),
    [
        ("", "", {"answer_start": 4, "answer_text": "cats"}, (2, 3)),
        ("", "", {"answer_start": 5, "answer_text": "a"}, (2, 2)),
        ("", "", {"answer_start": 8, "answer_text": " sat "}, (4, 4)),
        ("", "", {"answer_start": [9, 0], "answer_text": ["sat", "The"]}, (4, 4)),
        ("", "end='stop'", {"answer_start": 0, "stop": 7}, (1, 2)),
        ("", "", {"answer_start": [], "answer_text": []}, (0, 0)),
        ("", "", {"answer_start": 5, "answer_text": ""}, (0, 0)),
        ("", "no_answer=-100", {"answer_start": -1, "answer_text": "The"}, (-100, -100)),
        ("padding_side='left'", "", {"answer_start": 90, "answer_text": "a"}, (2, 2)),
        ("padding=False", "", {"answer_start": 0, "answer_text": "The cats sat"}, (1, 4)),
    ],
)
def test_answer_span_on_one_text(tiny_vocab, options, arguments, answer, expected):
    pp = f"encode({tiny_vocab!r}, 8, {SPANS}, {options})|answer_span({arguments})"
    result = run(pp, text="The cats sat ", **answer)
    assert (result["start_positions"], result["end_positions"]) == expected


def by_words(vocab, more=""):
    options = f"first='words', is_split_into_words=True, return_word_ids=True, {more}"
    return f"encode({vocab!r}, 8, {options})"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", [-100, 1, 1, 0, 3, 3, -100, -100]),
        ("first_only=True, ignore=-1", [-1, 1, -1, 0, 3, -1, -1, -1]),
        ("inside={1: 2, 2: 9, 3: 4}", [-100, 1, 2, 0, 3, 4, -100, -100]),
    ],
)
def test_word_labels_follow_the_words(tiny_vocab, arguments, expected):
    pp = f"{by_words(tiny_vocab)}|word_labels({arguments})"
    assert run(pp, words=["cats", "", "ran", "mats"], tags=[1, 7, 0, 3])["labels"] == expected


def test_word_labels_of_a_pair_a_cut_text_and_a_ragged_batch(tiny_vocab):
    pair = by_words(tiny_vocab, "second='b', return_sequence_ids=True")
    result = run(f"{pair}|word_labels(sequence=1)", words=["a"], b=["cats"] * 3, tags=[4, 5, 6])
    assert result["labels"] == [-100, -100, -100, 4, 4, 5, 5, -100]
    with pytest.raises(tfpp.ConfigError, match="pass sequence=0"):
        tfpp.get_preprocess_fn(f"{pair}|word_labels")
    pp = f"{by_words(tiny_vocab, 'padding=False')}|word_labels"
    batch = {"words": [["cats"], ["a", "dog", "ran"]], "tags": [[1], [2, 3, 4]]}
    labels = tfpp.get_preprocess_fn(pp, batched=True)(batch)["labels"]
    assert plain(labels) == [[-100, 1, 1, -100], [-100, 2, 3, 4, -100]]


@pytest.mark.parametrize("tags", [[1], [1, 2, 3]])
def test_word_labels_need_one_label_for_each_word(tiny_vocab, tags):
    with pytest.raises(tf.errors.InvalidArgumentError, match="one label for each word"):
        run(f"{by_words(tiny_vocab)}|word_labels", words=["a", "cat"], tags=tags)


def test_label_ops_name_the_option_that_they_need(tiny_vocab):
    with pytest.raises(tfpp.ConfigError, match="pass return_offsets_mapping=True"):
        run(f"encode({tiny_vocab!r})|answer_span", text="a")
    with pytest.raises(tfpp.ConfigError, match="pass return_word_ids=True"):
        run(f"encode({tiny_vocab!r})|word_labels", text="a")
