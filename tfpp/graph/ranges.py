"""Ranges of integers, laid end to end in one vector.

tf.repeat and `value_rowids` build a matrix as wide as the longest range, so one long text would
cost as much as a whole batch of them. These functions take time in proportion to their result.
"""

from __future__ import annotations

import tensorflow as tf

from tfpp.graph import kernel
from tfpp.graph.checks import require

_MAX_ITEMS = 2**31 - 1


def count_up(starts: int | tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
    """Counts up from each start: the starts [5, 0] and the sizes [2, 3] give [5, 6, 0, 1, 2]."""
    starts, one = tf.convert_to_tensor(starts, sizes.dtype), tf.ones([], sizes.dtype)
    return tf.raw_ops.RaggedRange(starts=starts, limits=starts + sizes, deltas=one).rt_dense_values


def row_ids_and_indices(sizes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the row of each item, and its index in that row, for rows of the given sizes.

    The sizes [2, 3] give [0, 0, 1, 1, 1] and [0, 1, 0, 1, 2].
    """
    indices = count_up(0, sizes)
    return count_up(tf.range(tf.size(sizes, sizes.dtype)), sizes) - indices, indices


def _nonzero_in_kernel(vector: tf.Tensor) -> tf.Tensor:
    indices = kernel.ops().tfpp_nonzero(tf.cast(vector, tf.int32))
    indices.set_shape([None])
    return indices


@kernel.fast_path(_nonzero_in_kernel, vector=lambda vector: vector.dtype in (tf.bool, tf.int32))
def nonzero(vector: tf.Tensor) -> tf.Tensor:
    """Returns the int32 indices of the elements that are true, or not 0."""
    return tf.cast(tf.reshape(tf.where(vector), [-1]), tf.int32)


def to_row_splits(sizes: tf.Tensor) -> tf.Tensor:
    """Returns the row splits for rows of the given sizes: [2, 3] gives [0, 2, 5]."""
    return tf.pad(tf.cumsum(sizes), [[1, 0]])


def to_int32_splits(splits: tf.Tensor) -> tf.Tensor:
    """Casts int64 row splits to int32s, which are faster to work with. Fails if they do not fit."""
    message = f"a batch has more than {_MAX_ITEMS:,} tokens. Lower the batch size."
    return require(splits[-1] <= _MAX_ITEMS, [message], tf.cast(splits, tf.int32))
