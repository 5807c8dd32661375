"""The form of a batch of chats in the graph, and the ways to combine and change such batches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Callable, NamedTuple

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.graph.ranges import to_row_splits
from tfpp.graph.tensors import take_rows
from tfpp.ops.chat.messages import json_text
from tfpp.ops.chat.messages.conversation import SYSTEM_ROLES, TWO_SYSTEM_PROMPTS


class MessageBatch(NamedTuple):
    """The messages of several chats, end to end.

    Attributes:
        roles, contents: A string for each message.
        extras: For each message, "" or a JSON object of its other fields. Content that is not a
            plain string is in there too.
        row_splits: Where each chat's messages start, and where the last ones end, as int64.
    """

    roles: tf.Tensor
    contents: tf.Tensor
    extras: tf.Tensor
    row_splits: tf.Tensor

    @property
    def vectors(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        return self.roles, self.contents, self.extras

    def count_messages(self) -> tf.Tensor:
        return self.row_splits[1:] - self.row_splits[:-1]

    def take_first(self, vector: tf.Tensor) -> tf.Tensor:
        """Returns the string in `vector` of each chat's first message, or "" if it has none."""
        return self._take(vector, self.row_splits[:-1] + 1)

    def take_last(self, vector: tf.Tensor) -> tf.Tensor:
        return self._take(vector, self.row_splits[1:])

    def _take(self, vector: tf.Tensor, indices_from_1: tf.Tensor) -> tf.Tensor:
        indices = tf.where(self.count_messages() > 0, indices_from_1, 0)
        return tf.gather(tf.concat([[""], vector], 0), indices)

    def keep_chats(self, condition: tf.Tensor) -> MessageBatch:
        """Empties the chats for which `condition` is false."""
        counts = self.count_messages()
        kept = tf.where(tf.repeat(condition, counts))
        roles, contents, extras = (tf.gather_nd(vector, kept) for vector in self.vectors)
        splits = to_row_splits(counts * tf.cast(condition, tf.int64))
        return MessageBatch(roles, contents, extras, splits)


class ChatBatch(NamedTuple):
    """Everything that the template gets for several chats.

    Attributes:
        messages: The messages, or else a JSON text of them for each chat.
        inputs: Further arguments of `parse_conversation`, such as "tools", as a text for each chat.
        prompt_sizes: How many messages at the start of each chat must not count for the loss.
    """

    messages: MessageBatch | tf.Tensor
    inputs: Mapping[str, tf.Tensor]
    prompt_sizes: tf.Tensor | None = None

    def map_texts(self, change: Callable[[tf.Tensor], tf.Tensor]) -> ChatBatch:
        """Applies a function to every string that may hold a message's text, JSON included."""
        old = self.messages
        if not isinstance(old, MessageBatch):
            return self._replace(messages=change(old))
        new = old._replace(contents=change(old.contents), extras=change(old.extras))
        return self._replace(messages=new)


def make_messages(texts: tf.Tensor, role: str) -> MessageBatch:
    """Returns a chat of one message for each text. An empty system prompt gives no message."""
    is_kept = texts != "" if role == "system" else tf.ones_like(texts, tf.bool)
    kept = tf.gather_nd(texts, tf.where(is_kept))
    splits = to_row_splits(tf.cast(is_kept, tf.int64))
    return MessageBatch(tf.fill(tf.shape(kept), role), kept, tf.zeros_like(kept), splits)


def stack_chats(batches: Sequence[MessageBatch]) -> MessageBatch:
    """Returns one batch with the chats of all the batches."""
    vectors = zip(*(batch.vectors for batch in batches))
    roles, contents, extras = (tf.concat(parts, 0) for parts in vectors)
    counts = tf.concat([batch.count_messages() for batch in batches], 0)
    return MessageBatch(roles, contents, extras, to_row_splits(counts))


def join_chats(parts: Sequence[MessageBatch]) -> MessageBatch:
    """Joins batches of equal size chat by chat, so that each chat has its parts in order."""
    stacked, count = stack_chats(parts), tf.size(parts[0].row_splits) - 1
    order = tf.reshape(tf.range(count)[:, None] + count * tf.range(len(parts)), [-1])
    roles, contents, extras = (take_rows(v, stacked.row_splits, order) for v in stacked.vectors)
    splits = roles.row_splits[:: len(parts)]
    return MessageBatch(roles.values, contents.values, extras.values, splits)


def is_question_repeated(prompt: MessageBatch, answer: MessageBatch) -> tf.Tensor:
    """Returns whether each prompt ends with a question, and its answer starts like a whole chat."""
    starts_chat = _is_one_of(answer.take_first(answer.roles), ("user", *SYSTEM_ROLES))
    return (prompt.take_last(prompt.roles) == "user") & starts_chat


def prepend_system_prompt(prompts: tf.Tensor, chats: MessageBatch) -> MessageBatch:
    """Opens each chat with its prompt, unless that is empty or the chat opens with it already."""
    has_own = chats.take_first(chats.roles) == "system"
    is_repeated = has_own & (chats.take_first(chats.contents) == prompts)
    return join_chats([make_messages(tf.where(is_repeated, "", prompts), "system"), chats])


def fill_in_system_prompt(prompts: tf.Tensor, chats: MessageBatch) -> MessageBatch:
    """Opens each chat that has no system message with its prompt, and fails if it has another."""
    roles, texts, extras = map(chats.take_first, chats.vectors)
    has_own = _is_one_of(roles, SYSTEM_ROLES)
    has_parts, parts, _ = json_text.take_text_parts(extras, several=True)
    is_same = tf.strings.strip(tf.where(has_parts, parts, texts)) == tf.strings.strip(prompts)
    differs = has_own & ~is_same & (prompts != "")
    prompts = require(~tf.reduce_any(differs), [TWO_SYSTEM_PROMPTS], prompts)
    # A chat with no messages stays empty, so that it is still refused.
    missing = tf.where(has_own | (chats.count_messages() == 0), "", prompts)
    return join_chats([make_messages(missing, "system"), chats])


def _is_one_of(roles: tf.Tensor, choices: Sequence[str]) -> tf.Tensor:
    return tf.reduce_any(roles[:, None] == choices, 1)
