"""Converts between tensors and the lists, arrays and scalars that Python callers use."""

from __future__ import annotations

import re
from typing import Any, Callable

import tensorflow as tf

from tfpp.graph.tensors import Tensor, is_ragged, to_tensor
from tfpp_registry import ConfigError


def to_lists(value: Any) -> Any:
    """Returns eager tensors, arrays and tuples, however nested, as lists of Python scalars."""
    if isinstance(value, (list, tuple, range)):
        return [item if type(item) in (int, str) else to_lists(item) for item in value]
    if is_ragged(value):
        return value.to_list()
    if isinstance(value, tf.Tensor) and not tf.is_symbolic_tensor(value):
        value = value.numpy()
    return value.tolist() if hasattr(value, "tolist") else value


def map_nested(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies `function` to a single value, or to each item of nested lists."""
    if isinstance(value, list):
        return [map_nested(function, item) for item in value]
    return function(value)


def map_rows(function: Callable[[list[int]], Any], value: Any) -> Any:
    """Applies `function` to each sequence of ids along the last axis of lists or a tensor."""
    ids = to_lists(value)
    if isinstance(ids, list) and ids and all(type(id_) is int for id_ in ids):
        return function(ids)
    with tf.init_scope():
        tensor = to_id_tensor(value)

    def map_last_axis(rows: list[Any], rank: int) -> Any:
        return function(rows) if rank == 1 else [map_last_axis(row, rank - 1) for row in rows]

    return map_last_axis(to_lists(tensor), tensor.shape.rank)


def refuse_surrogates(value: Any) -> None:
    """Raises a ConfigError if a text, or one in nested lists, holds a lone surrogate.

    TensorFlow cannot convert such a text, and its own error does not say why.
    """
    for item in value if isinstance(value, (list, tuple)) else ():
        refuse_surrogates(item)
    if isinstance(value, str) and (found := re.search("[\ud800-\udfff]", value)):
        raise ConfigError(
            f"text must be valid Unicode, but {value[: found.end()][-30:]!a} ends in the lone "
            f"surrogate U+{ord(found[0]):04X}, half of a character that was cut in two. Remove it "
            "with text.encode(errors='ignore')."
        ) from None


def to_text_tensor(value: Any) -> Tensor:
    """Returns a string tensor, or raises a ConfigError if `value` is not text."""
    if isinstance(value, str):
        refuse_surrogates(value)
        return tf.constant(value)
    text = _to_tensor(value, tf.string, "text must be strings")
    if text.dtype != tf.string:
        raise ConfigError(f"text must be strings, not {text.dtype.name}.")
    return text


def to_id_tensor(value: Any) -> Tensor:
    """Returns an integer tensor of rank 1 or more. A single id becomes a sequence."""
    ids = _to_tensor(value, tf.int64, "ids must be whole numbers, or lists of them")
    if not ids.dtype.is_integer:
        raise ConfigError(f"ids must be whole numbers, not {ids.dtype.name}.")
    return tf.reshape(ids, [1]) if ids.shape.rank == 0 else ids


def _to_tensor(value: Any, dtype: tf.DType, expectation: str) -> Tensor:
    if not isinstance(value, (tf.Tensor, tf.RaggedTensor)):
        try:
            value = to_tensor(to_lists(value), dtype)
        except (ValueError, TypeError) as error:
            refuse_surrogates(to_lists(value))
            raise ConfigError(f"{expectation}: {str(error)[:200]}") from None
    if value.shape.rank is None:
        raise ConfigError("the tensor's rank is unknown; fix it with tf.ensure_shape.")
    return value
