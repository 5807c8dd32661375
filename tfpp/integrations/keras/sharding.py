"""Keeps Keras from sharding batches that are one host's share already, which would lose rows."""

from __future__ import annotations

import keras
import tensorflow as tf

from tfpp.data.loading.host_share import SHARDED_TWICE, HostShare
from tfpp_registry import ConfigError


def is_host_share(dataset: tf.data.Dataset) -> bool:
    """Whether a dataset comes from a `tfpp.load` for one of several hosts."""
    return isinstance(dataset, HostShare) or any(map(is_host_share, dataset._inputs()))


def unshardable(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Returns the same dataset, but refuses to have it sharded, now or once `fit` gets it."""
    if getattr(keras.distribution.distribution(), "auto_shard_dataset", False):
        raise ConfigError(SHARDED_TWICE)
    return HostShare(dataset)
