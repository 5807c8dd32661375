"""Lays spans of a stream of tokens out in rows."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import tensorflow as tf

from tfpp.graph import kernel
from tfpp.graph.runs import count_up
from tfpp.graph.tensors import scalar, take_rows
from tfpp.ops.examples.first_fit import stable_order


@dataclasses.dataclass(frozen=True)
class Segments:
    """Ascending spans of a stream, each with the row that it goes into."""

    starts: tf.Tensor
    sizes: tf.Tensor
    rows: tf.Tensor
    length: int
    # Whether the rows are the whole stream, cut every `length` tokens.
    is_in_order: bool = False

    def _in_kernel(
        self, values: tf.Tensor, filler: int | None, content: int = kernel.TOKENS
    ) -> tf.Tensor:
        spans = (self.starts, self.sizes, self.rows)
        packed = kernel.ops().tfpp_pack_rows(
            values, *spans, length=self.length, filler=filler or 0, content=content
        )
        packed.set_shape([None, self.length, *values.shape[1:]])
        return packed

    def _numbering_in_kernel(self) -> list[tf.Tensor]:
        return [
            self._in_kernel(self.sizes, 0, content)
            for content in (kernel.SEGMENT_IDS, kernel.POSITIONS)
        ]

    @kernel.twin(_numbering_in_kernel)
    def numbering(self) -> list[tf.Tensor]:
        """Returns the segment ids and the positions."""
        rows, gaps, order = self._with_padding
        rows, is_padding = tf.gather(rows, order), order >= tf.size(self.rows)
        sizes = tf.gather(tf.concat([self.sizes, gaps], 0), order)
        indices = tf.range(tf.size(rows))
        ids = indices + 1 - tf.gather(tf.math.segment_min(indices, rows), rows)
        # Two sets of ranges and their difference cost a fraction of one tf.repeat or tf.cumsum.
        positions = count_up(tf.where(is_padding, -self.length, 0), sizes)
        segment_ids = count_up(tf.where(is_padding, -self.length, ids), sizes) - positions
        return [self._as_matrix(segment_ids), self._as_matrix(tf.nn.relu(positions))]

    def packed(self, values: tf.Tensor, filler: Any) -> tf.Tensor:
        """Returns the rows of one feature of the stream. A `filler` of None is its dtype's zero."""
        if self.is_in_order:
            return self._as_matrix(extended(values, -tf.shape(values)[0] % self.length, filler))
        return self._gathered(values, filler)

    @kernel.twin(
        _in_kernel,
        values=kernel.is_dense(1, 2),
        filler=lambda filler: filler is None or kernel.is_number(filler),
    )
    def _gathered(self, values: tf.Tensor, filler: Any) -> tf.Tensor:
        _, gaps, order = self._with_padding
        pool = extended(values, tf.reduce_sum(gaps), filler)
        starts = tf.concat([self.starts, tf.shape(values)[0] + tf.cumsum(gaps, exclusive=True)], 0)
        # Whole ragged rows are copied far faster than items. Every other one is a span, and the
        # rest are what lies between them.
        bounds = tf.stack([starts, starts + tf.concat([self.sizes, gaps], 0)], 1)
        splits = tf.concat([tf.reshape(bounds, [-1]), tf.shape(pool)[:1]], 0)
        return self._as_matrix(take_rows(pool, splits, 2 * order).values)

    @functools.cached_property
    def _with_padding(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Each row's padding is one more segment. Returns all rows, its sizes, and their order."""
        count = row_count(self.rows)
        rows = tf.concat([self.rows, tf.range(count)], 0)
        gaps = self.length - tf.math.unsorted_segment_sum(self.sizes, self.rows, count)
        return rows, gaps, stable_order(rows)

    def _as_matrix(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reshape(values, [-1, self.length, *values.shape[1:]])


def row_count(rows: tf.Tensor) -> tf.Tensor:
    return tf.maximum(tf.reduce_max(rows), -1) + 1


def extended(values: tf.Tensor, count: int | tf.Tensor, filler: Any) -> tf.Tensor:
    shape = [count, *values.shape[1:]]
    if filler is None:
        return tf.concat([values, tf.zeros(shape, values.dtype)], 0)
    return tf.concat([values, tf.fill(shape, scalar(filler, values.dtype))], 0)
