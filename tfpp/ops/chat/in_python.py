"""The pieces of a batch of chats, by running the template itself for each."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.ops.chat.controls import MARK, MARK_IN_CHAT
from tfpp.ops.chat.conversation import ChatError, Conversation, conversation_of, decoded
from tfpp.ops.chat.layout import Formatter, Piece
from tfpp.ops.chat.messages import EXTRA, ChatBatch, Turns
from tfpp.ops.chat.omissions import LEAVES_OUT
from tfpp.ops.chat.template import RenderError
from tfpp.ops.chat.tokenizing import Pieces
from tfpp_registry import ConfigWarning

_ROLES = ("system", "developer", "user", "assistant", "tool")
_MAX_ROLES_SHOWN = 12


class PythonRenderer:
    def __init__(self, formatter: Formatter, with_tools: Formatter, *, loss: str) -> None:
        self._formatter, self._with_tools, self._loss = formatter, with_tools, loss
        self._unreported = list(formatter.controls.placeholders)

    def __call__(self, batch: ChatBatch, rows: tf.Tensor | None = None) -> Pieces:
        """Renders the chats whose indices are `rows`, or all of them."""
        given = {**batch._asdict(), "columns": dict(batch.columns), "rows": rows}
        inputs = {name: value for name, value in given.items() if value is not None}
        structure = tf.nest.map_structure(lambda _: 0, inputs)
        *outputs, error = tf.numpy_function(
            lambda *arrays: self._render(tf.nest.pack_sequence_as(structure, arrays)),
            tf.nest.flatten(inputs),
            [tf.string, tf.bool, tf.bool, tf.int32, tf.string],
            stateful=False,  # which lets an iterator checkpoint
        )
        error = tf.reshape(error, [])
        return Pieces(*(require(error == "", [error], tf.reshape(x, [-1])) for x in outputs))

    def _render(self, inputs: Mapping[str, Any]) -> list[np.ndarray]:
        messages = inputs["messages"]
        count = len(messages.row_splits) - 1 if isinstance(messages, Turns) else len(messages)
        pieces: list[Piece] = []
        in_loss, splits, error = [], [0], ""
        try:
            for row in inputs.get("rows", range(count)):
                columns = {name: _text(texts[row]) for name, texts in inputs["columns"].items()}
                chat = conversation_of(_messages(messages, row), **columns)
                first = inputs["prompt_sizes"][row] if "prompt_sizes" in inputs else 0
                counted = self._counted(chat, first)
                own = self._pieces(chat)
                in_loss += [piece.answer in counted for piece in own]
                pieces += own
                splits.append(len(pieces))
            texts = [piece.text.encode(errors="surrogateescape") for piece in pieces]
        except (ChatError, UnicodeEncodeError, RecursionError) as failure:
            # An exception would reach the user wrapped in a traceback.
            pieces, texts, in_loss, splits = [], [], [], [0]
            error = str(failure).replace('"', "`").replace("'", "`")
        return [
            np.array(texts, object),
            np.array(in_loss, bool),
            np.array([piece.starts_chunk for piece in pieces], bool),
            np.array(splits, np.int32),
            np.array(error.encode(errors="replace"), object),
        ]

    def _counted(self, chat: Conversation, first: int) -> set[int]:
        """Returns the numbers of the messages whose answers count for the loss."""
        roles = [message["role"] for message in chat.messages]
        answers = [number for number, role in enumerate(roles) if role == "assistant"]
        is_prompt = self._formatter.template.variables["add_generation_prompt"]
        ends_oddly = len(roles) > 1 and roles[-1] not in _ROLES
        if ends_oddly and not (answers or is_prompt or self._loss == "all"):
            raise ChatError(
                f"A chat ends with the role `{roles[-1]}` and has no assistant, so nothing in it "
                "would count for the loss. Give answers the role `assistant`."
            )
        first = max([first, *answers]) if self._loss == "last" else first
        return set(range(first, len(roles))) - chat.unweighted

    def _pieces(self, chat: Conversation) -> list[Piece]:
        try:
            formatter = self._with_tools if "tools" in chat.variables else self._formatter
            pieces = formatter.pieces(chat)
        except RenderError as error:
            raise ChatError(_explained(str(error).rstrip("."), chat)) from None
        if self._formatter.controls.protected:
            text = "\0".join(piece.text for piece in pieces if piece.source)
            if MARK in text:
                raise ChatError(MARK_IN_CHAT)
            self.report_placeholders(text)
        return pieces

    def report_placeholders(self, text: str) -> None:
        """Warns, once for each, of the placeholders that the text of messages spells out."""
        for token in [token for token in self._unreported if token in text]:
            self._unreported = [other for other in self._unreported if other != token]
            warnings.warn(
                f"chat: a message holds {token}, which stays text and is not the model's token. "
                f"If it is a placeholder, pass parse_special={[token]}.",
                ConfigWarning,
                stacklevel=1,
            )


def _explained(cause: str, chat: Conversation) -> str:
    roles = [message["role"] for message in chat.messages]
    order = ", ".join(roles[:_MAX_ROLES_SHOWN] + ["..."] * (len(roles) > _MAX_ROLES_SHOWN))
    fix = ""
    if cause.startswith(LEAVES_OUT) and "." not in cause:
        fix = " Pass a template= that shows it, or remove it from the data."
    return f"The chat template {cause}.{fix} The roles were: {order}."


def _messages(messages: Turns | Sequence[bytes], row: int) -> Any:
    if not isinstance(messages, Turns):
        return _text(messages[row])
    result = []
    for place in range(*messages.row_splits[row : row + 2]):
        others = decoded(_text(messages.extras[place]), f"The field {EXTRA}") or {}
        if not isinstance(others, dict):
            raise ChatError(f"The field {EXTRA} must be a JSON object.")
        role, content = _text(messages.roles[place]), _text(messages.contents[place])
        result.append({"role": role, "content": content, **others})
    return result


def _text(value: bytes) -> str:
    return value.decode(errors="surrogateescape")
