"""Ops that make chats of the other forms that data sets have."""

from __future__ import annotations

from collections.abc import Mapping

import tensorflow as tf

from tfpp.graph.tensors import ragged, take_rows
from tfpp.op import Features, Map, Tensor, check_keys, example_rank, is_batched, read_text, register
from tfpp.ops.chat.messages import as_lists, read_columns
from tfpp_registry import ConfigError
from tfpp_registry.errors import missing_key

_SHAREGPT_ROLES = {
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "model"), "assistant"),
}


@register("from_sharegpt")
def from_sharegpt(
    inkey: str = "conversations",
    outkey: str = "messages",
    *,
    roles: Mapping[str, str] | None = None,
) -> Map:
    """Turns ShareGPT's `from` and `value` into the `role` and `content` that `chat` takes.

    "human" becomes "user" and "gpt" "assistant". `roles` adds further such pairs.
    """
    check_keys([inkey, outkey])
    if not isinstance(roles or {}, Mapping) or not all(
        isinstance(name, str) for pair in (roles or {}).items() for name in pair
    ):
        raise ConfigError(f"roles must be a dict such as {{'bot': 'assistant'}}, not {roles!r}.")
    names = {**_SHAREGPT_ROLES, **(roles or {})}

    def convert(data: Features) -> Features:
        if inkey not in data:
            raise missing_key(inkey, data)
        columns, splits = read_columns(data[inkey], inkey, ("from", "value"), batched=is_batched())
        speakers = role = columns.pop("from")
        for speaker, name in names.items():
            role = tf.where(speakers == speaker, name, role)
        columns.update(role=role, content=columns.pop("value"))
        return {outkey: {name: _as_feature(ragged(x, splits)) for name, x in columns.items()}}

    return Map(convert, reads=[inkey], writes=[outkey], batchable=True)


@register("to_messages")
def to_messages(
    prompt: str = "prompt",
    completion: str | None = "completion",
    *,
    system: str | None = None,
    outkey: str = "messages",
) -> Map:
    """Makes a chat of the features that it names: the user's prompt, then the assistant's answer.

    Each is a text, or itself a list of messages. `completion=None` leaves the answer out. `system`
    names a system prompt, which examples that have an empty one go without.
    """
    keys = {"system": system, "user": prompt, "assistant": completion}
    given = {role: key for role, key in keys.items() if key is not None}
    check_keys([*given.values(), outkey])

    def convert(data: Features) -> Features:
        parts = [_messages(data, key, role) for role, key in given.items()]
        counts = [tf.size(splits) - 1 for _, splits in parts]
        sizes = tf.concat([splits[1:] - splits[:-1] for _, splits in parts], 0)
        bounds = tf.cumsum(tf.concat([tf.zeros([1], tf.int64), sizes], 0))
        # Each example's row of the first part, then its row of the second, and so on.
        order = tf.reshape(tf.range(counts[0])[:, None] + counts[0] * tf.range(len(parts)), [-1])
        result = {}
        for name in dict.fromkeys(name for columns, _ in parts for name in columns):
            like = next(columns[name] for columns, _ in parts if name in columns)
            values = [c.get(name, tf.zeros_like(c["role"], like.dtype)) for c, _ in parts]
            rows = take_rows(tf.concat(values, 0), bounds, order)
            result[name] = _as_feature(ragged(rows.values, rows.row_splits[:: len(parts)]))
        return {outkey: result}

    return Map(convert, reads=list(given.values()), writes=[outkey], batchable=True)


def _messages(data: Features, key: str, role: str) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    if isinstance(data.get(key), Mapping):
        return read_columns(data[key], key, ("role", "content"), batched=is_batched())
    text = read_text(data, key)
    if example_rank(text, key) != 0:
        raise ConfigError(f"{key!r} must be one text for each example, or a list of messages.")
    rows = as_lists(text[..., None], is_batched())
    if role == "system":
        rows = tf.ragged.boolean_mask(rows, rows.with_values(rows.values != ""))
    return {"role": tf.fill(tf.shape(rows.values), role), "content": rows.values}, rows.row_splits


def _as_feature(rows: tf.RaggedTensor) -> Tensor:
    return rows if is_batched() else rows.values
