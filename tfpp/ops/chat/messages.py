"""The feature that holds chats: a dict of lists, with an item for each message."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.graph.tensors import Tensor, is_ragged, ragged, to_tensor
from tfpp_registry import ConfigError
from tfpp_registry.errors import missing_key

EXTRA = "extra"  # for each message, "" or a JSON object of further fields
NO_MESSAGES = "A chat has no messages. Remove the example from the data."


class Batch(NamedTuple):
    """Several chats. Either `columns` has their messages end to end, or `json` a text for each."""

    columns: Mapping[str, tf.Tensor]
    row_splits: tf.Tensor
    json: tf.Tensor | None = None
    tools: tf.RaggedTensor | None = None  # JSON texts for each chat


def flat_keys(key: str, names: tuple[str, ...] = ("role", "content", EXTRA)) -> dict[str, str]:
    """Returns each field's name by its key among flat features, such as those of a TFRecord."""
    return {f"{key}/{name}": name for name in names}


def nested(data: Mapping[str, Any], key: str, flat: Mapping[str, str]) -> Any:
    """Returns the feature `key`, or else a dict of its flat parts."""
    if key in data:
        return data[key]
    if parts := {name: data[part] for part, name in flat.items() if part in data}:
        return parts
    raise missing_key(key, data)


def read_batch(messages: Any, tools: Any, key: str, *, batched: bool) -> Batch:
    """Takes one example's feature, or a batch's."""
    if tools is not None:
        tools = None if isinstance(tools, Mapping) else to_tensor(tools, tf.string)
        if tools is None or tools.dtype != tf.string or tools.shape.rank > batched + 1:
            raise ConfigError("'tools' must be JSON text: a list of tools, or a text for each.")
        tools = as_lists(tools[..., None] if tools.shape.rank == batched else tools, batched)
    if not isinstance(messages, (Mapping, list, tuple)):
        texts = to_tensor(messages)
        if texts.dtype == tf.string and texts.shape.rank == batched:
            texts = tf.reshape(texts, [-1])
            return Batch({}, tf.range(tf.size(texts) + 1), texts, tools)
    columns, row_splits = read_columns(messages, key, ("role", "content"), batched=batched)
    return Batch(columns, row_splits, None, tools)


def read_columns(
    messages: Any, key: str, required: tuple[str, str], *, batched: bool
) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    """Returns each field's values for all messages, and the row splits that divide the chats."""
    if isinstance(messages, (list, tuple)) and all(isinstance(m, Mapping) for m in messages):
        names = dict.fromkeys([*required, *(name for message in messages for name in message)])
        if not batched and all(name in message for message in messages for name in required):
            messages = {name: [message.get(name, "") for message in messages] for name in names}
    if not isinstance(messages, Mapping) or not messages.keys() >= set(required):
        fields = list(messages) if isinstance(messages, Mapping) else []
        has = f", but has {fields}" if fields else ""
        is_sharegpt = {"from", "value"} <= set(fields)
        fix = (
            f"Put from_sharegpt({key!r}) first" if is_sharegpt else "to_messages makes one of texts"
        )
        raise ConfigError(f"{key!r} must be a dict with the lists {list(required)}{has}. {fix}.")
    lists = {}
    for name, value in messages.items():
        is_nested = isinstance(value, Mapping) or (
            isinstance(value, (list, tuple))
            and any(isinstance(v, (Mapping, list)) for v in value)
            and not batched
        )
        column = None if is_nested else to_tensor(value, tf.string)
        is_text = name in (*required, EXTRA)
        if (
            column is None
            or column.shape.rank != batched + 1
            or (is_text and column.dtype != tf.string)
        ):
            raise ConfigError(
                f"{key}[{name!r}] must hold one string for each message. Give tool calls and "
                f"other nested fields as JSON text, as tfpp.read does in {key}[{EXTRA!r}]."
            )
        lists[name] = as_lists(column, batched)
    splits = lists[required[0]].row_splits
    is_even = [tf.reduce_all(splits == column.row_splits) for column in lists.values()]
    splits = require(tf.reduce_all(is_even), [f"The lists in {key!r} differ in length."], splits)
    return {name: column.values for name, column in lists.items()}, splits


def as_lists(column: Tensor, batched: bool) -> tf.RaggedTensor:
    """Returns a list for each example."""
    if is_ragged(column):
        return column.with_row_splits_dtype(tf.int64)
    shape = tf.shape(column if batched else column[None], tf.int64)
    return ragged(tf.reshape(column, [-1]), tf.range(shape[0] + 1) * shape[1])
