"""First-fit decreasing.

In graph ops a loop iteration costs as much as tokenizing dozens of short texts, so each one places
all the examples of one size. That gives the same rows as placing them one by one.
"""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfpp.graph import kernel
from tfpp.graph.runs import nonzero, owners_and_places


def _in_kernel(sizes: Sequence[tf.Tensor], capacities: Sequence[int]) -> tf.Tensor:
    rows = kernel.ops().tfpp_first_fit(tf.stack(sizes, 1), capacities)
    rows.set_shape([None])
    return rows


@kernel.twin(_in_kernel, capacities=lambda capacities: all(map(kernel.is_number, capacities)))
def first_fit(sizes: Sequence[tf.Tensor], capacities: Sequence[int]) -> tf.Tensor:
    """Returns each example's row. Rows are numbered in the order of their earliest examples.

    `sizes` holds an int32 vector for each capacity. No example is larger than a row, or is 0 in
    every size.
    """
    order = stable_order(-sizes[-1])
    for size in reversed(sizes[:-1]):
        order = tf.gather(order, stable_order(-tf.gather(size, order)))
    ordered = [tf.gather(size, order) for size in sizes]

    # Examples of more than half a row cannot meet, so each opens one.
    large = tf.reduce_sum(tf.cast(ordered[0] > capacities[0] // 2, tf.int32))
    empty_rows = _most_rows(sizes, capacities) - large
    free = [
        capacity - tf.pad(size[:large], [[0, empty_rows]])
        for size, capacity in zip(ordered, capacities)
    ]
    rows = tf.concat([tf.range(large), _place([size[large:] for size in ordered], free)], 0)
    return tf.unique(tf.gather(rows, tf.math.invert_permutation(order))).idx


def _most_rows(sizes: Sequence[tf.Tensor], capacities: Sequence[int]) -> tf.Tensor:
    """First fit leaves no two rows that would fit into one, so they are half full on average."""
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
    kinds = [tf.gather(size, starts) for size in ordered]
    kind_count = tf.size(starts)

    def place_kind(
        index: tf.Tensor, free: list[tf.Tensor], placed: tf.TensorArray
    ) -> tuple[tf.Tensor, list[tf.Tensor], tf.TensorArray]:
        count, needs = tf.gather(counts, index), [tf.gather(kind, index) for kind in kinds]
        fits = free[0] >= needs[0]
        for room, need in zip(free[1:], needs[1:]):
            fits &= room >= need
        rows = tf.cast(tf.where(fits)[:count], tf.int32)
        holds = _how_many([tf.gather_nd(room, rows) for room in free], needs, count)
        taken = tf.minimum(holds, tf.nn.relu(count - tf.cumsum(holds, exclusive=True)))
        free = [
            tf.tensor_scatter_nd_sub(room, rows, taken * need) for room, need in zip(free, needs)
        ]
        return index + 1, free, placed.write(index, tf.concat([rows, taken[:, None]], 1))

    placed = tf.TensorArray(tf.int32, kind_count, element_shape=[None, 2], infer_shape=False)
    loop = tf.while_loop(
        lambda index, *_: index < kind_count, place_kind, (0, free, placed), parallel_iterations=1
    )
    rows, taken = tf.unstack(loop[2].concat(), 2, axis=1)
    return tf.gather(rows, owners_and_places(taken)[0])


def _how_many(rooms: list[tf.Tensor], needs: list[tf.Tensor], count: tf.Tensor) -> tf.Tensor:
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
