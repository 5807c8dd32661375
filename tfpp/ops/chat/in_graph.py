"""The pieces of a batch of chats, by the compiled template."""

from __future__ import annotations

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.graph.tensors import take_rows
from tfpp.ops.chat import json_text
from tfpp.ops.chat.compiled import (
    FIX,
    Chats,
    Obstacle,
    first_of,
    holding,
    row_numbers,
)
from tfpp.ops.chat.compiling import compile_template
from tfpp.ops.chat.controls import MARK, MARK_IN_CHAT
from tfpp.ops.chat.conversation import (
    CALL_FIELDS,
    REASONING_FIELDS,
    WEIGHT_FIELDS,
    Conversation,
    Parts,
)
from tfpp.ops.chat.in_python import PythonRenderer
from tfpp.ops.chat.layout import Formatter
from tfpp.ops.chat.messages import ChatBatch, Turns
from tfpp.ops.chat.template import RenderError
from tfpp.ops.chat.tokenizing import Pieces
from tfpp_registry import ConfigError

# No tools, as readers and data sets spell that. The text may have been encoded twice.
_NOTHING = r'\s*"?\s*(null|\[\s*(null\s*)?\]|\{\s*\})?\s*"?\s*'
_WHAT = {"tools": "a list of tools", "documents": "a list of documents"}


class GraphRenderer:
    """Renders plain chats with graph ops alone.

    Any other chat goes to `python` if `falls_back`, and is otherwise an error.
    """

    def __init__(
        self, formatter: Formatter, python: PythonRenderer, *, loss: str, falls_back: bool
    ) -> None:
        """Raises RenderError if the template cannot be compiled."""
        self._renderer = compile_template(formatter)
        self._controls, self._last_only = formatter.controls, loss == "last"
        self._python, self._falls_back = python, falls_back
        self._joins_parts = _joins_parts(formatter)
        # These fields matter even to a template that ignores them.
        always = {*CALL_FIELDS, *REASONING_FIELDS, *WEIGHT_FIELDS}
        fields = (always | self._renderer.program.fields) - {"role"}
        names = None if None in fields else sorted(filter(None, fields))
        self._unplain = json_text.field_pattern(names)

    def __call__(self, batch: ChatBatch) -> Pieces:
        turns = batch.messages
        if not isinstance(turns, Turns):
            if self._falls_back:
                return self._python(batch)
            raise ConfigError(f"the messages are one string. If it is JSON: {FIX}")
        splits = tf.cast(turns.row_splits, tf.int32)
        rows = row_numbers(splits)
        contents, counts, unplain = self._read_extras(turns, rows)
        output, obstacles = self._renderer(Chats(turns.roles, contents, splits))
        obstacles = [unplain, *self._obstacles(batch, contents, rows), *obstacles]
        if batch.prompt_sizes is not None:
            firsts = splits[:-1] + tf.cast(batch.prompt_sizes, tf.int32)
            counts &= tf.range(splits[-1]) >= tf.gather(firsts, rows)
        in_loss = tf.gather(tf.concat([[False], counts], 0), output.answers + 1)
        in_loss &= output.is_last_answer if self._last_only else True
        piece_splits = tf.cast(output.row_splits, tf.int32)
        pieces = Pieces(output.texts, in_loss, output.starts_chunk, piece_splits)
        if self._falls_back:
            return self._with_fallback(pieces, batch, obstacles)
        if tf.executing_eagerly():
            self._python.report_placeholders(b"\0".join(contents.numpy()).decode(errors="replace"))
        texts = pieces.texts
        for obstacle in obstacles:
            texts = require(tf.size(obstacle.chats) == 0, obstacle.message, texts)
        return pieces._replace(texts=texts)

    def _read_extras(self, turns: Turns, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, Obstacle]:
        """Returns each message's text and whether it counts, and the chats that hold more."""
        places = tf.where(turns.extras != "")
        extras = tf.gather_nd(turns.extras, places)
        has_parts, texts, extras = json_text.take_text_parts(extras, several=self._joins_parts)
        is_zero, extras = json_text.take_weights(extras)
        texts = tf.where(has_parts, texts, tf.gather_nd(turns.contents, places))
        contents = tf.tensor_scatter_nd_update(turns.contents, places, texts)
        counts = tf.tensor_scatter_nd_update(tf.ones_like(rows, tf.bool), places, ~is_zero)
        is_unplain = tf.strings.regex_full_match(extras, self._unplain)
        name = tf.strings.regex_replace(first_of(extras, is_unplain), self._unplain, r"\1\2")
        message = ["A message has more than plain text in its field `", name, f"`. {FIX}"]
        return contents, counts, Obstacle.where(is_unplain, tf.gather_nd(rows, places), message)

    def _obstacles(self, batch: ChatBatch, contents: tf.Tensor, rows: tf.Tensor) -> list[Obstacle]:
        result = []
        for name, texts in batch.columns.items():
            is_given = ~tf.strings.regex_full_match(texts, _NOTHING)
            message = [f"A chat has {_WHAT.get(name, name)}. {FIX}"]
            result.append(Obstacle.where(is_given, tf.range(tf.size(texts)), message))
        if self._controls.protected:
            # Only Python can warn of a placeholder.
            strings = [MARK, *(self._controls.placeholders if self._falls_back else ())]
            result.append(Obstacle.where(holding(contents, strings), rows, [MARK_IN_CHAT]))
        return result

    def _with_fallback(self, pieces: Pieces, batch: ChatBatch, obstacles: list[Obstacle]) -> Pieces:
        """Replaces the pieces of the chats that met an obstacle with the template's own."""
        chats = tf.sort(tf.unique(tf.concat([obstacle.chats for obstacle in obstacles], 0)).y)

        def replaced() -> Pieces:
            others, count = self._python(batch, chats), tf.size(pieces.row_splits) - 1
            new_rows = count + tf.range(tf.size(chats))
            order = tf.tensor_scatter_nd_update(tf.range(count), chats[:, None], new_rows)
            ends = pieces.row_splits[-1] + others.row_splits[1:]
            splits = tf.concat([pieces.row_splits, ends], 0)
            taken = [take_rows(tf.concat(x, 0), splits, order) for x in zip(pieces[:3], others)]
            return Pieces(*(x.values for x in taken), tf.cast(taken[0].row_splits, tf.int32))  # type: ignore[call-arg]

        return tf.cond(tf.size(chats) > 0, replaced, lambda: pieces)


def _joins_parts(formatter: Formatter) -> bool:
    """Whether several parts of text give what their joined text gives. Gemma trims each."""

    def outcome(roles: list[str], content: object) -> object:
        chat = Conversation([{"role": role, "content": content} for role in roles])
        try:
            return "".join(piece.text for piece in formatter.pieces(chat))
        except RenderError:
            return None

    parts = Parts({"type": "text", "text": text} for text in (" a ", " b "))
    roles = ["system", "user", "assistant", "user", "assistant"]
    return all(outcome(some, parts) == outcome(some, " a  b ") for some in (roles, roles[1:]))
