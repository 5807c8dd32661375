"""Ops that make chats of the other forms that data sets have."""

from __future__ import annotations

from collections.abc import Mapping

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.graph.tensors import ragged, take_rows
from tfpp.op import Features, Map, Tensor, check_keys, example_rank, is_batched, read_text, register
from tfpp.ops.chat.compiled import first_of
from tfpp.ops.chat.messages import as_lists, flat_keys, nested, read_columns
from tfpp_registry import ConfigError

_SHAREGPT_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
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

    "human" becomes "user" and "gpt" "assistant". `roles` adds further such pairs. Any other speaker
    that is not a role already is an error, since its turns would not count for the loss.
    """
    check_keys([inkey, outkey])
    if not isinstance(roles or {}, Mapping) or not all(
        isinstance(name, str) for pair in (roles or {}).items() for name in pair
    ):
        raise ConfigError(f"roles must be a dict such as {{'bot': 'assistant'}}, not {roles!r}.")
    names = {**_SHAREGPT_ROLES, **(roles or {})}
    fields = ("from", "value")
    flat = flat_keys(inkey, fields)

    def convert(data: Features) -> Features:
        turns = nested(data, inkey, flat)
        columns, splits = read_columns(turns, inkey, fields, batched=is_batched())
        speakers = columns.pop("from")
        matches = speakers[:, None] == list(names)
        is_unknown = ~tf.reduce_any(matches, 1)
        speaker = first_of(speakers, is_unknown)
        message = ["A turn is from `", speaker, "`. Give its role in from_sharegpt(roles={...})."]
        role = tf.gather(list(names.values()), tf.argmax(matches, 1))
        role = require(~tf.reduce_any(is_unknown), message, role)
        columns.update(role=role, content=columns.pop("value"))
        return {outkey: {name: _as_feature(ragged(x, splits)) for name, x in columns.items()}}

    return Map(convert, reads=[inkey, *flat], writes=[outkey], batchable=True)


@register("to_messages")
def to_messages(
    prompt: str | None = "prompt",
    completion: str | None = "completion",
    *,
    system: str | None = None,
    outkey: str = "messages",
) -> Map:
    """Makes a chat of the features that it names: the user's prompt, then the assistant's answer.

    Each is a text, or itself a list of messages. `completion=None` leaves the answer out, and
    `prompt=None` is for a completion that holds the whole chat. `system` names a system prompt,
    which examples that have an empty one go without.
    """
    keys = {"system": system, "user": prompt, "assistant": completion}
    given = {role: key for role, key in keys.items() if key is not None}
    check_keys([*given.values(), outkey])
    if prompt is None and completion is None:
        raise ConfigError("name a prompt, a completion or both.")
    repeats = (
        f"`{completion}` starts with a question although `{prompt}` ends with one. If it holds the "
        "whole chat, pass prompt=None to to_messages."
    )

    def convert(data: Features) -> Features:
        parts = [_messages(data, key, role) for role, key in given.items()]
        if prompt is not None and completion is not None:
            asks = _role_at(*parts[-2], last=True) == "user"
            first = _role_at(*parts[-1], last=False)
            asks_again = asks & ((first == "user") | (first == "system"))
            parts[0] = parts[0][0], require(~tf.reduce_any(asks_again), [repeats], parts[0][1])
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

    reads = [name for key in given.values() for name in (key, *flat_keys(key))]
    return Map(convert, reads=reads, writes=[outkey], batchable=True)


def _role_at(columns: Mapping[str, tf.Tensor], splits: tf.Tensor, *, last: bool) -> tf.Tensor:
    """Returns the role of each chat's first or last message, or "" if it has none."""
    places = tf.where(splits[:-1] < splits[1:], splits[1:] if last else splits[:-1] + 1, 0)
    return tf.gather(tf.concat([[""], columns["role"]], 0), places)


def _messages(data: Features, key: str, role: str) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    value = nested(data, key, flat_keys(key))
    is_list = isinstance(value, (list, tuple)) and any(isinstance(v, Mapping) for v in value)
    if is_list or isinstance(value, Mapping):
        return read_columns(value, key, ("role", "content"), batched=is_batched())
    text = read_text(data, key)
    if example_rank(text, key) != 0:
        raise ConfigError(f"{key!r} must be one text for each example, or a list of messages.")
    rows = as_lists(text[..., None], is_batched())
    if role == "system":
        rows = tf.ragged.boolean_mask(rows, rows.with_values(rows.values != ""))
    return {"role": tf.fill(tf.shape(rows.values), role), "content": rows.values}, rows.row_splits


def _as_feature(rows: tf.RaggedTensor) -> Tensor:
    return rows if is_batched() else rows.values
