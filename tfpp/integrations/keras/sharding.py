"""Keeps Keras from sharding batches that are one host's share already, which would lose rows."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from tfpp_registry import ConfigError

_SHARDED_TWICE = (
    "these batches are one host's share already, and Keras would shard them again and lose the "
    "rest. Create the Keras distribution with auto_shard_dataset=False."
)


def host_count(dataset: tf.data.Dataset) -> int:
    """Returns the `host_count` of the `tfpp.load` that a dataset comes from, or else 1."""
    return max([getattr(dataset, "host_count", 1), *map(host_count, dataset._inputs())])


def unshardable(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Returns the same dataset, but refuses to have it sharded, now or once `fit` gets it."""
    if getattr(keras.distribution.distribution(), "auto_shard_dataset", False):
        raise ConfigError(_SHARDED_TWICE)
    return _Unshardable(dataset)


class _Unshardable(tf.data.Dataset):
    """Stays so through the transformations that users or Keras apply before Keras shards."""

    def __init__(self, dataset: tf.data.Dataset) -> None:
        self._dataset = dataset
        super().__init__(dataset._variant_tensor)

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._dataset]

    @property
    def element_spec(self) -> Any:
        return self._dataset.element_spec

    def shard(self, *args: Any, **kwargs: Any) -> tf.data.Dataset:
        raise ConfigError(_SHARDED_TWICE)

    def map(self, *args: Any, **kwargs: Any) -> tf.data.Dataset:
        return _Unshardable(self._dataset.map(*args, **kwargs))

    def prefetch(self, *args: Any, **kwargs: Any) -> tf.data.Dataset:
        return _Unshardable(self._dataset.prefetch(*args, **kwargs))

    def rebatch(self, *args: Any, **kwargs: Any) -> tf.data.Dataset:
        return _Unshardable(self._dataset.rebatch(*args, **kwargs))
