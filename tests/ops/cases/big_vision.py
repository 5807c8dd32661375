import functools
import pathlib

import numpy as np
import tensorflow as tf

from tests.ops.cases import TEXTS, Case

NAMES = pathlib.Path(__file__).with_name("names.txt")


def lists():
    words = [["", "b", "b"], ["É"], ["x", "y", "y", "x"], ["a", ""], ["", "", "c"]]
    return {
        "words": tf.ragged.constant(words),
        "numbers": tf.ragged.constant([[2, 0, 2], [1], [3, 0, 1, 1], [0, 3], [2, 2, 2]]),
        "maybe": tf.ragged.constant([[], ["one"], [], TEXTS[2:5], []], tf.string),
        "pairs": tf.reshape(tf.range(30), [5, 3, 2]),
        "index": tf.constant([-1, 0, 2, 1, -3]),
        "score": tf.constant([0.5, 3.14159265, 1e9, -2.0, 0.0]),
        "_id": tf.constant([7, 7, -3, 12, 7]),
        "_epoch": tf.constant([0, 1, 5, 2, 2]),
    }


def boxes():
    rows = [[[1, 2]], [[3, 4], [5, 6], [7, 8]], [], [[9, 0], [1, 1]]]
    return {
        "boxes": tf.ragged.constant(rows, ragged_rank=1),
        "one": tf.ragged.constant([["a"], ["b"], [""], ["d"]]),
        "captions": {"text": tf.ragged.constant([["a"], TEXTS[:3], ["c"], ["d", "e"]])},
    }


@functools.cache
def _jpegs():
    rng = np.random.default_rng(0)
    sizes = [(20, 30), (31, 17), (16, 16), (24, 40)]
    return [tf.io.encode_jpeg(rng.integers(0, 256, (*size, 3), np.uint8)) for size in sizes]


def captioned_images():
    return {"image": tf.stack(_jpegs()), "text": tf.constant(TEXTS[:4])}


CASES = [
    Case(
        "lower|lower(unicode=True, outkey='folded')|strfmt('no {{fields}}', 'fixed')"
        "|tokenize(6, 'sticky', {t5}, pad_value=1)|tok({roberta}, 5, bos='yes', outkey='short')"
    ),
    Case(
        "tokenize(4, 'yes', {t5}, inkey='maybe')|tok({t5}, eos='yes', inkey='words', outkey='all')"
        "|tokenize(3, 'none', {t5}, sample_if_multi=False, key='maybe')",
        lists,
    ),
    Case(
        "strfmt('answer {text}', 'prefix')|tok({roberta}, key='prefix', bos='yes')"
        "|tok({roberta}, key='sep', text='\\n')|tok({roberta}, key='text', eos='yes')"
        "|masked_concat(['prefix', 'sep', 'text'], mask=[0, 0, 1])|tolen(12, sticky_end=True)"
        "|tolen(12, sticky_end=True, key='mask', pad_value=0)"
        "|tolen(20, key='prefix', pad_key='sep')"
    ),
    Case(
        "strfmt('{index}: {score} {numbers}', 'a')|strfmt('<{words}>', 'b')|strfmt('{index}', 'c')"
        "|strjoin(', ', inkey='words', outkey='d')|majority(inkey='words', outkey='e')"
        "|getidx('words', 'index', 'f')|getidx('pairs', 'index')|setdefault('maybe', 'none')"
        "|setdefault('absent', [1, 2])",
        lists,
    ),
    Case(
        "choice(inkey=['words', 'numbers'], outkey='{key}_1')|choice(2, 'pairs')"
        "|choice([1, 3], inkey='words', outkey='a')|choice(2, 'maybe', fewer_ok=True)"
        "|choice_no_replacement(key='numbers')",
        lists,
    ),
    Case(
        "onehot(4, 'numbers', 'a')|onehot(4, 'numbers', 'b', multi=False)|onehot(4, 'index')"
        "|concat(['numbers', 'numbers'], 'c')|pad_to_shape([5], -1, 'both', key='numbers')"
        "|pad_to_shape([None, 3], key='pairs')|reshape([-1, 1], key='pairs')"
        "|squeeze_last_dim(key='pairs')|value_range(0, 1, 0, 4, key='pairs')",
        lists,
    ),
    Case(
        "concat(['boxes', 'boxes'], 'wide')|concat(['boxes', 'boxes'], 'long', 0)"
        "|reshape([-1], inkey='boxes', outkey='flat')|reshape([], inkey='one', outkey='scalar')"
        "|pad_to_shape([4, 3], where='before', inkey='boxes', outkey='padded')"
        "|setdefault('boxes', -1)|choice(key='boxes')|squeeze_last_dim(key='one')"
        "|coco_captions('texts')|flatten|rag_tensor(key='texts')",
        boxes,
    ),
    Case(
        "decode|resize_small(12)|random_crop(8)|flip_lr|resize_long(6)|central_crop(4)|resize(4)"
        "|tokenize(5, 'sticky', {t5})|keep('image', 'labels')",
        captioned_images,
    ),
    Case(
        "decode_jpeg_and_inception_crop(2, inkey='image', outkey='view')|decode|inception_crop(2)"
        "|clip_value_range(key='view')|vgg_value_range",
        captioned_images,
    ),
    Case("decode|value_range(0, 1, 0, [1, 2, 4])|pad_to_shape([32, 40, 3])", captioned_images),
    Case("decode|resize(12)|randaug(2, 7)", captioned_images),
    Case(
        "strong_hash(inkey='words')|sci_qa_choices_shuffle('words', 'right')",
        lambda: {**lists(), "right": tf.constant([2, 0, 3, 0, 1])},
    ),
    Case(f"lookup(key='words', mapping={str(NAMES)!r})", lists),
]
