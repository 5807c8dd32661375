"""From batches of features to the tuples that `fit`, `evaluate` and `predict` take."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tfpp.integrations.keras.selection import Selection, check_names, checked, select
from tfpp.integrations.keras.sharding import is_host_share, unshardable
from tfpp_registry import ConfigError

_REAL_ROWS = "_mask"


def as_tuples(
    batches: tf.data.Dataset,
    x: Selection | None = None,
    y: Selection | None = None,
    sample_weight: Selection | None = None,
    *,
    names: str | None = None,
    keep_filler: bool | None = None,
) -> tf.data.Dataset:
    """Returns a dataset of `(x, y, sample_weight)`, without the parts that are not named.

    For example, `as_tuples(batches, "input_ids", "mlm_targets", "mlm_mask")` suits `model.fit`.

    Args:
        batches: A dataset of batched feature dicts.
        x: The model's inputs: a key, a list of keys, which gives a dict, or a dict from the model's
            names to keys.
        y: The targets, named in the same ways.
        sample_weight: The weights, named in the same ways.
        names: "keras_hub" gives `x` keras-hub's names, and by default all of its inputs that the
            batches hold.
        keep_filler: The filler rows that end `tfpp.load_eval` are dropped, so that every loss and
            metric is over the real rows. True keeps them with the weight 0, for devices that need
            whole batches. On several hosts or under a Keras distribution it must be given.
    """
    check_names(names)
    x, y, weights = checked("x", x), checked("y", y), checked("sample_weight", sample_weight)
    if x is None and names is None:
        raise ConfigError("name the model's inputs as x=, or pass names='keras_hub'.")
    if y is None and weights is not None:
        raise ConfigError("sample_weight needs y.")
    if not isinstance(getattr(batches, "element_spec", None), Mapping):
        raise ConfigError(
            "as_tuples takes a tf.data.Dataset of feature dicts, as tfpp.apply gives."
        )
    has_filler = _REAL_ROWS in batches.element_spec
    is_share = is_host_share(batches)
    is_distributed = is_share or keras.distribution.distribution() is not None
    if has_filler and is_distributed and keep_filler is None:
        raise ConfigError(
            "these batches end with filler rows, which Keras would count, and devices that work "
            "together need whole batches. Pass keep_filler=True, and compile the model with "
            "weighted_metrics= and a loss with reduction='mean_with_sample_weight'. Or pass "
            "keep_filler=False if this process evaluates alone."
        )
    drops_filler = has_filler and not keep_filler

    def as_tuple(batch: Mapping[str, Any]) -> Any:
        inputs = _dense(select(batch, x, names), x)
        if y is None:
            return inputs
        targets = _dense(select(batch, y), y)
        if weights is None and not (has_filler and keep_filler):
            return inputs, targets
        return inputs, targets, _weights(batch, targets, weights)

    def without_filler(batch: Mapping[str, Any]) -> Any:
        is_real = tf.cast(batch[_REAL_ROWS], tf.bool)
        return tf.nest.map_structure(lambda part: tf.boolean_mask(part, is_real), as_tuple(batch))

    def has_real_row(batch: Mapping[str, Any]) -> tf.Tensor:
        return tf.reduce_any(tf.cast(batch[_REAL_ROWS], tf.bool))

    plain = tf.autograph.experimental.do_not_convert
    if drops_filler:
        tuples = batches.filter(plain(has_real_row)).map(plain(without_filler))
    else:
        tuples = batches.map(plain(as_tuple))
    return unshardable(tuples) if is_share else tuples


def _weights(batch: Mapping[str, Any], targets: Any, selection: Selection | None) -> Any:
    def on_real_rows(weights: tf.Tensor) -> tf.Tensor:
        weights = tf.cast(weights, tf.float32)
        if _REAL_ROWS not in batch:
            return weights
        is_real = tf.reshape(batch[_REAL_ROWS], [-1] + [1] * (weights.shape.rank - 1))
        return tf.where(tf.cast(is_real, tf.bool), weights, 0.0)

    if selection is not None:
        return tf.nest.map_structure(on_real_rows, _dense(select(batch, selection), selection))
    if any(target.shape.rank != 1 for target in tf.nest.flatten(targets)):
        # Only the loss knows whether it has a value for each row or for each token.
        raise ConfigError(
            "these batches have filler rows, which need the weight 0. For a loss on each token, "
            "name a mask as sample_weight=; for one on each row, pass sample_weight='_mask'."
        )
    return tf.nest.map_structure(lambda _: tf.cast(batch[_REAL_ROWS], tf.float32), targets)


def _dense(selected: Any, selection: Selection | None) -> Any:
    named = {selection: selected} if isinstance(selection, str) else selected
    for name, value in named.items():
        for feature in tf.nest.flatten(value):
            if isinstance(feature, tf.RaggedTensor):
                raise ConfigError(
                    f"{name!r} varies in length, and Keras needs dense batches. "
                    "Add pad(length) to the config string."
                )
            if feature.shape.rank == 0:
                raise ConfigError(f"{name!r} has no batch axis. Give tfpp.apply a batch_size.")
    return selected
