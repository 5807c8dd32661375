"""Stateless random numbers, a stream for each example.

TensorFlow's stateless generators take one seed for a whole tensor, so their results would depend
on the batch. These hash each example's seed with a counter (SplitMix64), in elementwise ops.
Restored checkpoints rely on the exact values.
"""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import Tensor, dimension, is_ragged
from tfpp.ops.context import current_build, current_run

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class RandomStream:
    """The randomness of one op. Make it in the factory, so that `apply` knows to supply seeds."""

    def __init__(self) -> None:
        build = current_build()
        self._index = build.random_streams
        build.random_streams += 1

    def example_seeds(self, feature: Tensor) -> tf.Tensor:
        """Returns a uint64 for each example of `feature`: a scalar, or a vector when batched."""
        run = current_run()
        seeds = run.seeds
        if seeds is None:
            shape = [_row_count(feature)] if run.batched else []
            seeds = tf.random.uniform(shape, 0, tf.int64.max, tf.int64)
        return draw(_scramble(tf.bitcast(seeds, tf.uint64)), self._index)

    def row_seeds(self, feature: Tensor) -> tf.Tensor:
        """Returns a vector with a uint64 for each row of `as_rows(feature)`."""
        seeds = tf.reshape(self.example_seeds(feature), [-1])
        lengths = _inner_lengths(feature)
        if not current_run().batched and feature.shape.rank > 1:
            lengths = [_row_count(feature), *lengths]
        for length in lengths:
            places = tf.ragged.range(tf.broadcast_to(tf.cast(length, tf.int64), tf.shape(seeds)))
            seeds = draw(tf.gather(seeds, places.value_rowids()), places.values)
        return seeds


def position_seeds(seed: int, host_index: int, positions: tf.Tensor) -> tf.Tensor:
    """Returns the int64 seeds that `apply` gives the examples at `positions` of the stream."""
    stream = draw(_scramble(tf.constant(seed % 2**64, tf.uint64)), host_index)
    return tf.bitcast(draw(stream, positions), tf.int64)


def draw(seeds: tf.Tensor, counters: int | tf.Tensor) -> tf.Tensor:
    """Returns the `counters`-th uint64 of each seed's stream, broadcasting the two."""
    return _scramble(seeds + tf.cast(counters + 1, tf.uint64) * _GOLDEN_RATIO)


def draw_rows(seeds: tf.Tensor, count: int | tf.Tensor) -> tf.Tensor:
    """Returns the first `count` uint64s of each seed's stream, along a new last axis."""
    return draw(tf.expand_dims(seeds, -1), tf.range(count))


def below(bits: tf.Tensor, bound: int | tf.Tensor) -> tf.Tensor:
    """Turns the high half of uint64s into int32s from 0 up to `bound`, exclusive."""
    return tf.cast(_shift(_shift(bits, 32) * tf.cast(bound, tf.uint64), 32), tf.int32)


def fraction(bits: tf.Tensor) -> tf.Tensor:
    """Turns the low 24 bits of uint64s into float32s in [0, 1), independent of `below`."""
    return (
        tf.cast(tf.bitwise.bitwise_and(tf.cast(bits, tf.int32), 2**24 - 1), tf.float32) * 2.0**-24
    )


def _scramble(bits: tf.Tensor) -> tf.Tensor:
    bits = tf.bitwise.bitwise_xor(bits, _shift(bits, 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = tf.bitwise.bitwise_xor(bits, _shift(bits, 27)) * np.uint64(0x94D049BB133111EB)
    return tf.bitwise.bitwise_xor(bits, _shift(bits, 31))


def _shift(bits: tf.Tensor, count: int) -> tf.Tensor:
    return tf.bitwise.right_shift(bits, np.uint64(count))


def _row_count(feature: Tensor) -> int | tf.Tensor:
    return feature.nrows() if is_ragged(feature) else dimension(feature, 0)


def _inner_lengths(feature: Tensor) -> list[int | tf.Tensor]:
    """The lengths along each axis between the first and the last."""
    if feature.shape.rank <= 2:
        return []
    if is_ragged(feature):
        return [feature.row_lengths(), *_inner_lengths(feature.values)]
    return [dimension(feature, axis) for axis in range(1, feature.shape.rank - 1)]
