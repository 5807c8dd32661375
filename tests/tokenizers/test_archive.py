"""Every real model of the archive against its oracle, loaded once each since they are large."""

import os

import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.zoo import archive, compare, texts


def test_every_model_is_enrolled():
    names = {model.name for model in archive.MODELS}
    assert names | set(archive.REFUSED) == set(os.listdir(support.archived("models")))


# Large, and of a kind that another model covers.
MARKS = {
    **dict.fromkeys(("llama-3.1", "qwen-3"), pytest.mark.slow),
    **dict.fromkeys(
        ("gpt-oss", "llama-4-ranks", "mistral-nemo", "qwen-2.5-slow"), pytest.mark.exhaustive
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [pytest.param(m, id=m.name, marks=MARKS.get(m.name, ())) for m in archive.MODELS],
)
def test_ids_and_texts_equal_the_oracles(model):
    sample = [case["text"] for case in texts.hard_cases()] + support.corpus("documents")[:5]
    sample += support.corpus("multilingual")[:50] + texts.sweep(texts.CODE_POINTS[:0x20000:41])
    sample += texts.random_texts(300, 0, compare.added_tokens(model))
    tokenizer = tfpp.get_tokenizer(model.arguments[0])
    for parse_special, expected in zip((False, True), compare.expected_ids(model, sample)):
        actual = tokenizer.tokenize(tf.constant(sample), parse_special=parse_special).ids
        for text, ids, wanted in zip(sample, actual.to_list(), expected):
            assert ids == wanted, ascii(text)
    decoded = tokenizer.to_str(expected, stop_at_eos=False)
    if model.name != "xlnet-slow":  # sentencepiece shows the pieces that the class calls special.
        assert decoded == [model.oracle.decode(ids, True) for ids in expected]
    del vars(model)["oracle"]  # Together they would take gigabytes.
