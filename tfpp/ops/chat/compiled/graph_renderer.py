"""Makes the pieces of a batch of chats with the compiled template, as far as that can."""

from __future__ import annotations

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.graph.tensors import take_rows
from tfpp.ops.chat.compiled.compiler import compile_template
from tfpp.ops.chat.compiled.table_renderer import Obstacle, TableRenderer
from tfpp.ops.chat.compiled.tables import USE_PYTHON
from tfpp.ops.chat.jinja.template import RenderError
from tfpp.ops.chat.messages import json_text
from tfpp.ops.chat.messages.batch import ChatBatch, MessageBatch
from tfpp.ops.chat.messages.conversation import (
    CALL_FIELDS,
    REASONING_FIELDS,
    WEIGHT_FIELDS,
    ContentParts,
    Conversation,
)
from tfpp.ops.chat.messages.vectors import contains_any, first_where, row_numbers
from tfpp.ops.chat.rendering.control_tokens import MARK, MARK_IN_CHAT
from tfpp.ops.chat.rendering.formatter import ChatFormatter
from tfpp.ops.chat.rendering.pieces import PieceBatch
from tfpp.ops.chat.rendering.python_renderer import PythonRenderer
from tfpp_registry import ConfigError

# The ways in which readers and data sets spell "no tools". The text may have been encoded twice.
_EMPTY_JSON = r'\s*"?\s*(null|\[\s*(null\s*)?\]|\{\s*\})?\s*"?\s*'
_INPUT_DESCRIPTIONS = {"tools": "a list of tools", "documents": "a list of documents"}


