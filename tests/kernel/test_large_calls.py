"""Calls large enough for the kernel to share them out among threads."""

import random

import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests.kernel import specs
from tests.zoo import made
from tfpp.tokenizers.engines.choose import engine_for

LINES = random.Random(0).choices(made.training_lines(), k=60_000)


def tokens_of(path, texts):
    engine = engine_for(tfpp.get_tokenizer(path).description, "native")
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


def test_an_error_on_any_thread_reaches_the_caller():
    path = specs.write(specs.trained("WordLevel", "Whitespace").to_str())
    with pytest.raises(tf.errors.InvalidArgumentError, match="no unknown token"):
        tokens_of(path, LINES)
