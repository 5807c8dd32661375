"""Small helpers for the flat vectors in which the chat ops keep a batch."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import tensorflow as tf

from tfpp.tokenizers.patterns.re2 import literal


def true_indices(condition: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tf.where(condition), [-1])


def first_where(values: tf.Tensor, condition: tf.Tensor) -> tf.Tensor:
    """Returns the first value for which `condition` holds, or else 0 or ""."""
    chosen = tf.gather(values, true_indices(condition))
    return tf.concat([chosen, tf.zeros([1], values.dtype)], 0)[0]


def row_numbers(row_splits: tf.Tensor) -> tf.Tensor:
    """Returns the row of each item: the splits [0, 2, 3] give [0, 0, 1]."""
    return tf.searchsorted(row_splits[1:], tf.range(row_splits[-1]), "right")


def contains_any(texts: tf.Tensor, strings: Sequence[str]) -> tf.Tensor:
    """Returns whether each text holds any of the strings."""
    # A pattern is quick to search for if all that it matches starts with the same character.
    groups = itertools.groupby(sorted(strings), lambda string: string[0])
    patterns = ["|".join(map(literal, group)) for _, group in groups]

    def search(texts: tf.Tensor) -> tf.Tensor:
        # Unlike a full match, a replacement skips ahead to that character.
        shortened = [tf.strings.regex_replace(texts, p, "", replace_global=False) for p in patterns]
        return tf.reduce_any(tf.strings.length(shortened) != tf.strings.length(texts), 0)

    # One long search is far quicker than many short ones, and mostly finds nothing.
    is_anywhere = search(tf.strings.reduce_join(texts, separator="\0"))
    return tf.cond(is_anywhere, lambda: search(texts), lambda: tf.zeros_like(texts, tf.bool))
