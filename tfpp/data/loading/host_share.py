"""Keeps a trainer from sharding batches that are one host's share already.

Keras shards each dataset among the processes by default, which would silently drop most of the
examples. tf.data's own option against sharding does not stop it.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfpp_registry import ConfigError

SHARDED_TWICE = (
    "these batches are one host's share already, and sharding them again would lose the rest. "
    "Create a Keras distribution with auto_shard_dataset=False."
)


class HostShare(tf.data.Dataset):
    """One host's batches, which refuse to be sharded, also after the usual transformations."""

    def __init__(self, dataset: tf.data.Dataset) -> None:
        self._dataset = dataset
        super().__init__(dataset._variant_tensor)

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._dataset]

    @property
    def element_spec(self) -> Any:
        return self._dataset.element_spec

    def shard(self, *args: Any, **kwargs: Any) -> tf.data.Dataset:
        raise ConfigError(SHARDED_TWICE)

    def map(self, *args: Any, **kwargs: Any) -> tf.data.Dataset:
        return HostShare(self._dataset.map(*args, **kwargs))

    def prefetch(self, *args: Any, **kwargs: Any) -> tf.data.Dataset:
        return HostShare(self._dataset.prefetch(*args, **kwargs))

    def rebatch(self, *args: Any, **kwargs: Any) -> tf.data.Dataset:
        return HostShare(self._dataset.rebatch(*args, **kwargs))

    def take(self, *args: Any, **kwargs: Any) -> tf.data.Dataset:
        return HostShare(self._dataset.take(*args, **kwargs))
