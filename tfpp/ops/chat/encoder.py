"""Everything between a model's files and the ids of a batch of chats."""

from __future__ import annotations

import datetime
import json
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfpp.ops.chat.controls import Controls
from tfpp.ops.chat.in_graph import GraphRenderer
from tfpp.ops.chat.in_python import PythonRenderer
from tfpp.ops.chat.layout import Formatter
from tfpp.ops.chat.messages import Batch
from tfpp.ops.chat.template import DEFAULT_DATE, RenderError, Template
from tfpp.ops.chat.tokenizing import PieceTokenizer
from tfpp.tokenizers.files import local_path, read_file
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError

RENDERERS: dict[str, Any] = {"graph": GraphRenderer, "python": PythonRenderer}
LOSSES = ("assistant", "last", "all")


class ChatEncoder:
    def __init__(
        self,
        tokenizer: Tokenizer,
        engine: str,
        *,
        template: str | None,
        render: str,
        loss: str,
        parse_special: bool,
        date: str | None,
        variables: Mapping[str, Any],
    ) -> None:
        values = {**tokenizer.named_tokens, **variables}
        jinja = with_tools = None
        # As in transformers, a model's "tool_use" template is for the chats that have tools.
        if template is None and "tool_use" in tokenizer.chat_templates:
            with_tools = _template(tokenizer.chat_templates["tool_use"], values, date)
            jinja = with_tools if values.get("tools") is not None else None
        jinja = jinja or _template(_source(tokenizer, template), values, date)
        self.variables_read = jinja.variables_read | ({"tools"} if with_tools else set())
        controls = Controls(tokenizer.description, jinja, parse_special=parse_special)
        formatters = [
            Formatter(each, controls, finds_answers=loss != "all")
            for each in (jinja, with_tools or jinja)
        ]
        self._render = RENDERERS[render](*formatters, last_only=loss == "last")
        self._tokenize = PieceTokenizer(controls.description(), engine)
        self._counts_all = loss == "all"
        self.bos_id = tokenizer.bos_token if _starts_with_bos(jinja, tokenizer) else None

    def __call__(self, batch: Batch) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
        """Returns the ids and the loss mask of each chat."""
        ids, mask = self._tokenize(self._render(batch))
        return ids, ids.with_values(tf.ones_like(ids.values)) if self._counts_all else mask


def _template(source: str, variables: Mapping[str, Any], date: str | None) -> Template:
    try:
        return Template(source, variables, _date(date))
    except RenderError as error:
        raise ConfigError(f"the chat template {str(error).rstrip('.')}.") from None


def _starts_with_bos(template: Template, tokenizer: Tokenizer) -> bool:
    try:
        text = template.render([{"role": "user", "content": "?"}]).text
    except RenderError:
        return False
    return tokenizer.bos_token is not None and text.startswith(
        tokenizer.to_piece(tokenizer.bos_token)
    )


def _source(tokenizer: Tokenizer, name: str | None) -> str:
    templates = tokenizer.chat_templates
    if (name or "default") in templates:
        return templates[name or "default"]
    model = tokenizer.source.name
    own = f"{model} has the templates {sorted(templates)}" if templates else f"{model} has none"
    if name is None:
        raise ConfigError(
            f"there is no default chat template: {own}. Pass template=, a name or a file."
        )
    try:
        file = read_file(local_path(name), may_be_anything=True)
    except ConfigError as error:
        raise ConfigError(f"template={name!r} is no name, as {own}, and no file: {error}") from None
    if not file.name.endswith(".json"):
        return file.text()
    source = file.json().get("chat_template")
    if not isinstance(source, str):
        raise file.error(f"must have one text as its chat_template, not {json.dumps(source)[:40]}.")
    return source


def _date(text: str | None) -> datetime.datetime:
    try:
        return DEFAULT_DATE if text is None else datetime.datetime.fromisoformat(text)
    except (ValueError, TypeError):
        raise ConfigError(f"date must be written like '2025-01-31', not {text!r}.") from None
