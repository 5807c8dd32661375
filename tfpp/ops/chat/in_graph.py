"""`render="graph"`: the pieces of a batch of chats, by the compiled template."""

from __future__ import annotations

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.ops.chat.compiled import FIX, Chats, first_of, joined, lacks, literal
from tfpp.ops.chat.compiling import compile_template
from tfpp.ops.chat.controls import MARK, MARK_IN_CHAT
from tfpp.ops.chat.layout import Formatter
from tfpp.ops.chat.messages import EXTRA, Batch
from tfpp.ops.chat.template import REASONING_FIELDS, RenderError
from tfpp.ops.chat.tokenizing import Pieces
from tfpp_registry import ConfigError


class GraphRenderer:
    def __init__(self, formatter: Formatter, with_tools: Formatter, *, last_only: bool) -> None:
        try:
            self._renderer = compile_template(formatter)
        except RenderError as error:
            cause = str(error).rstrip(".")
            raise ConfigError(f"the chat template cannot be compiled: it {cause}. {FIX}") from None
        self._formatter, self._last_only = formatter, last_only
        empty_list = r"|\[\s*\]" if _ignores_empty_tools(formatter, with_tools) else ""
        self._no_tools = rf"\s*(null{empty_list})?\s*"
        fields = {"content", *self._renderer.program.fields} - {"role"}
        if fields.intersection(REASONING_FIELDS):
            fields.update(REASONING_FIELDS)
        self._fields = None if None in fields else sorted(filter(None, fields))

    def __call__(self, batch: Batch) -> Pieces:
        if batch.json is not None:
            raise ConfigError(f"the messages are one string. If it is JSON: {FIX}")
        columns, splits = dict(batch.columns), batch.row_splits
        roles, contents = columns.pop("role"), columns.pop("content")
        for name, column in columns.items():
            splits = self._without_field(name, column, splits)
        if batch.tools is not None:
            is_empty = tf.strings.regex_full_match(batch.tools.values, self._no_tools)
            splits = require(
                tf.reduce_all(is_empty), [f"A chat has a list of tools. {FIX}"], splits
            )
        if self._formatter.controls.protected:
            splits = require(lacks(joined(contents), MARK), [MARK_IN_CHAT], splits)
        output = self._renderer(Chats(roles, contents, splits))
        in_loss = output.is_last_answer if self._last_only else output.answers >= 0
        return Pieces(output.texts, in_loss, output.starts_chunk, output.row_splits)

    def _without_field(self, name: str, column: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
        """Returns `value`, or fails if a message has a field that the template reads."""
        if name == EXTRA:
            names = '[^"]*' if self._fields is None else "|".join(map(literal, self._fields))
            is_read = tf.strings.regex_full_match(column, f'(?s).*[{{,]\\s*"({names})"\\s*:.*')
            found = tf.strings.regex_replace(
                first_of(column, is_read), f'(?s).*?[{{,]\\s*"({names})"\\s*:.*', r"\1"
            )
        elif self._fields is None or name in self._fields:
            if column.dtype != tf.string:
                raise ConfigError(f"the chat template reads the messages' {name!r}. {FIX}")
            is_read, found = column != "", name
        else:
            return value
        message = ["A message has more than plain text in its field `", found, f"`. {FIX}"]
        return require(~tf.reduce_any(is_read), message, value)


def _ignores_empty_tools(formatter: Formatter, with_tools: Formatter) -> bool:
    """Llama 3.1 introduces its tools even when their list is empty."""
    roles = ["system", "user", "assistant", "user"]
    chats = [[{"role": role, "content": "?"} for role in roles[start:]] for start in (0, 1)]

    def outcome(renderer: Formatter, chat: list[dict[str, str]], tools: object) -> object:
        try:
            return renderer.pieces(chat, tools)
        except RenderError as error:
            return str(error)

    return all(outcome(formatter, chat, None) == outcome(with_tools, chat, []) for chat in chats)
