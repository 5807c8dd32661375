"""Reads chats from the features that an op sees, and writes them back.

tfpp's readers give a list of messages as a dict of the lists "role", "content" and "extra". A
TFRecord has the same lists as flat features, such as "messages/role". A caller in Python may also
give a list of dicts, or one JSON text.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.graph.tensors import is_ragged, ragged, to_tensor
from tfpp.op import Features, Tensor, example_rank, is_batched, read_text
from tfpp.ops.chat.messages import json_text
from tfpp.ops.chat.messages.batch import (
    ChatBatch,
    MessageBatch,
    fill_in_system_prompt,
    make_messages,
)
from tfpp.ops.chat.messages.conversation import EXTRA, TEMPLATE_INPUTS
from tfpp.ops.chat.messages.vectors import first_where
from tfpp_registry import ConfigError
from tfpp_registry.errors import UnknownNameError, missing_key

# The names of a message's speaker and text.
FIELDS = ("role", "content")
SHAREGPT_FIELDS = ("from", "value")
ANY_FIELDS = (*FIELDS, *SHAREGPT_FIELDS)

_CALL = "function_call"
SHAREGPT_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", _CALL)},
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "model"), "assistant"),
    **dict.fromkeys(("observation", "function_response"), "tool"),
}
_NO_CHAT_FIX = (
    "Name the feature that holds the messages with inkey=. For other data, put an op before chat: "
    "from_sharegpt for `conversations`, from_alpaca for `instruction` and `output`, or to_messages "
    "for a prompt and a completion."
)


def message_keys(key: str, fields: Sequence[str] = ANY_FIELDS) -> list[str]:
    """Returns `key` and the flat features that may stand for it, all of which an op reads."""
    return [key, *_flat_keys(key, fields)]


def _flat_keys(key: str, fields: Sequence[str]) -> dict[str, str]:
    return {f"{key}/{name}": name for name in (*fields, EXTRA, "weight", "tool_calls")}


def get_nested(data: Features, key: str, fields: Sequence[str] = ANY_FIELDS) -> Any:
    """Returns the feature `key`, or else a dict of the flat features that stand for it."""
    if key in data:
        return data[key]
    if parts := {
        name: data[flat] for flat, name in _flat_keys(key, fields).items() if flat in data
    }:
        return parts
    raise missing_key(key, data)


def has_optional(data: Features, key: str | None, default: str) -> bool:
    """Returns whether there is a feature to read. It may be missing only under its default name."""
    if key not in (None, default) and key not in data:
        raise missing_key(key, data)
    return key is not None and data.get(key) is not None


def has_objects(value: Any) -> bool:
    """Returns whether a feature is made of objects such as messages, and not of plain texts."""
    if isinstance(value, (list, tuple)):
        return not value or any(map(has_objects, value))
    return isinstance(value, Mapping)


def read_chats(data: Features, key: str, system: str | None) -> ChatBatch:
    """Reads the messages under `key`, with the system prompt and the template's other inputs."""
    if not any(name in data for name in message_keys(key, FIELDS)):
        # A list of the features here would mislead, since readers drop those that no op reads.
        error = UnknownNameError(f"there is no feature {key!r}. {_NO_CHAT_FIX}")
        error.feature = key
        raise error
    value, inputs = get_nested(data, key, FIELDS), read_template_inputs(data)
    prompts = None
    if has_optional(data, system, "system"):
        prompts = _as_one_text_each(data[str(system)])
        if prompts is None:
            raise ConfigError(
                f"{system!r} must be one text for each chat, its system prompt. If it is something "
                "else, pass system=None."
            )
    if (json_texts := _as_one_text_each(value)) is not None:
        # Only Python can look into these, so it adds the system prompt too.
        return ChatBatch(json_texts, inputs if prompts is None else {**inputs, "system": prompts})
    chats = read_messages(value, key)
    return ChatBatch(chats if prompts is None else fill_in_system_prompt(prompts, chats), inputs)


def _as_one_text_each(value: Any) -> tf.Tensor | None:
    """Returns a vector with each example's one string, or None if the feature is anything else."""
    texts = None if has_objects(value) else to_tensor(value, tf.string)
    if texts is None or texts.dtype != tf.string or texts.shape.rank != _batch_rank():
        return None
    return tf.reshape(texts, [-1])


def read_template_inputs(data: Features) -> dict[str, tf.Tensor]:
    """Returns those of `TEMPLATE_INPUTS` that the data has, as a JSON text for each chat."""
    inputs = {}
    for name in TEMPLATE_INPUTS:
        value = data.get(name)
        if value is None:
            continue
        if has_objects(value) and not any(map(tf.is_tensor, tf.nest.flatten(value))):
            value = [_to_json(item) for item in value] if is_batched() else _to_json(value)
        texts = None if isinstance(value, Mapping) else to_tensor(value, tf.string)
        if texts is None or texts.dtype != tf.string or texts.shape.rank > _batch_rank() + 1:
            raise ConfigError(
                f"{name!r} must be JSON text. Read it as that, with --fields {name}:json."
            )
        if texts.shape.rank > _batch_rank():  # Each chat has a list of JSON texts.
            items = _as_lists(texts)
            items = items.with_values(tf.where(items.values == "", "null", items.values))
            texts = "[" + tf.strings.reduce_join(items, 1, separator=",") + "]"
        inputs[name] = tf.reshape(texts, [-1])
    return inputs


