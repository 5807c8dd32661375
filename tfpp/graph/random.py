"""Stateless random numbers, a stream for each example.

TensorFlow's stateless generators take one seed for a whole tensor, so their results would depend
on the batch. These hash each example's seed with a counter (SplitMix64), in elementwise ops.
Restored checkpoints rely on the exact values.
"""

from __future__ import annotations

import numpy as np
import tensorflow as tf

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def position_seeds(
    seed: int | tf.Tensor, host_index: int | tf.Tensor, positions: tf.Tensor
) -> tf.Tensor:
    """Returns the int64 seeds that `apply` gives the examples at `positions` of the stream."""
    bits = _unsigned(seed) if tf.is_tensor(seed) else tf.constant(seed % 2**64, tf.uint64)
    return tf.bitcast(draw(draw(_scramble(bits), host_index), positions), tf.int64)


def stream_seeds(seeds: tf.Tensor, stream: int) -> tf.Tensor:
    """Turns examples' int64 seeds into the uint64s of one random op."""
    return draw(_scramble(_unsigned(seeds)), stream)


def child_seeds(seeds: tf.Tensor, numbers: int | tf.Tensor) -> tf.Tensor:
    """Returns the int64 seed of the `numbers`-th row that is made from each example."""
    return tf.bitcast(draw(_unsigned(seeds), numbers), tf.int64)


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


def _unsigned(seeds: tf.Tensor) -> tf.Tensor:
    return tf.bitcast(tf.cast(seeds, tf.int64), tf.uint64)
