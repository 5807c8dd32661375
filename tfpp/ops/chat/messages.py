"""The features that hold chats: a dict of lists with an item for each message, and JSON texts."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, Callable, NamedTuple

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.graph.tensors import Tensor, is_ragged, ragged, to_tensor
from tfpp.ops.chat import json_text
from tfpp.ops.chat.conversation import COLUMNS
from tfpp_registry import ConfigError
from tfpp_registry.errors import missing_key

EXTRA = "extra"  # for each message, "" or a JSON object of further fields
FIELDS = ("role", "content")
SHAREGPT_FIELDS = ("from", "value")


class Turns(NamedTuple):
    """The messages of several chats, end to end."""

    roles: tf.Tensor
    contents: tf.Tensor
    extras: tf.Tensor
    row_splits: tf.Tensor  # int64


class ChatBatch(NamedTuple):
    """Several chats."""

    # The messages, or a JSON text of them for each chat.
    messages: Turns | tf.Tensor
    # A JSON text for each chat, under the name of each of the COLUMNS that the data has.
    columns: Mapping[str, tf.Tensor]
    # How many messages at the start of each chat are a prompt, and so count for no loss.
    prompt_sizes: tf.Tensor | None = None

    def with_texts(self, change: Callable[[tf.Tensor], tf.Tensor]) -> ChatBatch:
        """Applies a function to every string that may hold a message's text, JSON included."""
        turns = self.messages
        if not isinstance(turns, Turns):
            return self._replace(messages=change(turns))
        changed = turns._replace(contents=change(turns.contents), extras=change(turns.extras))
        return self._replace(messages=changed)


def flat_keys(key: str, names: Sequence[str] = FIELDS) -> dict[str, str]:
    """Returns each field's name by its key among flat features, such as those of a TFRecord."""
    return {f"{key}/{name}": name for name in (*names, EXTRA, "weight", "tool_calls")}


def nested(data: Mapping[str, Any], key: str, names: Sequence[str] = FIELDS) -> Any:
    """Returns the feature `key`, or else a dict of its flat parts."""
    if key in data:
        return data[key]
    if parts := {name: data[part] for part, name in flat_keys(key, names).items() if part in data}:
        return parts
    raise missing_key(key, data)


def read_batch(data: Mapping[str, Any], key: str, *, batched: bool) -> ChatBatch:
    """Takes one example's features, or a batch's."""
    messages, columns = nested(data, key), read_json_columns(data, batched=batched)
    if not holds_messages(messages):
        texts = to_tensor(messages)
        if texts.dtype == tf.string and texts.shape.rank == batched:
            return ChatBatch(tf.reshape(texts, [-1]), columns)
    return ChatBatch(read_turns(messages, key, batched=batched), columns)


def holds_messages(value: Any) -> bool:
    """Whether a feature is made of objects, and not of plain texts."""
    if isinstance(value, (list, tuple)):
        return not value or any(map(holds_messages, value))
    return isinstance(value, Mapping)


def read_json_columns(data: Mapping[str, Any], *, batched: bool) -> dict[str, tf.Tensor]:
    """Returns a JSON text for each chat, of the tools and the other COLUMNS that `data` has."""
    columns = {}
    for name in (name for name in COLUMNS if data.get(name) is not None):
        value = data[name]
        if holds_messages(value) and not any(map(tf.is_tensor, tf.nest.flatten(value))):
            value = [_as_json(item) for item in value] if batched else _as_json(value)
        texts = None if isinstance(value, Mapping) else to_tensor(value, tf.string)
        if texts is None or texts.dtype != tf.string or texts.shape.rank > batched + 1:
            raise ConfigError(
                f"{name!r} must be JSON text. Read it as that, with --fields {name}:json."
            )
        if texts.shape.rank > batched:
            items = as_lists(texts, batched)
            items = items.with_values(tf.where(items.values == "", "null", items.values))
            texts = "[" + tf.strings.reduce_join(items, 1, separator=",") + "]"
        columns[name] = tf.reshape(texts, [-1])
    return columns


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def read_turns(
    messages: Any, key: str, fields: tuple[str, str] = FIELDS, *, batched: bool
) -> Turns:
    """Reads a list of messages for each example, or a single one.

    `fields` names the speaker and the text. Any other field joins the JSON under "extra".
    """
    if isinstance(messages, (list, tuple)) and not batched:
        messages = _as_dict_of_lists(messages, fields)
    if not isinstance(messages, Mapping) or not messages.keys() >= set(fields):
        found = list(messages) if isinstance(messages, Mapping) else []
        has = f", but has {found}" if found else ""
        is_sharegpt = set(SHAREGPT_FIELDS) <= set(found)
        fix = (
            f"Put from_sharegpt({key!r}) first" if is_sharegpt else "to_messages makes one of texts"
        )
        raise ConfigError(f"{key!r} must be a dict with the lists {list(fields)}{has}. {fix}.")
    lists = {name: _read_field(messages, name, key, fields, batched) for name in messages}
    splits = lists[fields[0]].row_splits
    is_even = [tf.reduce_all(splits == column.row_splits) for column in lists.values()]
    uneven = [f"The lists in {key!r} differ in length."]
    splits = require(tf.reduce_all(is_even), uneven, splits)
    with tf.control_dependencies([splits]):
        values = {name: tf.identity(column.values) for name, column in lists.items()}
    roles, contents = (values.pop(name) for name in fields)
    extras = values.pop(EXTRA) if EXTRA in values else tf.zeros_like(roles)
    for name, column in values.items():
        extras = json_text.with_field(extras, name, column)
    return Turns(roles, contents, extras, splits)


def _as_dict_of_lists(messages: Sequence[Any], fields: tuple[str, str]) -> Any:
    """Converts a list of Python dicts as the readers of files do."""
    speaker, text = fields
    if not all(isinstance(message, Mapping) for message in messages):
        return messages
    if not all(speaker in message for message in messages):
        return dict.fromkeys(messages[0])
    lists: dict[str, list[Any]] = {speaker: [], text: [], EXTRA: []}
    for message in messages:
        others = {name: value for name, value in message.items() if value is not None}
        is_plain = isinstance(message.get(text), (str, bytes, tf.Tensor))
        lists[speaker].append(others.pop(speaker))
        lists[text].append(others.pop(text) if is_plain else "")
        others = others if is_plain else {text: None, **others}
        lists[EXTRA].append(_as_json(others) if others else "")
    return lists


def _read_field(
    messages: Mapping[str, Any], name: str, key: str, fields: tuple[str, str], batched: bool
) -> tf.RaggedTensor:
    value = messages[name]
    column = None if holds_messages(value) and len(value) else to_tensor(value, tf.string)
    if (
        column is None
        or column.shape.rank not in (batched, batched + 1)
        or (name in (*fields, EXTRA) and column.dtype != tf.string)
    ):
        raise ConfigError(
            f"{key}[{name!r}] must hold one string for each message. Give tool calls and "
            f"other nested fields as JSON text, as tfpp.read does in {key}[{EXTRA!r}]."
        )
    return as_lists(column[..., None] if column.shape.rank == batched else column, batched)


def as_lists(column: Tensor, batched: bool) -> tf.RaggedTensor:
    """Returns a list for each example."""
    if is_ragged(column):
        return column.with_row_splits_dtype(tf.int64)
    shape = tf.shape(column if batched else column[None], tf.int64)
    return ragged(tf.reshape(column, [-1]), tf.range(shape[0] + 1) * shape[1])