def read_one_text(data: Features, key: str) -> tf.Tensor:
    """Returns a vector with the feature's one text for each example."""
    text = read_text(data, key)
    if example_rank(text, key) != 0:
        raise ConfigError(f"{key!r} must be one text for each example, or a list of messages.")
    return tf.reshape(text, [-1])


def read_text_or_messages(data: Features, key: str, role: str) -> MessageBatch:
    """Reads a feature that holds messages, ShareGPT's turns, or a text that `role` says."""
    value = get_nested(data, key)
    if not has_objects(value):
        return make_messages(read_one_text(data, key), role)
    first = value if isinstance(value, Mapping) else next(iter(value), {})
    if "from" in first and "role" not in first:
        return read_sharegpt(value, key, SHAREGPT_ROLES)
    return read_messages(value, key)


def read_sharegpt(value: Any, key: str, role_by_speaker: Mapping[str, str]) -> MessageBatch:
    """Reads ShareGPT's turns as messages. `key` only names the feature in errors."""
    speakers, texts, extras, splits = read_messages(value, key, SHAREGPT_FIELDS)
    matches = speakers[:, None] == list(role_by_speaker)
    is_unknown = ~tf.reduce_any(matches, 1)
    speaker = first_where(speakers, is_unknown)
    message = ["A turn is from `", speaker, "`. Give its role in from_sharegpt(roles={...})."]
    roles = tf.gather(list(role_by_speaker.values()), tf.argmax(matches, 1))
    roles = require(~tf.reduce_any(is_unknown), message, roles)
    is_call = roles == _CALL
    # A value that is no string is among the extra fields, and needs its new name there.
    extras = tf.where(
        is_call,
        json_text.rename_field(extras, "value", "tool_calls"),
        json_text.rename_field(extras, "value", "content"),
    )
    extras = json_text.add_field(extras, "tool_calls", tf.where(is_call, texts, ""))
    roles, contents = tf.where(is_call, "assistant", roles), tf.where(is_call, "", texts)
    return MessageBatch(roles, contents, extras, splits)


def read_messages(value: Any, key: str, fields: tuple[str, str] = FIELDS) -> MessageBatch:
    """Reads a list of messages for each example, or a single message.

    Args:
        value: The feature.
        key: Its name, for errors.
        fields: The names of the speaker and the text. Any other field goes into the extras.
    """
    if isinstance(value, (list, tuple)) and not is_batched():
        value = _as_dict_of_lists(value, fields)
    if not isinstance(value, Mapping) or not value.keys() >= set(fields):
        found = list(value) if isinstance(value, Mapping) else []
        has = f", but has {found}" if found else ""
        fix = "Use to_messages to make a chat of plain texts"
        if set(SHAREGPT_FIELDS) <= set(found):
            fix = f"Put from_sharegpt({key!r}) first"
        raise ConfigError(f"{key!r} must be a dict with the lists {list(fields)}{has}. {fix}.")
    lists = {name: _read_field(value[name], name, key, fields) for name in value}
    splits = lists[fields[0]].row_splits
    is_even = tf.reduce_all([tf.reduce_all(splits == rows.row_splits) for rows in lists.values()])
    splits = require(is_even, [f"The lists in {key!r} differ in length."], splits)
    with tf.control_dependencies([splits]):
        vectors = {name: tf.identity(rows.values) for name, rows in lists.items()}
    roles, contents = (vectors.pop(name) for name in fields)
    extras = vectors.pop(EXTRA) if EXTRA in vectors else tf.zeros_like(roles)
    for name, vector in vectors.items():
        extras = json_text.add_field(extras, name, vector)
    return MessageBatch(roles, contents, extras, splits)


def to_feature(chats: MessageBatch, *, with_extra: bool = True) -> dict[str, Tensor]:
    """Returns the messages as tfpp's readers would give them."""
    names = (*FIELDS, EXTRA) if with_extra else FIELDS
    return {
        name: ragged(vector, chats.row_splits) if is_batched() else vector
        for name, vector in zip(names, chats.vectors)
    }


def _as_dict_of_lists(messages: Sequence[Any], fields: tuple[str, str]) -> Any:
    """Converts a list of Python dicts as the readers do, or returns what the caller will refuse."""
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
        lists[EXTRA].append(_to_json(others) if others else "")
    return lists


def _read_field(value: Any, name: str, key: str, fields: tuple[str, str]) -> tf.RaggedTensor:
    values = None if has_objects(value) and len(value) else to_tensor(value, tf.string)
    if (
        values is None
        or values.shape.rank not in (_batch_rank(), _batch_rank() + 1)
        or (name in (*fields, EXTRA) and values.dtype != tf.string)
    ):
        raise ConfigError(
            f"{key}[{name!r}] must hold one string for each message. Give tool calls and "
            f"other nested fields as JSON text, as tfpp.read does in {key}[{EXTRA!r}]."
        )
    is_single_message = values.shape.rank == _batch_rank()
    return _as_lists(values[..., None] if is_single_message else values)


def _as_lists(values: Tensor) -> tf.RaggedTensor:
    """Returns a ragged batch with a list for each example, also if there is just one example."""
    if is_ragged(values):
        return values.with_row_splits_dtype(tf.int64)
    shape = tf.shape(values if is_batched() else values[None], tf.int64)
    return ragged(tf.reshape(values, [-1]), tf.range(shape[0] + 1) * shape[1])


def _batch_rank() -> int:
    return 1 if is_batched() else 0


def _to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
