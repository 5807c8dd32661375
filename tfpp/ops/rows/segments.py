"""Copies spans of a stream of tokens into packed rows, and numbers them."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import tensorflow as tf

from tfpp.graph import kernel
from tfpp.graph.ranges import count_up
from tfpp.graph.tensors import scalar, take_rows
from tfpp.ops.rows.first_fit import stable_order


@dataclasses.dataclass(frozen=True)
class Segments:
    """Spans of a stream in ascending order, and for each the row of `length` that it goes into."""

    starts: tf.Tensor
    sizes: tf.Tensor
    rows: tf.Tensor
    length: int
    # Whether the rows are the whole stream, cut every `length` tokens.
    is_in_order: bool = False

    def _gather_rows_in_kernel(
        self, values: tf.Tensor, filler: int | None, content: int = kernel.TOKENS
    ) -> tf.Tensor:
        spans = (self.starts, self.sizes, self.rows)
        packed = kernel.ops().tfpp_pack_rows(
            values, *spans, length=self.length, filler=filler or 0, content=content
        )
        packed.set_shape([None, self.length, *values.shape[1:]])
        return packed

    def _ids_and_positions_in_kernel(self) -> list[tf.Tensor]:
        return [
            self._gather_rows_in_kernel(self.sizes, 0, content)
            for content in (kernel.SEGMENT_IDS, kernel.POSITIONS)
        ]

    @kernel.fast_path(_ids_and_positions_in_kernel)
    def ids_and_positions(self) -> list[tf.Tensor]:
        """Returns the rows of segment ids and of positions. Both are 0 on padding."""
        rows, gaps, order = self._with_padding
        rows, is_padding = tf.gather(rows, order), order >= tf.size(self.rows)
        sizes = tf.gather(tf.concat([self.sizes, gaps], 0), order)
        indices = tf.range(tf.size(rows))
        ids = indices + 1 - tf.gather(tf.math.segment_min(indices, rows), rows)
        # An id is repeated by counting up from it and subtracting a count from 0, which is far
        # cheaper than tf.repeat. Padding counts from so far below 0 that relu clears it.
        positions = count_up(tf.where(is_padding, -self.length, 0), sizes)
        segment_ids = count_up(tf.where(is_padding, -self.length, ids), sizes) - positions
        return [self._as_matrix(segment_ids), self._as_matrix(tf.nn.relu(positions))]

    def lay_out(self, values: tf.Tensor, filler: Any) -> tf.Tensor:
        """Returns the rows of one feature of the stream. A `filler` of None is its dtype's zero."""
        if self.is_in_order:
            return self._as_matrix(
                append_filler(values, -tf.shape(values)[0] % self.length, filler)
            )
        return self._gather_rows(values, filler)

    @kernel.fast_path(
        _gather_rows_in_kernel,
        values=kernel.is_dense(1, 2),
        filler=lambda filler: filler is None or kernel.is_number(filler),
    )
    def _gather_rows(self, values: tf.Tensor, filler: Any) -> tf.Tensor:
        _, gaps, order = self._with_padding
        pool = append_filler(values, tf.reduce_sum(gaps), filler)
        starts = tf.concat([self.starts, tf.shape(values)[0] + tf.cumsum(gaps, exclusive=True)], 0)
        # Whole ragged rows are copied far faster than single items. So the pool is viewed as ragged
        # rows, of which the even ones are the spans and the odd ones lie between them.
        bounds = tf.stack([starts, starts + tf.concat([self.sizes, gaps], 0)], 1)
        splits = tf.concat([tf.reshape(bounds, [-1]), tf.shape(pool)[:1]], 0)
        return self._as_matrix(take_rows(pool, splits, 2 * order).values)

    @functools.cached_property
    def _with_padding(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Treats the padding of each row as one more segment, after the real ones.

        Returns:
            The row of every segment, the size of each row's padding, and the order in which to lay
            the segments out.
        """
        count = count_rows(self.rows)
        rows = tf.concat([self.rows, tf.range(count)], 0)
        gaps = self.length - tf.math.unsorted_segment_sum(self.sizes, self.rows, count)
        return rows, gaps, stable_order(rows)

    def _as_matrix(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reshape(values, [-1, self.length, *values.shape[1:]])


def count_rows(rows: tf.Tensor) -> tf.Tensor:
    """Returns how many rows there are, given each segment's row."""
    return tf.maximum(tf.reduce_max(rows), -1) + 1


def append_filler(values: tf.Tensor, count: int | tf.Tensor, filler: Any) -> tf.Tensor:
    """Appends `count` items of `filler`, or of the dtype's zero if that is None."""
    shape = [count, *values.shape[1:]]
    if filler is None:
        return tf.concat([values, tf.zeros(shape, values.dtype)], 0)
    return tf.concat([values, tf.fill(shape, scalar(filler, values.dtype))], 0)
