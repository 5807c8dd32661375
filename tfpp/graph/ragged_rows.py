"""Scans, filters, splits and joins along the rows of a ragged matrix, in few and cheap ops."""

from __future__ import annotations

import tensorflow as tf

from tfpp.graph.tensors import Tensor, dimension, is_ragged, ragged


def to_ragged(matrix: Tensor) -> tf.RaggedTensor:
    """Returns a dense or ragged matrix as a ragged one with int64 row splits."""
    if is_ragged(matrix):
        return ragged(matrix.values, tf.cast(matrix.row_splits, tf.int64))
    count, width = (tf.cast(dimension(matrix, axis), tf.int64) for axis in (0, 1))
    return ragged(tf.reshape(matrix, [-1]), tf.range(count + 1) * width)


def row_ids(rows: tf.RaggedTensor) -> tf.Tensor:
    """Returns the row of each value. Unlike `value_rowids`, it needs few ops and no mask."""
    size = tf.size(rows.values, tf.int64)
    ends = rows.row_splits[1:]
    return tf.cumsum(tf.math.unsorted_segment_sum(tf.ones_like(ends), ends, size + 1))[:-1]


def shift(values: tf.Tensor, steps: int, fill: int | bool) -> tf.Tensor:
    """Returns the value `steps` before each, or after it if negative, with `fill` past the ends."""
    padding = tf.constant([fill] * abs(steps), values.dtype)
    if steps > 0:
        return tf.concat([padding, values], 0)[:-steps]
    return tf.concat([values, padding], 0)[-steps:]


def is_first(rows: tf.RaggedTensor) -> tf.Tensor:
    """Marks the first value of each row."""
    rows_of_values = row_ids(rows)
    return tf.not_equal(rows_of_values, shift(rows_of_values, 1, -1))


def count_before(rows: tf.RaggedTensor, marked: tf.Tensor) -> tf.Tensor:
    """Returns, for each value, how many earlier values of its row are marked."""
    totals = _running_totals(marked)
    return totals[:-1] - tf.gather(tf.gather(totals, rows.row_splits), row_ids(rows))


def select(rows: tf.RaggedTensor, kept: tf.Tensor) -> tf.RaggedTensor:
    """Keeps the values that are marked in the flat mask `kept`."""
    values = tf.gather(rows.values, indices_where(kept))
    return ragged(values, tf.gather(_running_totals(kept), rows.row_splits))


def indices_where(marked: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tf.where(marked), [-1])


def join(rows: tf.RaggedTensor, pieces: tf.Tensor) -> tf.Tensor:
    """Returns one text for each row, given a string for each value."""
    count = tf.size(rows.row_splits, tf.int64) - 1
    return tf.raw_ops.UnsortedSegmentJoin(
        inputs=pieces, segment_ids=row_ids(rows), num_segments=count
    )


def split_at_spaces(texts: tf.Tensor) -> tf.RaggedTensor:
    """Returns the words of each text of a vector. Only U+0020 separates them, and none is empty."""
    indices, words, _ = tf.raw_ops.StringSplit(input=texts, delimiter=" ", skip_empty=True)
    rows = tf.range(tf.size(texts, tf.int64) + 1)
    row_splits = tf.searchsorted(indices[:, 0], rows, out_type=tf.int64)
    row_splits.set_shape([None if texts.shape[0] is None else texts.shape[0] + 1])
    return ragged(words, row_splits)


def _running_totals(marked: tf.Tensor) -> tf.Tensor:
    return tf.cumsum(tf.pad(tf.cast(marked, tf.int64), [[1, 0]]))