class GraphRenderer:
    """Renders plain chats with graph ops alone.

    Args:
        formatter: The template. RenderError is raised if it cannot be compiled.
        python: The renderer for all other chats.
        loss: The argument of `chat`.
        falls_back: Whether `python` may be used. If not, such a chat is an error.
    """

    def __init__(
        self, formatter: ChatFormatter, python: PythonRenderer, *, loss: str, falls_back: bool
    ) -> None:
        compiled = compile_template(formatter)
        self._render_with_tables = TableRenderer(compiled)
        self._control_tokens, self._counts_only_last = formatter.control_tokens, loss == "last"
        self._python, self._falls_back = python, falls_back
        self._can_join_parts = _can_join_parts(formatter)
        # Calls, reasoning and weights matter even if the template ignores them.
        fields = {*CALL_FIELDS, *REASONING_FIELDS, *WEIGHT_FIELDS, *compiled.fields_read} - {"role"}
        names = None if None in fields else sorted(filter(None, fields))
        self._unsupported_field = json_text.field_pattern(names)

    def __call__(self, batch: ChatBatch) -> PieceBatch:
        messages = batch.messages
        if not isinstance(messages, MessageBatch):
            if self._falls_back:
                return self._python(batch)
            raise ConfigError(f"the messages are one string. If it is JSON: {USE_PYTHON}")
        splits = tf.cast(messages.row_splits, tf.int32)
        chats = row_numbers(splits)
        contents, is_counted, field_obstacle = self._read_extras(messages, chats)
        rendered, obstacles = self._render_with_tables(messages.roles, contents, splits)
        obstacles = [field_obstacle, *self._find_obstacles(batch, contents, chats), *obstacles]

        if batch.prompt_sizes is not None:
            prompt_ends = splits[:-1] + tf.cast(batch.prompt_sizes, tf.int32)
            is_counted &= tf.range(splits[-1]) >= tf.gather(prompt_ends, chats)
        in_loss = tf.gather(tf.concat([[False], is_counted], 0), rendered.answers + 1)
        if self._counts_only_last:
            in_loss &= rendered.is_last_answer
        pieces = PieceBatch(rendered.texts, in_loss, rendered.starts_chunk, rendered.row_splits)

        if self._falls_back:
            return self._fall_back(pieces, batch, obstacles)
        if tf.executing_eagerly():
            self._python.warn_of_placeholders(b"\0".join(contents.numpy()).decode(errors="replace"))
        texts = pieces.texts
        for obstacle in obstacles:
            texts = require(tf.size(obstacle.chats) == 0, obstacle.message, texts)
        return pieces._replace(texts=texts)

    def _read_extras(
        self, messages: MessageBatch, chats: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, Obstacle]:
        """Reads the extra fields that the graph understands: parts of text, and weights.

        Returns:
            Each message's text, whether its weight lets it count, and the obstacle for the chats
            that have any other field that matters.
        """
        indices = tf.where(messages.extras != "")
        extras = tf.gather_nd(messages.extras, indices)
        has_parts, texts, extras = json_text.take_text_parts(extras, several=self._can_join_parts)
        is_zero, extras = json_text.take_weights(extras)
        texts = tf.where(has_parts, texts, tf.gather_nd(messages.contents, indices))
        contents = tf.tensor_scatter_nd_update(messages.contents, indices, texts)
        is_counted = tf.tensor_scatter_nd_update(tf.ones_like(chats, tf.bool), indices, ~is_zero)

        pattern = self._unsupported_field
        is_unsupported = tf.strings.regex_full_match(extras, pattern)
        name = tf.strings.regex_replace(first_where(extras, is_unsupported), pattern, r"\1\2")
        message = ["A message has more than plain text in its field `", name, f"`. {USE_PYTHON}"]
        obstacle = Obstacle.where(is_unsupported, tf.gather_nd(chats, indices), message)
        return contents, is_counted, obstacle

    def _find_obstacles(
        self, batch: ChatBatch, contents: tf.Tensor, chats: tf.Tensor
    ) -> list[Obstacle]:
        obstacles = []
        for name, texts in batch.inputs.items():
            is_given = ~tf.strings.regex_full_match(texts, _EMPTY_JSON)
            message = [f"A chat has {_INPUT_DESCRIPTIONS.get(name, name)}. {USE_PYTHON}"]
            obstacles.append(Obstacle.where(is_given, tf.range(tf.size(texts)), message))
        if self._control_tokens.protected:
            # A chat that spells a placeholder goes to Python too, since only Python can warn.
            strings = [MARK, *(self._control_tokens.placeholders if self._falls_back else ())]
            obstacles.append(Obstacle.where(contains_any(contents, strings), chats, [MARK_IN_CHAT]))
        return obstacles

    def _fall_back(
        self, pieces: PieceBatch, batch: ChatBatch, obstacles: list[Obstacle]
    ) -> PieceBatch:
        """Renders the chats that met an obstacle again, in Python."""
        chats = tf.sort(tf.unique(tf.concat([obstacle.chats for obstacle in obstacles], 0)).y)
        return tf.cond(
            tf.size(chats) > 0,
            lambda: _replace_chats(pieces, chats, self._python(batch, chats)),
            lambda: pieces,
        )


def _replace_chats(old: PieceBatch, chats: tf.Tensor, new: PieceBatch) -> PieceBatch:
    """Returns `old`, with the chats of `new` at the indices `chats`."""
    count = tf.size(old.row_splits) - 1
    new_rows = count + tf.range(tf.size(chats))
    order = tf.tensor_scatter_nd_update(tf.range(count), chats[:, None], new_rows)
    splits = tf.concat([old.row_splits, old.row_splits[-1] + new.row_splits[1:]], 0)
    texts, in_loss, starts_chunk = (
        take_rows(tf.concat(pair, 0), splits, order) for pair in zip(old.vectors, new.vectors)
    )
    splits = tf.cast(texts.row_splits, tf.int32)
    return PieceBatch(texts.values, in_loss.values, starts_chunk.values, splits)


def _can_join_parts(formatter: ChatFormatter) -> bool:
    """Whether several parts of text give what their joined text gives. Gemma trims each part."""

    def render(roles: list[str], content: object) -> str | None:
        chat = Conversation([{"role": role, "content": content} for role in roles])
        try:
            return "".join(piece.text for piece in formatter.make_pieces(chat))
        except RenderError:
            return None

    parts = ContentParts({"type": "text", "text": text} for text in (" a ", " b "))
    turns = ["user", "assistant"] * 2
    return all(render(r, parts) == render(r, " a  b ") for r in (["system", *turns], turns))
