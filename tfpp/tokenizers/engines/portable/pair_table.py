"""A lookup table that is keyed by pairs of numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import constant

_WIDTH = 2**32


class PairTable:
    """Finds the row of each pair, with which values can be gathered from a `column`.

    Row 0 stands for every pair that is not listed. If a pair is listed twice, the last one counts.
    """

    def __init__(self, firsts: np.ndarray, seconds: np.ndarray) -> None:
        keys = firsts.astype(np.int64) * _WIDTH + seconds
        self._order = np.argsort(keys, kind="stable")
        self._keys = constant(np.concatenate([[tf.int64.min], keys[self._order]]))

    def column(self, values: np.ndarray, default: Any) -> tf.Tensor:
        """Returns a vector by row, given a value for each listed pair and a default for row 0."""
        return constant(np.insert(values[self._order], 0, default))

    def find(self, firsts: tf.Tensor, seconds: tf.Tensor) -> tf.Tensor:
        keys = tf.cast(firsts, tf.int64) * _WIDTH + tf.cast(seconds, tf.int64)
        rows = tf.searchsorted(self._keys, keys, side="right") - 1
        return tf.where(tf.equal(tf.gather(self._keys, rows), keys), rows, 0)
