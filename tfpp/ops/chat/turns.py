"""Builds the messages of a batch of chats from other features, in the graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.graph.tensors import ragged, take_rows
from tfpp.op import Features, Tensor, example_rank, is_batched, read_text
from tfpp.ops.chat import json_text
from tfpp.ops.chat.compiled import first_of
from tfpp.ops.chat.conversation import SYSTEM_ROLES, TWO_SYSTEM_PROMPTS
from tfpp.ops.chat.messages import (
    EXTRA,
    FIELDS,
    SHAREGPT_FIELDS,
    Turns,
    flat_keys,
    holds_messages,
    nested,
    read_turns,
)
from tfpp_registry import ConfigError
from tfpp_registry.errors import missing_key

_CALL = "function_call"
SHAREGPT_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", _CALL)},
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "model"), "assistant"),
    **dict.fromkeys(("observation", "function_response"), "tool"),
}


def keys_of(key: str) -> list[str]:
    """Returns the features that `turns_in` may read for a key."""
    return [key, *flat_keys(key, (*FIELDS, *SHAREGPT_FIELDS))]


def has_optional(data: Features, key: str | None, default: str) -> bool:
    """Whether there is a feature to read. Only one that the user did not name may be missing."""
    if key not in (None, default) and key not in data:
        raise missing_key(key, data)
    return key is not None and data.get(key) is not None


def turns_in(data: Features, key: str, role: str) -> Turns:
    """Reads a feature that holds messages, ShareGPT's turns, or a text that `role` says."""
    value = nested(data, key, (*FIELDS, *SHAREGPT_FIELDS))
    if not holds_messages(value):
        return turns_of(texts_in(data, key), role)
    first = value if isinstance(value, Mapping) else next(iter(value), {})
    if "from" in first and "role" not in first:
        return sharegpt_turns(value, key, SHAREGPT_ROLES)
    return read_turns(value, key, batched=is_batched())


def texts_in(data: Features, key: str) -> tf.Tensor:
    """Returns a feature's one text for each example."""
    text = read_text(data, key)
    if example_rank(text, key) != 0:
        raise ConfigError(f"{key!r} must be one text for each example, or a list of messages.")
    return tf.reshape(text, [-1])


def turns_of(texts: tf.Tensor, role: str) -> Turns:
    """Returns a message for each text. An empty system prompt is no message."""
    is_kept = texts != "" if role == "system" else tf.ones_like(texts, tf.bool)
    kept = tf.gather_nd(texts, tf.where(is_kept))
    splits = _running_total(tf.cast(is_kept, tf.int64))
    return Turns(tf.fill(tf.shape(kept), role), kept, tf.zeros_like(kept), splits)


def sharegpt_turns(value: object, key: str, roles: Mapping[str, str]) -> Turns:
    """Reads ShareGPT's turns as messages. `roles` has the role of each speaker."""
    speakers, texts, extras, splits = read_turns(value, key, SHAREGPT_FIELDS, batched=is_batched())
    matches = speakers[:, None] == list(roles)
    is_unknown = ~tf.reduce_any(matches, 1)
    speaker = first_of(speakers, is_unknown)
    message = ["A turn is from `", speaker, "`. Give its role in from_sharegpt(roles={...})."]
    names = tf.gather(list(roles.values()), tf.argmax(matches, 1))
    names = require(~tf.reduce_any(is_unknown), message, names)
    is_call = names == _CALL
    # A value that is no string is among the other fields, and needs its new name there.
    extras = tf.where(
        is_call,
        json_text.renamed(extras, "value", "tool_calls"),
        json_text.renamed(extras, "value", "content"),
    )
    extras = json_text.with_field(extras, "tool_calls", tf.where(is_call, texts, ""))
    return Turns(
        tf.where(is_call, "assistant", names), tf.where(is_call, "", texts), extras, splits
    )


def joined(parts: Sequence[Turns]) -> Turns:
    """Returns the chats that have each example's messages of one part after another."""
    count = tf.size(parts[0].row_splits) - 1
    bounds = _running_total(tf.concat([sizes(part) for part in parts], 0))
    order = tf.reshape(tf.range(count)[:, None] + count * tf.range(len(parts)), [-1])
    rows = [take_rows(tf.concat(field, 0), bounds, order) for field in list(zip(*parts))[:3]]
    return Turns(*(field.values for field in rows), rows[0].row_splits[:: len(parts)])  # type: ignore[call-arg]


def with_system_prompt(prompts: tf.Tensor, chats: Turns) -> Turns:
    """Opens each chat with its prompt, unless that is empty or the chat opens with it already."""
    first_role, first_text = (at_edge(field, chats.row_splits) for field in chats[:2])
    is_repeated = (first_role == "system") & (first_text == prompts)
    return joined([turns_of(tf.where(is_repeated, "", prompts), "system"), chats])


def with_missing_system_prompt(prompts: tf.Tensor, chats: Turns) -> Turns:
    """Opens each chat that has no system message with its prompt. Fails if it has another."""
    roles, texts, extras = (at_edge(field, chats.row_splits) for field in chats[:3])
    has_own = tf.reduce_any(roles[:, None] == SYSTEM_ROLES, 1)
    has_parts, parts, _ = json_text.take_text_parts(extras, several=True)
    is_same = tf.strings.strip(tf.where(has_parts, parts, texts)) == tf.strings.strip(prompts)
    differs = has_own & ~is_same & (prompts != "")
    prompts = require(~tf.reduce_any(differs), [TWO_SYSTEM_PROMPTS], prompts)
    # A chat with no messages stays empty, so that it is still refused.
    missing = tf.where(has_own | (sizes(chats) == 0), "", prompts)
    return joined([turns_of(missing, "system"), chats])


def only_where(condition: tf.Tensor, turns: Turns) -> Turns:
    """Empties the chats for which `condition` is false."""
    places = tf.where(tf.repeat(condition, sizes(turns)))
    splits = _running_total(sizes(turns) * tf.cast(condition, tf.int64))
    return Turns(*(tf.gather_nd(field, places) for field in turns[:3]), splits)  # type: ignore[call-arg]


def sizes(turns: Turns) -> tf.Tensor:
    return turns.row_splits[1:] - turns.row_splits[:-1]


def at_edge(values: tf.Tensor, row_splits: tf.Tensor, *, last: bool = False) -> tf.Tensor:
    """Returns a field of each chat's first or last message, or "" if the chat has none."""
    starts, ends = row_splits[:-1], row_splits[1:]
    places = tf.where(starts < ends, ends if last else starts + 1, 0)
    return tf.gather(tf.concat([[""], values], 0), places)


def opens_chat(turns: Turns) -> tf.Tensor:
    """Whether each list of messages starts as a whole chat does, and not with an answer."""
    first = at_edge(turns.roles, turns.row_splits)
    return (first == "user") | (first == "system") | (first == "developer")


def as_feature(turns: Turns, *, with_extra: bool = True) -> dict[str, Tensor]:
    names = (*FIELDS, EXTRA) if with_extra else FIELDS
    return {
        name: ragged(values, turns.row_splits) if is_batched() else values
        for name, values in zip(names, turns)
    }


def _running_total(counts: tf.Tensor) -> tf.Tensor:
    return tf.cumsum(tf.concat([tf.zeros([1], tf.int64), counts], 0))
