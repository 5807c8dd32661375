"""Reads features, with errors that say what is wrong with them."""

from __future__ import annotations

import tensorflow as tf

from tfpp.graph.tensors import Features, Tensor, is_ragged, to_tensor
from tfpp.op.context import is_batched
from tfpp.op.facts import is_hidden
from tfpp_registry import ConfigError
from tfpp_registry.errors import missing_key


def read(data: Features, key: str) -> Tensor:
    """Returns one feature as a dense or ragged tensor, converting lists and arrays.

    If the feature is missing, the ConfigError lists the keys that are present.

    Args:
        data: The op's input.
        key: The feature.

    >>> tfpp.op.read({"ids": [[1, 2], [3]]}, "ids")
    <tf.RaggedTensor [[1, 2], [3]]>
    """
    if key not in data:
        parent = str(key).partition("/")[0]
        if isinstance(data.get(parent), dict):
            raise ConfigError(f"{key!r} lies inside the dict {parent!r}; put `flatten` first.")
        raise missing_key(key, (name for name in data if not is_hidden(name)))
    if isinstance(data[key], dict):
        raise ConfigError(f"{key!r} is a dict of {sorted(data[key])}; `flatten` it first.")
    return to_tensor(data[key])


def read_text(data: Features, key: str) -> Tensor:
    """Like `read`, but raises a ConfigError unless the feature holds strings and has a known rank.

    Args:
        data: The op's input.
        key: The feature.
    """
    text = read(data, key)
    if text.dtype != tf.string:
        raise ConfigError(
            f"{key!r} must be text, but its dtype is {text.dtype.name}. "
            "Name the text feature with inkey=."
        )
    example_rank(text, key)
    return text


def read_tokens(data: Features, key: str) -> Tensor:
    """Like `read`, but raises a ConfigError unless each example holds one or more sequences.

    Args:
        data: The op's input.
        key: The feature. Its last axis is the sequence, of ids or of anything else.
    """
    tokens = read(data, key)
    if example_rank(tokens, key) < 1:
        raise ConfigError(
            f"{key!r} must hold a sequence for each example, but it holds one "
            f"{tokens.dtype.name} (rank 0). Tokenize it first, or name another feature with key=."
        )
    return tokens


def example_rank(feature: Tensor, key: str) -> int:
    """Returns the rank that a feature has in one example, whether or not the op has a batch.

    Args:
        feature: The feature, as the op was given it.
        key: Its key, for error messages.
    """
    if feature.shape.rank is None:
        raise ConfigError(f"the rank of {key!r} is unknown; fix it with tf.ensure_shape.")
    rank = feature.shape.rank - is_batched()
    if rank < 0:
        raise ConfigError(f"{key!r} has rank 0, but batched=True promises a leading batch axis.")
    return rank


def read_sequences(batch: Features, key: str) -> tf.RaggedTensor:
    """Reads a feature of a batch as a ragged tensor, with exactly one sequence for each example.

    Args:
        batch: The op's input, which must be a batch, as a `Stage` gets.
        key: The feature. The items of its sequences may be tensors of a fixed shape.
    """
    feature: Tensor = read_tokens(batch, key)
    if not is_ragged(feature):
        return tf.RaggedTensor.from_tensor(feature)
    if feature.ragged_rank > 1:
        raise ConfigError(
            f"{key!r} must hold one sequence for each example, but it holds several "
            f"(rank {example_rank(feature, key)}). Tokenize one text for each example."
        )
    return feature.with_row_splits_dtype(tf.int64)


def batch_axis(axis: int, feature: Tensor, key: str) -> int:
    """Converts an axis of one example, which may be negative, to the axis of `feature` from 0."""
    rank = example_rank(feature, key)
    if type(axis) is not int or not -rank <= axis < rank:
        raise ConfigError(f"{key!r} has rank {rank}, so it has no axis {axis!r}.")
    return axis % rank + is_batched()
