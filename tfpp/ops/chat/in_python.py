"""`render="python"`: the pieces of a batch of chats, by running the template for each."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.ops.chat.controls import MARK, MARK_IN_CHAT
from tfpp.ops.chat.layout import Formatter, Piece
from tfpp.ops.chat.messages import EXTRA, NO_MESSAGES, Batch
from tfpp.ops.chat.template import RenderError
from tfpp.ops.chat.tokenizing import Pieces
from tfpp.ops.chat.traced import NO_MESSAGE

_JSON_COLUMNS = ("tool_calls", "tool_responses")


class _ChatError(ValueError):
    pass


class PythonRenderer:
    def __init__(self, formatter: Formatter, with_tools: Formatter, *, last_only: bool) -> None:
        self._formatter, self._with_tools, self._last_only = formatter, with_tools, last_only

    def __call__(self, batch: Batch) -> Pieces:
        inputs = {"columns": dict(batch.columns), "row_splits": batch.row_splits}
        if batch.json is not None:
            inputs["json"] = batch.json
        if batch.tools is not None:
            inputs["tools"] = [batch.tools.values, batch.tools.row_splits]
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
        pieces: list[Piece] = []
        in_loss, splits, error = [], [0], ""
        try:
            for row in range(len(inputs["row_splits"]) - 1):
                messages = _messages(inputs, row)
                own = self._pieces(messages, _tools(inputs, row))
                answers = [n for n, m in enumerate(messages) if m.get("role") == "assistant"]
                least = max([0, *answers]) if self._last_only else 0
                in_loss += [piece.answer != NO_MESSAGE and piece.answer >= least for piece in own]
                pieces += own
                splits.append(len(pieces))
            texts = [piece.text.encode(errors="surrogateescape") for piece in pieces]
        except (_ChatError, UnicodeEncodeError) as failure:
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

    def _pieces(self, messages: Sequence[Mapping[str, Any]], tools: Any) -> list[Piece]:
        try:
            pieces = (self._formatter if tools is None else self._with_tools).pieces(
                messages, tools
            )
        except RenderError as error:
            roles = [str(message.get("role")) for message in messages]
            order = ", ".join(roles[:12] + ["..."] * (len(roles) > 12))
            cause = str(error).rstrip(".")
            raise _ChatError(f"The chat template {cause}. The roles were: {order}.") from None
        if self._formatter.controls.protected and any(p.source and MARK in p.text for p in pieces):
            raise _ChatError(MARK_IN_CHAT)
        return pieces


def _messages(inputs: Mapping[str, Any], row: int) -> list[dict[str, Any]]:
    if "json" in inputs:
        messages = _parse(inputs["json"][row], "The messages", list) or []
        if not all(isinstance(message, dict) for message in messages):
            raise _ChatError("The messages must be a JSON list of objects.")
    else:
        places = range(*inputs["row_splits"][row : row + 2])
        messages = [_message(inputs["columns"], place) for place in places]
    if not messages:
        raise _ChatError(NO_MESSAGES)
    return messages


def _message(columns: Mapping[str, np.ndarray], place: int) -> dict[str, Any]:
    message: dict[str, Any] = {}
    for name in ("role", "content", *columns):
        value = columns[name][place]
        if name in _JSON_COLUMNS:
            message[name] = _parse(value, f"The field {name}", list)
        elif not isinstance(value, bytes):
            message[name] = value.item()
        elif name != EXTRA and (value or name in ("role", "content")):
            message[name] = value.decode(errors="surrogateescape")
    if EXTRA in columns:
        message.update(_parse(columns[EXTRA][place], f"The field {EXTRA}", dict) or {})
    return message


def _tools(inputs: Mapping[str, Any], row: int) -> list[Any] | None:
    if "tools" not in inputs:
        return None
    texts, splits = inputs["tools"]
    values = [
        _parse(text, "The tools", (list, dict)) for text in texts[splits[row] : splits[row + 1]]
    ]
    lists = [[value] if isinstance(value, dict) else value for value in values if value is not None]
    return [tool for tools in lists for tool in tools] if lists else None


def _parse(text: Any, what: str, kind: Any) -> Any:
    try:
        value = json.loads(text) if text else None
    except (ValueError, TypeError, RecursionError) as error:
        raise _ChatError(f"{what} must be JSON text: {error}.") from None
    if value is not None and not isinstance(value, kind):
        raise _ChatError(f"{what} must be a JSON {'object' if kind is dict else 'list'}.")
    return value
