"""Calls large enough for the kernel to divide them among threads."""

import json
import pathlib
import random
import string

import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests.kernel import specs
from tests.zoo import made
from tfpp.tokenizers.engines.choose import get_engine

LINES = random.Random(0).choices(made.training_lines(), k=60_000)


def tokens_of(path, texts):
    engine = get_engine(tfpp.get_tokenizer(path).description, "native")
    tokens = engine.tokenize(tf.constant(texts), parse_special=False, limit=None, with_offsets=True)
    return [tokens.ids, np.diff(tokens.row_splits), tokens.offsets, tokens.word_ids]


@pytest.mark.parametrize("make", [made.small_json_with_flags, made.small_unigram])
def test_a_large_batch_equals_its_parts(make):
    parts = [tokens_of(make(), LINES[start : start + 6000]) for start in range(0, len(LINES), 6000)]
    for whole, pieces in zip(tokens_of(make(), LINES), zip(*parts)):
        np.testing.assert_array_equal(whole, np.concatenate(pieces))


def test_a_long_text_equals_its_lines():
    path = specs.around({"type": "WhitespaceSplit"})
    np.testing.assert_array_equal(tokens_of(path, ["\n".join(LINES)])[0], tokens_of(path, LINES)[0])


@pytest.mark.slow
def test_ids_stay_right_while_the_word_cache_grows_and_overflows():
    """With a token for each byte and another for it at a word's end, the ids are easy to know."""
    path = specs.around({"type": "WhitespaceSplit"})
    vocabulary = json.loads(pathlib.Path(path).read_bytes())["model"]["vocab"]
    inner, last = np.zeros((2, 128), np.int32)
    for letter in string.ascii_letters:
        inner[ord(letter)], last[ord(letter)] = vocabulary[letter], vocabulary[f"{letter}</w>"]
    rng = np.random.default_rng(0)
    sizes = rng.choice(
        [1, 3, 4, 5, 15, 16, 40, 255, 256], 500_000, p=[0.16] * 6 + [0.02, 0.01, 0.01]
    )
    ends = np.cumsum(sizes)
    letters = rng.choice(np.frombuffer(string.ascii_letters.encode(), np.uint8), ends[-1])
    expected = inner[letters]
    expected[ends - 1] = last[letters[ends - 1]]
    spaced = np.insert(letters, ends, ord(" "))
    texts = [part.tobytes() for part in np.split(spaced, (ends + np.arange(len(ends)))[::5000])]

    # Each text comes twice, so that its words are found in the cache just after they went in.
    preprocess = tfpp.get_preprocess_fn(f"bpe_tokenize({path!r})", batched=True)
    rows = [preprocess({"text": tf.constant([text, text])})["labels"].numpy() for text in texts]
    for ids in zip(*rows):
        np.testing.assert_array_equal(np.concatenate(ids), expected)


def test_an_error_on_any_thread_reaches_the_caller():
    path = specs.write(specs.trained("WordLevel", "Whitespace").to_str())
    with pytest.raises(tf.errors.InvalidArgumentError, match="no unknown token"):
        tokens_of(path, LINES)
