"""Makes the pieces of a batch of chats by calling Python from the graph, one chat at a time."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.ops.chat.jinja.template import RenderError
from tfpp.ops.chat.messages.batch import ChatBatch, MessageBatch
from tfpp.ops.chat.messages.conversation import (
    EXTRA,
    SYSTEM_ROLES,
    ChatError,
    Conversation,
    decode_json,
    parse_conversation,
)
from tfpp.ops.chat.rendering.control_tokens import MARK, MARK_IN_CHAT
from tfpp.ops.chat.rendering.formatter import ChatFormatter
from tfpp.ops.chat.rendering.omissions import LEAVES_OUT
from tfpp.ops.chat.rendering.pieces import Piece, PieceBatch
from tfpp_registry import ConfigWarning

_KNOWN_ROLES = (*SYSTEM_ROLES, "user", "assistant", "tool")
_MAX_ROLES_IN_ERROR = 12


class PythonRenderer:
    """Renders any chat, but cannot be exported.

    Args:
        formatter: The formatter for chats without tools.
        tool_formatter: The formatter for chats with tools.
        loss: The argument of `chat`.
    """

    def __init__(
        self, formatter: ChatFormatter, tool_formatter: ChatFormatter, *, loss: str
    ) -> None:
        self._formatter, self._tool_formatter, self._loss = formatter, tool_formatter, loss
        self._unreported_placeholders = list(formatter.control_tokens.placeholders)

    def __call__(self, batch: ChatBatch, rows: tf.Tensor | None = None) -> PieceBatch:
        """Renders the chats whose indices are `rows`, or all of them."""
        given = {**batch._asdict(), "inputs": dict(batch.inputs), "rows": rows}
        tensors = {name: value for name, value in given.items() if value is not None}
        structure = tf.nest.map_structure(lambda _: 0, tensors)
        *outputs, error = tf.numpy_function(
            lambda *arrays: self._render(tf.nest.pack_sequence_as(structure, arrays)),
            tf.nest.flatten(tensors),
            [tf.string, tf.bool, tf.bool, tf.int32, tf.string],
            stateful=False,  # This lets an iterator be checkpointed.
        )
        error = tf.reshape(error, [])
        return PieceBatch(*(require(error == "", [error], tf.reshape(x, [-1])) for x in outputs))

    def warn_of_placeholders(self, text: str) -> None:
        """Warns, once for each, of the placeholders that the text of messages spells out."""
        found = [token for token in self._unreported_placeholders if token in text]
        for token in found:
            # Other threads may be reading the list, so it is replaced and not changed.
            self._unreported_placeholders = [t for t in self._unreported_placeholders if t != token]
            warnings.warn(
                f"chat: a message holds {token}, which stays text and is not the model's token. "
                f"If it is a placeholder, pass parse_special={[token]}.",
                ConfigWarning,
                stacklevel=1,
            )

    def _render(self, batch: Mapping[str, Any]) -> list[np.ndarray]:
        """Takes a `ChatBatch`'s fields as arrays. Returns a `PieceBatch`'s, and an error or ""."""
        messages = batch["messages"]
        count = (
            len(messages.row_splits) - 1 if isinstance(messages, MessageBatch) else len(messages)
        )
        pieces: list[Piece] = []
        in_loss, splits, error = [], [0], ""
        try:
            for row in batch.get("rows", range(count)):
                inputs = {name: _decode(texts[row]) for name, texts in batch["inputs"].items()}
                chat = parse_conversation(_take_messages(messages, row), **inputs)
                prompt_size = batch["prompt_sizes"][row] if "prompt_sizes" in batch else 0
                counted = self._choose_counted(chat, prompt_size)
                chat_pieces = self._make_pieces(chat)
                in_loss += [piece.answer in counted for piece in chat_pieces]
                pieces += chat_pieces
                splits.append(len(pieces))
            texts = [piece.text.encode(errors="surrogateescape") for piece in pieces]
        except (ChatError, UnicodeEncodeError, RecursionError) as failure:
            # An exception would reach the user wrapped in a traceback, so an Assert reports this.
            pieces, texts, in_loss, splits = [], [], [], [0]
            error = str(failure).replace('"', "`").replace("'", "`")
        return [
            np.array(texts, object),
            np.array(in_loss, bool),
            np.array([piece.starts_chunk for piece in pieces], bool),
            np.array(splits, np.int32),
            np.array(error.encode(errors="replace"), object),
        ]

    def _choose_counted(self, chat: Conversation, prompt_size: int) -> set[int]:
        """Returns the numbers of the messages whose answers count for the loss."""
        roles = [message["role"] for message in chat.messages]
        answers = [number for number, role in enumerate(roles) if role == "assistant"]
        is_prompt = self._formatter.template.variables["add_generation_prompt"]
        has_unknown_last_role = len(roles) > 1 and roles[-1] not in _KNOWN_ROLES
        if has_unknown_last_role and not (answers or is_prompt or self._loss == "all"):
            raise ChatError(
                f"A chat ends with the role `{roles[-1]}` and has no assistant, so nothing in it "
                "would count for the loss. Give answers the role `assistant`."
            )
        first = max([prompt_size, *answers]) if self._loss == "last" else prompt_size
        return set(range(first, len(roles))) - chat.zero_weight

    def _make_pieces(self, chat: Conversation) -> list[Piece]:
        formatter = self._tool_formatter if "tools" in chat.variables else self._formatter
        try:
            pieces = formatter.make_pieces(chat)
        except RenderError as error:
            raise ChatError(_explain_failure(str(error).rstrip("."), chat)) from None
        if formatter.control_tokens.protected:
            chat_text = "\0".join(piece.text for piece in pieces if piece.source)
            if MARK in chat_text:
                raise ChatError(MARK_IN_CHAT)
            self.warn_of_placeholders(chat_text)
        return pieces


def _explain_failure(cause: str, chat: Conversation) -> str:
    roles = [message["role"] for message in chat.messages]
    if len(roles) > _MAX_ROLES_IN_ERROR:
        roles[_MAX_ROLES_IN_ERROR:] = ["..."]
    fix = ""
    # A cause with a second sentence names its own fix.
    if cause.startswith(LEAVES_OUT) and "." not in cause:
        fix = " Pass a template= that shows it, or remove it from the data."
    return f"The chat template {cause}.{fix} The roles were: {', '.join(roles)}."


def _take_messages(messages: MessageBatch | Sequence[bytes], row: int) -> Any:
    """Returns one chat's messages, as a list of dicts or as JSON text."""
    if not isinstance(messages, MessageBatch):
        return _decode(messages[row])
    result = []
    for index in range(messages.row_splits[row], messages.row_splits[row + 1]):
        role, content, extra = (_decode(vector[index]) for vector in messages.vectors)
        others = decode_json(extra, f"The field {EXTRA}") or {}
        if not isinstance(others, dict):
            raise ChatError(f"The field {EXTRA} must be a JSON object.")
        result.append({"role": role, "content": content, **others})
    return result


def _decode(value: bytes) -> str:
    return value.decode(errors="surrogateescape")
