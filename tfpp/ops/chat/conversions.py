"""Ops that make chats of the other forms that data sets have."""

from __future__ import annotations

from collections.abc import Mapping

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.graph.tensors import is_ragged
from tfpp.op import Features, Map, check_keys, example_rank, is_batched, read, register
from tfpp.ops.chat import turns
from tfpp.ops.chat.messages import FIELDS, SHAREGPT_FIELDS, Turns, flat_keys, holds_messages, nested
from tfpp_registry import ConfigError


@register("from_sharegpt")
def from_sharegpt(
    inkey: str = "conversations",
    outkey: str = "messages",
    *,
    roles: Mapping[str, str] | None = None,
    system: str | None = "system",
) -> Map:
    """Turns ShareGPT's `from` and `value` into the messages that `chat` takes.

    The input is a list of turns, or a single one. "human" becomes "user" and "gpt" "assistant".
    A "function_call" becomes the assistant's tool call, and an "observation" the tool's reply.
    `roles` adds further such pairs. Any other speaker that is not a role already is an error, since
    its turns would not count for the loss.

    If the data has the feature that `system` names, its text opens the chat as a system message,
    unless it is empty or the first turn says the same.
    """
    check_keys([inkey, outkey])
    if not isinstance(roles or {}, Mapping) or not all(
        isinstance(name, str) for pair in (roles or {}).items() for name in pair
    ):
        raise ConfigError(f"roles must be a dict such as {{'bot': 'assistant'}}, not {roles!r}.")
    names = {**turns.SHAREGPT_ROLES, **(roles or {})}

    def convert(data: Features) -> Features:
        value = nested(data, inkey, SHAREGPT_FIELDS)
        chats = turns.sharegpt_turns(value, inkey, names)
        if turns.has_optional(data, system, "system"):
            prompts = turns.texts_in(data, str(system))
            # A lone answer, such as `chosen`, continues a chat that has the prompt already.
            is_answer = turns.at_edge(chats.roles, chats.row_splits) == "assistant"
            prompts = tf.where(is_answer & (inkey != "conversations"), "", prompts)
            chats = turns.with_system_prompt(prompts, chats)
        return {outkey: turns.as_feature(chats)}

    reads = [inkey, *flat_keys(inkey, SHAREGPT_FIELDS), system]
    return Map(convert, reads=reads, writes=[outkey], batchable=True)


@register("from_alpaca")
def from_alpaca(
    instruction: str = "instruction",
    input: str | None = "input",
    output: str | None = "output",
    *,
    system: str | None = "system",
    history: str | None = "history",
    outkey: str = "messages",
) -> Map:
    """Makes the messages that `chat` takes of Alpaca's `instruction`, `input` and `output`.

    The user says the instruction, and on the next line the input, if that is not empty. The
    assistant answers with the output; `output=None` leaves it out. If the data has them, `system`
    is a system prompt, and `history` a list of earlier pairs of a question and an answer.
    """
    keys = [key for key in (instruction, input, output, system, history) if key is not None]
    check_keys([*keys, outkey])

    def convert(data: Features) -> Features:
        question = turns.texts_in(data, instruction)
        if turns.has_optional(data, input, "input"):
            more = turns.texts_in(data, str(input))
            question += tf.where((question == "") | (more == ""), "", "\n") + more
        parts = []
        if turns.has_optional(data, system, "system"):
            parts.append(turns.turns_of(turns.texts_in(data, str(system)), "system"))
        if turns.has_optional(data, history, "history"):
            parts += _earlier_turns(data, str(history))
        parts.append(turns.turns_of(question, "user"))
        if output is not None:
            parts.append(turns.turns_of(turns.texts_in(data, output), "assistant"))
        return {outkey: turns.as_feature(turns.joined(parts), with_extra=False)}

    return Map(convert, reads=keys, writes=[outkey], batchable=True)


@register("to_messages")
def to_messages(
    prompt: str | None = "prompt",
    completion: str | None = "completion",
    *,
    system: str | None = None,
    outkey: str = "messages",
) -> Map:
    """Makes a chat of the features that it names: the user's prompt, then the assistant's answer.

    Each is a text, a message or a list of messages, which may be ShareGPT's. `completion=None`
    leaves the answer out, and `prompt=None` is for a completion that holds the whole chat. `system`
    names a system prompt, which examples that have an empty one go without.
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
        parts = [turns.turns_in(data, key, role) for role, key in given.items()]
        chats = turns.joined(parts)
        if prompt is not None and completion is not None:
            asks = turns.at_edge(parts[-2].roles, parts[-2].row_splits, last=True) == "user"
            asks_again = tf.reduce_any(asks & turns.opens_chat(parts[-1]))
            chats = chats._replace(roles=require(~asks_again, [repeats], chats.roles))
        has_extra = any(_has_other_fields(data, key) for key in given.values())
        return {outkey: turns.as_feature(chats, with_extra=has_extra)}

    reads = [name for key in given.values() for name in turns.keys_of(key)]
    return Map(convert, reads=reads, writes=[outkey], batchable=True)


def _has_other_fields(data: Features, key: str) -> bool:
    """Whether a feature can hold more than roles and texts."""
    value = nested(data, key, (*FIELDS, *SHAREGPT_FIELDS))
    if isinstance(value, Mapping):
        return value.keys() != set(FIELDS)
    return holds_messages(value) and not all(
        message.keys() == set(FIELDS) and isinstance(message["content"], str) for message in value
    )


def _earlier_turns(data: Features, key: str) -> list[Turns]:
    """Reads Alpaca's history. A list that is always empty has no axis for the pairs."""
    pairs = read(data, key)
    not_pairs = f"{key!r} must be a list of pairs, each a question and its answer."
    if example_rank(pairs, key) not in (1, 2):
        raise ConfigError(not_pairs)
    if example_rank(pairs, key) == 1:
        if pairs.dtype != tf.string:
            return []
        pairs = pairs[..., None]
    pairs = pairs if is_batched() else pairs[None]
    pairs = pairs if is_ragged(pairs) else tf.RaggedTensor.from_tensor(pairs)
    rows = pairs.values if is_ragged(pairs.values) else tf.RaggedTensor.from_tensor(pairs.values)
    texts = require(tf.reduce_all(rows.row_lengths() == 2), [not_pairs], rows.values)
    roles = tf.gather(["user", "assistant"], tf.range(tf.size(texts)) % 2)
    return [Turns(roles, texts, tf.zeros_like(texts), 2 * tf.cast(pairs.row_splits, tf.int64))]
