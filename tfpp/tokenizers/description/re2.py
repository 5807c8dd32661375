"""Writes patterns for RE2, the regex engine of TensorFlow's string ops."""

from __future__ import annotations

import tensorflow as tf

from tfpp.graph.tensors import ragged
from tfpp.tokenizers.description.unicode import Ranges


def char_class(ranges: Ranges) -> str:
    """Returns the pattern that matches one character out of a set."""
    return f"[{class_members(ranges)}]"


def class_members(ranges: Ranges) -> str:
    """Returns what stands between the brackets of `char_class`, to combine with other sets."""
    bounds = zip(ranges[::2], ranges[1::2])
    return "".join(rf"\x{{{first:x}}}-\x{{{last:x}}}" for first, last in bounds)


def literal(text: str) -> str:
    """Returns the pattern that matches exactly `text`."""
    return "".join(rf"\x{{{ord(char):x}}}" for char in text)


def split_at_spaces(texts: tf.Tensor) -> tf.RaggedTensor:
    """Returns the words of each text. Only U+0020 separates them, and none is empty."""
    indices, words, _ = tf.raw_ops.StringSplit(input=texts, delimiter=" ", skip_empty=True)
    rows = tf.range(tf.size(texts, tf.int64) + 1)
    row_splits = tf.searchsorted(indices[:, 0], rows, out_type=tf.int64)
    row_splits.set_shape([None if texts.shape[0] is None else texts.shape[0] + 1])
    return ragged(words, row_splits)
