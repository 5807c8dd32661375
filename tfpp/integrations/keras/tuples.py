"""Turns batches of features into the tuples that `fit`, `evaluate` and `predict` take."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tfpp.data.loading.host_share import SHARDED_TWICE, HostShare
from tfpp.integrations.keras.selection import Selection, check_names, normalize_selection, select
from tfpp_registry import ConfigError

# The feature that is false on filler rows.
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
    """Turns batches of features into the `(x, y, sample_weight)` tuples that Keras takes.

    `x`, `y` and `sample_weight` each say which features to take. One key gives that tensor, a list
    of keys gives a dict of them, and a dict from the model's names to keys gives a renamed dict.

    Args:
        batches: A dataset of batched feature dicts, as from `tfpp.apply`, `load` or `load_eval`.
        x: The model's inputs. It is required unless `names` is given.
        y: The targets. Without them, each element is only `x`, as `predict` takes it.
        sample_weight: The weights of the loss, such as a loss mask.
        names: With "keras_hub", the inputs get keras-hub's names, such as `token_ids` and
            `padding_mask`. By default `x` is then all such inputs that the batches hold.
        keep_filler: What to do with the filler rows that complete the last batch of `load_eval`. By
            default they are dropped, so that every loss and metric is over the real rows. True
            keeps them with the weight 0, for devices that need whole batches. On several hosts, or
            under a Keras distribution, you must give True or False.

    Returns:
        A dataset for `fit`, `evaluate` or `predict`. If `batches` is one host's share of
        `tfpp.load`, the result refuses to be sharded again, since that would lose rows.

    Example:
        >>> import tensorflow as tf
        >>> texts = tf.data.Dataset.from_tensor_slices({"text": ["The cat sat.", "Hello!"]})
        >>> pp = "encode('hf://google-bert/bert-base-uncased', 8)|mask_tokens"
        >>> batches = tfpp.apply(texts, pp, batch_size=2)
        >>> tuples = tfpp.keras.as_tuples(batches, "input_ids", "mlm_targets", "mlm_mask")
        >>> x, y, sample_weight = next(iter(tuples))
        >>> y.numpy().tolist()[1]
        [101, 7592, 999, 102, 0, 0, 0, 0]
    """
    check_names(names)
    x, y = normalize_selection("x", x), normalize_selection("y", y)
    weights = normalize_selection("sample_weight", sample_weight)
    if x is None and names is None:
        raise ConfigError("name the model's inputs as x=, or pass names='keras_hub'.")
    if y is None and weights is not None:
        raise ConfigError("sample_weight needs y.")
    if not isinstance(getattr(batches, "element_spec", None), Mapping):
        raise ConfigError(
            "as_tuples takes a tf.data.Dataset of feature dicts, as tfpp.apply gives."
        )
    has_filler = _REAL_ROWS in batches.element_spec
    is_share, distribution = _is_host_share(batches), keras.distribution.distribution()
    is_distributed = is_share or distribution is not None
    if has_filler and is_distributed and keep_filler is None:
        raise ConfigError(
            "these batches end with filler rows, which Keras would count, and devices that work "
            "together need whole batches. Pass keep_filler=True, and compile the model with "
            "weighted_metrics= and a loss with reduction='mean_with_sample_weight'. Or pass "
            "keep_filler=False if this process evaluates alone."
        )
    if is_share and getattr(distribution, "auto_shard_dataset", False):
        raise ConfigError(SHARDED_TWICE)

    def make_tuple(batch: Mapping[str, Any]) -> Any:
        inputs = _select_dense(batch, x, names)
        if y is None:
            return inputs
        targets = _select_dense(batch, y)
        if weights is None and not (has_filler and keep_filler):
            return inputs, targets
        return inputs, targets, _make_weights(batch, targets, weights)

    def make_tuple_without_filler(batch: Mapping[str, Any]) -> Any:
        is_real = tf.cast(batch[_REAL_ROWS], tf.bool)
        return tf.nest.map_structure(lambda part: tf.boolean_mask(part, is_real), make_tuple(batch))

    def has_real_row(batch: Mapping[str, Any]) -> tf.Tensor:
        return tf.reduce_any(tf.cast(batch[_REAL_ROWS], tf.bool))

    no_autograph = tf.autograph.experimental.do_not_convert
    if has_filler and not keep_filler:
        tuples = batches.filter(no_autograph(has_real_row)).map(
            no_autograph(make_tuple_without_filler)
        )
    else:
        tuples = batches.map(no_autograph(make_tuple))
    # A distribution that is set later is found out when Keras tries to shard this dataset.
    return HostShare(tuples) if is_share else tuples


def _is_host_share(dataset: tf.data.Dataset) -> bool:
    """Whether a dataset comes from a `tfpp.load` for one of several hosts."""
    # tf.data has no public way to walk back through the transformations of a dataset.
    return isinstance(dataset, HostShare) or any(map(_is_host_share, dataset._inputs()))


def _make_weights(batch: Mapping[str, Any], targets: Any, selection: Selection | None) -> Any:
    """Returns the sample weights, which are 0 on filler rows."""

    def zero_filler(weights: tf.Tensor) -> tf.Tensor:
        weights = tf.cast(weights, tf.float32)
        if _REAL_ROWS not in batch:
            return weights
        is_real = tf.reshape(batch[_REAL_ROWS], [-1] + [1] * (weights.shape.rank - 1))
        return tf.where(tf.cast(is_real, tf.bool), weights, 0.0)

    if selection is not None:
        return tf.nest.map_structure(zero_filler, _select_dense(batch, selection))
    if any(target.shape.rank != 1 for target in tf.nest.flatten(targets)):
        # Only the loss knows whether it has a value for each row or for each token.
        raise ConfigError(
            "these batches have filler rows, which need the weight 0. For a loss on each token, "
            "name a mask as sample_weight=; for one on each row, pass sample_weight='_mask'."
        )
    return tf.nest.map_structure(lambda _: tf.cast(batch[_REAL_ROWS], tf.float32), targets)


def _select_dense(
    batch: Mapping[str, Any], selection: Selection | None, names: str | None = None
) -> Any:
    selected = select(batch, selection, names)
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
