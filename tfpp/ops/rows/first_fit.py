"""Chooses a row for each example, by first-fit decreasing.

The examples are taken from the largest to the smallest, and each goes into the first row that has
room. A row may be limited in several ways at once, such as in its tokens and its images.

In graph ops, one iteration of a loop costs as much as tokenizing dozens of short texts. So each
iteration places all the examples of one size, which gives the same rows as placing them one by one.
"""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfpp.graph import kernel
from tfpp.graph.ranges import nonzero, row_ids_and_indices


def _first_fit_in_kernel(sizes: Sequence[tf.Tensor], capacities: Sequence[int]) -> tf.Tensor:
    rows = kernel.ops().tfpp_first_fit(tf.stack(sizes, 1), capacities)
    rows.set_shape([None])
    return rows


@kernel.fast_path(
    _first_fit_in_kernel, capacities=lambda capacities: all(map(kernel.is_number, capacities))
)
def first_fit(sizes: Sequence[tf.Tensor], capacities: Sequence[int]) -> tf.Tensor:
    """Returns each example's row. Rows are numbered in the order of their earliest examples.

    Args:
        sizes: For each capacity, an int32 vector with how much of it each example takes. No example
            may be larger than a row, or be 0 in every size.
        capacities: How much a row holds.
    """
    order = stable_order(-sizes[-1])
    for size in reversed(sizes[:-1]):
        order = tf.gather(order, stable_order(-tf.gather(size, order)))
    ordered = [tf.gather(size, order) for size in sizes]

    # No two examples of more than half a row can share one, so each starts its own.
    large = tf.reduce_sum(tf.cast(ordered[0] > capacities[0] // 2, tf.int32))
    empty_rows = _most_rows(sizes, capacities) - large
    free = [
        capacity - tf.pad(size[:large], [[0, empty_rows]])
        for size, capacity in zip(ordered, capacities)
    ]
    rows = tf.concat([tf.range(large), _place([size[large:] for size in ordered], free)], 0)
    return tf.unique(tf.gather(rows, tf.math.invert_permutation(order))).idx


def _most_rows(sizes: Sequence[tf.Tensor], capacities: Sequence[int]) -> tf.Tensor:
    """Returns a bound on the rows needed: first fit leaves them half full on average."""
    return sum(
        tf.cast(2 * tf.reduce_sum(tf.cast(size, tf.int64)) // capacity, tf.int32) + 2
        for size, capacity in zip(sizes, capacities)
    )


def _place(ordered: list[tf.Tensor], free: list[tf.Tensor]) -> tf.Tensor:
    """Returns a row for each of the sorted examples, given the room that is left in each row."""
    total = tf.size(ordered[0])
    changes = [size != tf.pad(size, [[1, 0]], constant_values=-1)[:-1] for size in ordered]
    starts = nonzero(tf.reduce_any(changes, 0))
    counts = tf.concat([starts, [total]], 0)[1:] - starts
    distinct_sizes = [tf.gather(size, starts) for size in ordered]
    distinct_count = tf.size(starts)

    def place_one_size(
        index: tf.Tensor, free: list[tf.Tensor], placed: tf.TensorArray
    ) -> tuple[tf.Tensor, list[tf.Tensor], tf.TensorArray]:
        count, needs = tf.gather(counts, index), [tf.gather(size, index) for size in distinct_sizes]
        fits = free[0] >= needs[0]
        for room, need in zip(free[1:], needs[1:]):
            fits &= room >= need
        rows = tf.cast(tf.where(fits)[:count], tf.int32)
        holds = _count_that_fit([tf.gather_nd(room, rows) for room in free], needs, count)
        taken = tf.minimum(holds, tf.nn.relu(count - tf.cumsum(holds, exclusive=True)))
        free = [
            tf.tensor_scatter_nd_sub(room, rows, taken * need) for room, need in zip(free, needs)
        ]
        return index + 1, free, placed.write(index, tf.concat([rows, taken[:, None]], 1))

    # Each iteration writes pairs of a row and the number of examples that it put there.
    placed = tf.TensorArray(tf.int32, distinct_count, element_shape=[None, 2], infer_shape=False)
    _, _, placed = tf.while_loop(
        lambda index, *_: index < distinct_count,
        place_one_size,
        (0, free, placed),
        parallel_iterations=1,
    )
    rows, taken = tf.unstack(placed.concat(), 2, axis=1)
    return tf.gather(rows, row_ids_and_indices(taken)[0])


def _count_that_fit(rooms: list[tf.Tensor], needs: list[tf.Tensor], count: tf.Tensor) -> tf.Tensor:
    """How many examples of one size each row can still hold."""
    if len(needs) == 1:
        return tf.truncatediv(rooms[0], needs[0])
    holds = count
    for room, need in zip(rooms, needs):
        limit = tf.where(need > 0, tf.truncatediv(room, tf.maximum(need, 1)), count)
        holds = tf.minimum(holds, limit)
    return holds


def stable_order(keys: tf.Tensor) -> tf.Tensor:
    """Returns the indices that sort a vector, with equal keys in their given order."""
    return tf.math.top_k(-keys, tf.size(keys)).indices
