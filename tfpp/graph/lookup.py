"""A string-to-integer table made of constants.

TensorFlow's own hash tables are stateful resources, which keep an iterator from checkpointing and
need tracking in a SavedModel.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import constant, eagerly

_BUCKETS = 2**63 - 1


class StringTable:
    """Maps strings to int32s. It finds a key by binary search on its hash, and then compares it."""

    def __init__(self, entries: Mapping[str, int] | Mapping[bytes, int]) -> None:
        # An empty table still needs one row to gather from.
        keys = np.array(list(entries) or [""], object)
        values = np.array(list(entries.values()) or [0], np.int32)
        self._is_empty = not entries
        with eagerly():
            hashes = tf.strings.to_hash_bucket_fast(keys, _BUCKETS).numpy()
        if len(np.unique(hashes)) != len(hashes):
            raise ValueError("two entries of the vocabulary have the same 63-bit hash.")
        order = np.argsort(hashes)
        # Without the largest hash, a search never points past the end.
        self._bounds = constant(hashes[order][:-1])
        self._keys = constant(keys[order], tf.string)
        self._values = constant(values[order])

    def lookup(self, keys: tf.Tensor, default: int | tf.Tensor) -> tf.Tensor:
        """Returns the value of each key, or `default` if it has none, in the shape of `keys`."""
        flat = tf.reshape(keys, [-1])
        rows = tf.searchsorted(self._bounds, tf.strings.to_hash_bucket_fast(flat, _BUCKETS))
        found = tf.equal(tf.gather(self._keys, rows), flat) & (not self._is_empty)
        values = tf.where(found, tf.gather(self._values, rows), default)
        return tf.ensure_shape(tf.reshape(values, tf.shape(keys)), keys.shape)
