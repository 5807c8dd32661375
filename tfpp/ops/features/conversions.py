"""Ops that convert a feature to another dtype or form."""

from __future__ import annotations

from typing import Any, Callable

import tensorflow as tf

from tfpp.graph.checks import require_all
from tfpp.graph.tensors import is_ragged, map_values, row_count, scalar
from tfpp.op import (
    Features,
    Filler,
    Map,
    Pads,
    Tensor,
    check_choice,
    check_flags,
    check_int,
    example_rank,
    is_batched,
    moving,
    on_feature,
    pad_value_of,
    read,
    register,
    token_keys,
)
from tfpp.op.lists import as_feature
from tfpp_registry import ConfigError

_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("bfloat16", "float16", "float32", "float64"),
)


@register("str_to_int")
def str_to_int(
    dtype: str = "int32",
    *,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Map:
    """Parses strings as whole numbers.

    Any other text is an error.

    Example:

        str_to_int
        in:  {"labels": ["12", "-3"]}
        out: {"labels": [12, -3]}

    Args:
        dtype: "int32" or "int64".
    """
    check_choice("dtype", dtype, ("int32", "int64"))
    keys = token_keys(key, inkey, outkey)
    return string_conversion_op(
        lambda text: tf.strings.to_number(text, dtype), keys.source, keys.target
    )


@register("to_tensor")
def to_tensor(
    padding_value: float | str | None = None,
    dtype: str | None = None,
    *,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Map:
    """Makes a ragged feature dense, by padding each axis to the longest in the batch.

    The shape then varies from batch to batch. For a fixed shape, as a TPU needs, use `pad`.

    Example:

        to_tensor(9)
        in:  {"labels": [[5, 6], [7]]}
        out: {"labels": [[5, 6], [7, 9]]}

    Args:
        padding_value: What to pad with. By default it is the model's pad token. With no tokenizer
            it is 0, or "" for strings.
        dtype: If given, the feature is also converted to this dtype, as by `cast`.
    """
    if dtype is not None:
        check_choice("dtype", dtype, _DTYPES)
    keys = token_keys(key, inkey, outkey)
    padding_value = pad_value_of(keys, padding_value, "padding_value=")
    filler = None if padding_value is None else Filler(padding_value, keys.source, keys.own)

    def move(feature: Tensor, value: Any) -> Tensor:
        if not is_ragged(feature):
            return feature
        return feature.to_tensor(None if value is None else scalar(value, feature.dtype))

    def write(data: Features, feature: Tensor) -> Features:
        feature = feature if dtype is None else _cast(feature, dtype, keys.source)
        value = filler.like(feature) if filler and is_ragged(feature) else None
        return {keys.target: move(feature, value)}

    facts = keys.facts.with_id("pad", filler and filler.token_id)
    return moving(
        keys,
        move,
        write,
        [Pads(keys.target, None)],
        facts,
        reader=read,
        spans_batch=True,
        batchable=True,
    )


@register("cast")
def cast(
    dtype: str, *, key: str | None = None, inkey: str | None = None, outkey: str | None = None
) -> Map:
    """Converts numbers to another dtype, as `tf.cast` does.

    Example:

        cast("float32")
        in:  {"labels": [1, 2]}
        out: {"labels": [1.0, 2.0]}

    Args:
        dtype: "bool", or the name of an integer or float dtype, such as "int64" or "bfloat16".
    """
    check_choice("dtype", dtype, _DTYPES)
    keys = token_keys(key, inkey, outkey)
    facts = keys.written()[keys.target]
    return on_feature(
        lambda x: _cast(x, dtype, keys.source), keys.source, keys.target, facts, batchable=True
    )


@register("onehot")
def onehot(
    depth: int,
    key: str = "labels",
    key_result: str | None = None,
    multi: bool = True,
    on: float = 1.0,
    off: float = 0.0,
) -> Map:
    """Turns a class index into a one-hot vector, or a list of them into a multi-hot vector.

    As in big_vision, a single label outside the range gives `off` everywhere. In a list that
    `multi` merges, such a label is an error.

    Example:

        onehot(3)
        in:  {"labels": [0, 2]}
        out: {"labels": [1.0, 0.0, 1.0]}

    Args:
        depth: The number of classes, which is the length of the vector.
        key_result: Where to write the vector. By default it replaces the labels.
        multi: Merges a list of labels into one vector. If False, each label gets its own vector.
        on, off: The value at a label's index, and the value everywhere else.
    """
    check_int("depth", depth, minimum=1)
    check_flags(multi=multi)
    if not all(isinstance(value, (int, float)) for value in (on, off)):
        raise ConfigError(f"on and off must be numbers, not {on!r} and {off!r}.")
    if type(on) is not type(off):
        on, off = float(on), float(off)

    def multi_hot(labels: Tensor) -> tf.Tensor:
        if not is_batched():
            labels = tf.expand_dims(labels, 0)
        lists = labels if is_ragged(labels) else tf.RaggedTensor.from_tensor(labels)
        lists = lists.merge_dims(1, -1).with_row_splits_dtype(tf.int64)
        message = f"onehot: `{key}` has a label outside 0 to {depth - 1}."
        values = require_all(lists.values, (lists.values >= 0) & (lists.values < depth), message)
        places = tf.stack([lists.value_rowids(), values], axis=1)
        counts = tf.scatter_nd(places, tf.ones_like(values, tf.float32), [row_count(lists), depth])
        counts.set_shape([labels.shape[0], depth])
        return as_feature(tf.minimum(counts, 1) * (on - off) + off)

    def encode(labels: Tensor) -> Tensor:
        if labels.dtype == tf.string:
            raise ConfigError(f"{key!r} holds text; turn it into numbers with `lookup` first.")
        labels = tf.cast(labels, tf.int64)
        if multi and example_rank(labels, key) > 0:
            return multi_hot(labels)
        return map_values(lambda values: tf.one_hot(values, depth, on, off), labels)

    return on_feature(encode, key, key_result or key, batchable=True)


def _cast(feature: Tensor, dtype: str, key: str) -> Tensor:
    if feature.dtype == tf.string:
        raise ConfigError(
            f"{key!r} holds strings; convert them with str_to_int, vocab_lookup or label_to_index."
        )
    return tf.cast(feature, dtype)


def read_strings(data: Features, key: str) -> Tensor:
    """Returns a string feature. An empty list, which has no dtype of its own, counts as one."""
    feature = read(data, key)
    if not is_ragged(feature) and feature.shape.num_elements() == 0:
        return tf.zeros(feature.shape, tf.string)
    if feature.dtype != tf.string:
        raise ConfigError(
            f"{key!r} must hold strings, but its dtype is {feature.dtype.name}. "
            "Name another feature with key=."
        )
    return feature


def string_conversion_op(
    convert: Callable[[tf.Tensor], tf.Tensor],
    source: str,
    target: str,
    reader: Callable[[Features, str], Tensor] = read_strings,
) -> Map:
    """Returns an op that replaces each string of a feature by a number."""
    # Each value keeps its place, but what was known about its vocabulary no longer holds.
    known = token_keys(inkey=source, outkey=target).written()[target]
    facts = known.replace(tokenizer=None, ids=(), filler=None)
    return on_feature(
        lambda text: map_values(convert, text), source, target, facts, reader, batchable=True
    )
