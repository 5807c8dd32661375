"""Random numbers that depend only on each example's seed."""

from __future__ import annotations

import tensorflow as tf

from tfpp.graph.random import draw, fraction, stream_seeds
from tfpp.graph.tensors import Tensor, dimension, is_ragged, row_count
from tfpp.op import building, context


class Random:
    """The randomness of one op. Make it in the factory, so that `apply` knows to supply seeds."""

    def __init__(self) -> None:
        builder = building.current()
        self._stream = builder.random_streams
        builder.random_streams += 1

    def uniform(self, number: int = 0) -> tf.Tensor:
        """Returns a float32 in [0, 1) for each example. Each `number` is an independent draw."""
        return fraction(draw(self.seeds(), number))

    def stateless_seed(self) -> tf.Tensor:
        """Returns each example's seed as the pair that TensorFlow's stateless ops take."""
        return tf.bitcast(self.seeds(), tf.int32)

    def seeds(self, identities: tf.Tensor | None = None) -> tf.Tensor:
        """Returns a uint64 for each example, made from its seed or from the int64 `identities`."""
        seeds = context.current().seeds() if identities is None else identities
        if seeds is None:
            shape = [context.batch_size()] if context.is_batched() else []
            seeds = tf.random.uniform(shape, 0, tf.int64.max, tf.int64)
        return stream_seeds(seeds, self._stream)

    def row_seeds(self, feature: Tensor) -> tf.Tensor:
        """Returns a vector with a uint64 for each sequence along the last axis of `feature`."""
        seeds = tf.reshape(self.seeds(), [-1])
        lengths = _inner_lengths(feature)
        if not context.is_batched() and feature.shape.rank > 1:
            lengths = [row_count(feature), *lengths]
        for length in lengths:
            places = tf.ragged.range(tf.broadcast_to(tf.cast(length, tf.int64), tf.shape(seeds)))
            seeds = draw(tf.gather(seeds, places.value_rowids()), places.values)
        return seeds


def _inner_lengths(feature: Tensor) -> list[int | tf.Tensor]:
    """The lengths along each axis between the first and the last."""
    if feature.shape.rank <= 2:
        return []
    if is_ragged(feature):
        return [feature.row_lengths(), *_inner_lengths(feature.values)]
    return [dimension(feature, axis) for axis in range(1, feature.shape.rank - 1)]
