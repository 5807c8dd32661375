"""Stateless random numbers, with a separate stream for each example.

TensorFlow's stateless generators take one seed for a whole tensor, so an example's numbers would
depend on its batch. Here each example has a 64-bit seed, which is hashed with a counter
(SplitMix64) by elementwise ops. Resumed runs rely on the exact values, so they must not change.
"""

from __future__ import annotations

import numpy as np
import tensorflow as tf

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def position_seeds(
    seed: int | tf.Tensor, host_index: int | tf.Tensor, positions: tf.Tensor
) -> tf.Tensor:
    """Returns the int64 seeds that `apply` gives the examples at `positions` of the stream."""
    bits = _to_uint64(seed) if tf.is_tensor(seed) else tf.constant(seed % 2**64, tf.uint64)
    return tf.bitcast(draw(draw(_scramble(bits), host_index), positions), tf.int64)


def stream_seeds(seeds: tf.Tensor, stream: int) -> tf.Tensor:
    """Derives uint64 seeds for the random op with the number `stream` from the examples' seeds."""
    return draw(_scramble(_to_uint64(seeds)), stream)


def child_seeds(seeds: tf.Tensor, numbers: int | tf.Tensor) -> tf.Tensor:
    """Derives int64 seeds for the rows that are made of an example, from each row's number."""
    return tf.bitcast(draw(_to_uint64(seeds), numbers), tf.int64)


def draw(seeds: tf.Tensor, counters: int | tf.Tensor) -> tf.Tensor:
    """Returns the random uint64 at index `counters` of each seed's stream. The two broadcast."""
    return _scramble(seeds + tf.cast(counters + 1, tf.uint64) * _GOLDEN_RATIO)


def draw_rows(seeds: tf.Tensor, count: int | tf.Tensor) -> tf.Tensor:
    """Returns the first `count` uint64s of each seed's stream, along a new last axis."""
    return draw(tf.expand_dims(seeds, -1), tf.range(count))


def uniform_int(bits: tf.Tensor, bound: int | tf.Tensor) -> tf.Tensor:
    """Turns the high half of uint64s into int32s from 0 up to `bound`, exclusive."""
    return tf.cast(_shift_right(_shift_right(bits, 32) * tf.cast(bound, tf.uint64), 32), tf.int32)


def uniform_float(bits: tf.Tensor) -> tf.Tensor:
    """Turns the low 24 bits of uint64s into float32s in [0, 1), independent of `uniform_int`."""
    low_bits = tf.bitwise.bitwise_and(tf.cast(bits, tf.int32), 2**24 - 1)
    return tf.cast(low_bits, tf.float32) * 2.0**-24


def _scramble(bits: tf.Tensor) -> tf.Tensor:
    bits = tf.bitwise.bitwise_xor(bits, _shift_right(bits, 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = tf.bitwise.bitwise_xor(bits, _shift_right(bits, 27)) * np.uint64(0x94D049BB133111EB)
    return tf.bitwise.bitwise_xor(bits, _shift_right(bits, 31))


def _shift_right(bits: tf.Tensor, count: int) -> tf.Tensor:
    return tf.bitwise.right_shift(bits, np.uint64(count))


def _to_uint64(seeds: tf.Tensor) -> tf.Tensor:
    return tf.bitcast(tf.cast(seeds, tf.int64), tf.uint64)
