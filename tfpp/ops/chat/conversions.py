"""Ops that make the messages that `chat` takes from the other forms that data sets have."""

from __future__ import annotations

from collections.abc import Mapping

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.graph.tensors import is_ragged
from tfpp.op import Features, Map, check_keys, example_rank, is_batched, read, register
from tfpp.ops.chat.messages import features
from tfpp.ops.chat.messages.batch import (
    MessageBatch,
    is_question_repeated,
    join_chats,
    make_messages,
    prepend_system_prompt,
)
from tfpp_registry import ConfigError


@register("from_sharegpt")
def from_sharegpt(
    inkey: str = "conversations",
    outkey: str = "messages",
    *,
    roles: Mapping[str, str] | None = None,
    system: str | None = "system",
) -> Map:
    """Converts a conversation in ShareGPT's form to the messages that `chat` takes.

    ShareGPT's turns have a speaker, `from`, and a text, `value`. The input is a list of turns, or a
    single one. "human" becomes the role "user", and "gpt" becomes "assistant". A "function_call"
    becomes the assistant's tool call, and an "observation" the tool's reply. An unknown speaker is
    an error, since its turns would not count for the loss.

        from_sharegpt(roles={'bot': 'assistant'})

    This turns `[{"from": "human", "value": "Hi"}, {"from": "bot", "value": "Hello"}]` into a user's
    "Hi" and an assistant's "Hello".

    Args:
        roles: The role of each further speaker.
        system: The feature that holds a system prompt, if the data has it. Its text opens the chat,
            unless it is empty or the first turn says the same. To ignore the feature, pass None
            both here and to `chat`.
    """
    check_keys([inkey, outkey])
    given = roles or {}
    if not isinstance(given, Mapping) or not all(
        isinstance(n, str) for n in (*given, *given.values())
    ):
        raise ConfigError(f"roles must be a dict such as {{'bot': 'assistant'}}, not {roles!r}.")
    role_by_speaker = {**features.SHAREGPT_ROLES, **given}

    def convert(data: Features) -> Features:
        value = features.get_nested(data, inkey, features.SHAREGPT_FIELDS)
        chats = features.read_sharegpt(value, inkey, role_by_speaker)
        if features.has_optional(data, system, "system"):
            prompts = features.read_one_text(data, str(system))
            # A lone answer, such as `chosen`, continues a chat that has the prompt already.
            is_answer = chats.take_first(chats.roles) == "assistant"
            prompts = tf.where(is_answer & (inkey != "conversations"), "", prompts)
            chats = prepend_system_prompt(prompts, chats)
        return {outkey: features.to_feature(chats)}

    reads = [*features.message_keys(inkey, features.SHAREGPT_FIELDS), system]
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
    """Converts Alpaca's `instruction`, `input` and `output` to the messages that `chat` takes.

    With the instruction "Add.", the input "1 2" and the output "3", the user says "Add." and on the
    next line "1 2", and the assistant answers "3". Each argument names a feature. The data may lack
    `input`, `system` and `history`.

    Args:
        instruction: The user's request.
        input: A text that follows the request on a new line, unless it is empty.
        output: The assistant's answer. None leaves it out.
        system: A system prompt, which is left out where it is empty. To ignore the feature, pass
            None both here and to `chat`.
        history: A list of earlier pairs of a question and its answer.
    """
    keys = [key for key in (instruction, input, output, system, history) if key is not None]
    check_keys([*keys, outkey])

    def convert(data: Features) -> Features:
        question = features.read_one_text(data, instruction)
        if features.has_optional(data, input, "input"):
            more = features.read_one_text(data, str(input))
            question += tf.where((question == "") | (more == ""), "", "\n") + more
        parts = []
        if features.has_optional(data, system, "system"):
            parts.append(make_messages(features.read_one_text(data, str(system)), "system"))
        if features.has_optional(data, history, "history"):
            parts += _read_history(data, str(history))
        parts.append(make_messages(question, "user"))
        if output is not None:
            parts.append(make_messages(features.read_one_text(data, output), "assistant"))
        return {outkey: features.to_feature(join_chats(parts), with_extra=False)}

    return Map(convert, reads=keys, writes=[outkey], batchable=True)


@register("to_messages")
def to_messages(
    prompt: str | None = "prompt",
    completion: str | None = "completion",
    *,
    system: str | None = None,
    outkey: str = "messages",
) -> Map:
    """Joins a prompt and a completion into the messages that `chat` takes.

    Each argument names a feature, which may hold a text, a message or a list of messages, in
    ShareGPT's form too. The user says a prompt that is a text, and the assistant a completion.

        to_messages('question', 'answer', system='rules')

    This makes a chat of a system message with the text of `rules`, the question and the answer.

    Args:
        prompt: The start of the chat. Pass None if the completion holds the whole chat.
        completion: The rest of the chat. None leaves the answer out.
        system: A system prompt, which is left out where it is empty.
    """
    keys = {"system": system, "user": prompt, "assistant": completion}
    given = {role: key for role, key in keys.items() if key is not None}
    check_keys([*given.values(), outkey])
    if prompt is None and completion is None:
        raise ConfigError("name a prompt, a completion or both.")
    repeated_error = (
        f"`{completion}` starts with a question although `{prompt}` ends with one. If it holds the "
        "whole chat, pass prompt=None to to_messages."
    )

    def convert(data: Features) -> Features:
        parts = [features.read_text_or_messages(data, key, role) for role, key in given.items()]
        chats = join_chats(parts)
        if prompt is not None and completion is not None:
            is_repeated = tf.reduce_any(is_question_repeated(*parts[-2:]))
            chats = chats._replace(roles=require(~is_repeated, [repeated_error], chats.roles))
        has_extra = any(_has_other_fields(data, key) for key in given.values())
        return {outkey: features.to_feature(chats, with_extra=has_extra)}

    reads = [name for key in given.values() for name in features.message_keys(key)]
    return Map(convert, reads=reads, writes=[outkey], batchable=True)


def _has_other_fields(data: Features, key: str) -> bool:
    """Whether a feature can hold more than roles and texts."""
    value = features.get_nested(data, key)
    plain_fields = set(features.FIELDS)
    if isinstance(value, Mapping):
        return value.keys() != plain_fields
    return features.has_objects(value) and not all(
        message.keys() == plain_fields and isinstance(message["content"], str) for message in value
    )


def _read_history(data: Features, key: str) -> list[MessageBatch]:
    """Reads Alpaca's history as one batch of messages, or as none if it is always empty."""
    pairs = read(data, key)
    error = f"{key!r} must be a list of pairs, each a question and its answer."
    if example_rank(pairs, key) not in (1, 2):
        raise ConfigError(error)
    if example_rank(pairs, key) == 1:
        # A list that is always empty has no axis for the pairs, and perhaps no known type.
        if pairs.dtype != tf.string:
            return []
        pairs = pairs[..., None]
    pairs = pairs if is_batched() else pairs[None]
    pairs = pairs if is_ragged(pairs) else tf.RaggedTensor.from_tensor(pairs)
    rows = pairs.values if is_ragged(pairs.values) else tf.RaggedTensor.from_tensor(pairs.values)
    texts = require(tf.reduce_all(rows.row_lengths() == 2), [error], rows.values)
    roles = tf.gather(["user", "assistant"], tf.range(tf.size(texts)) % 2)
    return [
        MessageBatch(roles, texts, tf.zeros_like(texts), 2 * tf.cast(pairs.row_splits, tf.int64))
    ]
