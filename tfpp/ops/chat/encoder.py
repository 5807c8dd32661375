"""Everything between a model's files and the ids of a batch of chats."""

from __future__ import annotations

import dataclasses
import datetime
import json
import os
from collections.abc import Collection, Mapping
from typing import Any, Callable

import tensorflow as tf

from tfpp.op import check_choice, check_flags, engine_name, load_tokenizer, warn
from tfpp.op.building import runs_in_process
from tfpp.ops.chat.compiled import FIX
from tfpp.ops.chat.controls import Controls
from tfpp.ops.chat.conversation import ChatError, Conversation, objects_in
from tfpp.ops.chat.in_graph import GraphRenderer
from tfpp.ops.chat.in_python import PythonRenderer
from tfpp.ops.chat.layout import Formatter
from tfpp.ops.chat.messages import ChatBatch
from tfpp.ops.chat.shapes import Shaper, tool_probe
from tfpp.ops.chat.template import DEFAULT_DATE, RenderError, Template
from tfpp.ops.chat.tokenizing import Pieces, PieceTokenizer
from tfpp.ops.images.placeholders import Placeholders
from tfpp.tokenizers.formats.special_tokens import ROLES
from tfpp.tokenizers.sources.model_files import ModelFile, local_path, read_file
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

_TOKENIZER_OPTIONS = (
    "pattern",
    "special_tokens",
    "add_prefix_space",
    *(f"{role}_token" for role in ROLES),
)
_QUESTION = [{"role": "user", "content": "?"}]
_PROCESSORS_TEMPLATE = "chat_template.json"


@dataclasses.dataclass(frozen=True)
class Settings:
    """The arguments that `chat` and `preference` share. The docstring of `chat` explains them."""

    loss: str = "assistant"
    add_generation_prompt: bool = False
    continue_final_message: bool = False
    drop_reasoning: bool = False
    template: str | None = None
    render: str = "auto"
    parse_special: bool | Collection[str] = False
    date: str | None = None
    images: str | None = None
    image_settings: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        check_choice("loss", self.loss, ("assistant", "last", "all"))
        check_choice("render", self.render, ("auto", "graph", "python"))
        check_flags(drop_reasoning=self.drop_reasoning, **self.variables)
        if self.add_generation_prompt and self.continue_final_message:
            raise ConfigError(
                "add_generation_prompt starts a new message, and continue_final_message goes on "
                "with the last one. Pass only one of them."
            )
        if self.image_settings is not None and self.images is None:
            raise ConfigError("image_settings needs images=, the feature that holds the files.")
        tokens = self.parse_special
        is_list = isinstance(tokens, (list, tuple)) and all(isinstance(t, str) for t in tokens)
        if not (is_list or isinstance(tokens, bool)):
            raise ConfigError(
                f"parse_special must be True, False or a list such as ['<image>'], not {tokens!r}."
            )

    @property
    def variables(self) -> dict[str, bool]:
        """Those that the template sees."""
        return {
            "add_generation_prompt": self.add_generation_prompt,
            "continue_final_message": self.continue_final_message,
        }


class ChatEncoder:
    def __init__(self, model: str, settings: Settings, arguments: Mapping[str, Any]) -> None:
        """`arguments` holds the template's variables, and options for the tokenizer."""
        variables = dict(arguments)
        options = {name: variables.pop(name) for name in _TOKENIZER_OPTIONS if name in variables}
        if "messages" in variables:
            raise ConfigError("messages come from the data; name their feature with inkey=.")
        self.tokenizer = tokenizer = load_tokenizer(model, **options)
        self._counts_all = settings.loss == "all"
        self.placeholders, parsed = None, settings.parse_special
        if settings.images is not None:
            self.placeholders = Placeholders(
                model, settings.images, settings.image_settings, tokenizer
            )
            parsed = parsed is True or [*(parsed or ()), *self.placeholders.tokens]
        # A processor prefers its own template. Without images, a tokenizer's comes first.
        asks = settings.template is None and (self.placeholders or not tokenizer.chat_templates)
        own = _processors_template(model) if asks else None
        try:
            shapers = _shapers(tokenizer, settings, variables, own)
            read = {name for shaper in shapers for name in shaper.template.variables_read}
            _check_read(read, variables, settings)
            controls = Controls(tokenizer.description, shapers[0], parse_special=parsed)
            self._render = _renderer(shapers, controls, settings)
            self.bos_id = tokenizer.bos_token if _starts_with_bos(shapers[0], tokenizer) else None
        except ChatError as error:
            raise ConfigError(str(error)) from None
        self._tokenize = PieceTokenizer(controls.description(), engine_name())

    def __call__(self, batch: ChatBatch) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
        """Returns the ids and the loss mask of each chat. An image is still one placeholder."""
        if self.placeholders:
            pieces = self._render(batch.with_texts(self.placeholders.respelt))
            pieces = pieces._replace(texts=self.placeholders.with_margins(pieces.texts))
        else:
            pieces = self._render(batch)
        ids, mask = self._tokenize(pieces)
        return ids, ids.with_values(tf.ones_like(ids.values)) if self._counts_all else mask


def _renderer(
    shapers: tuple[Shaper, Shaper], controls: Controls, settings: Settings
) -> Callable[[ChatBatch], Pieces]:
    flags = {"finds_answers": settings.loss != "all", "drop_reasoning": settings.drop_reasoning}
    formatter, with_tools = (Formatter(shaper, controls, **flags) for shaper in shapers)
    python = PythonRenderer(formatter, with_tools, loss=settings.loss)
    if settings.render == "python":
        return python
    falls_back = settings.render == "auto" and runs_in_process()
    try:
        return GraphRenderer(formatter, python, loss=settings.loss, falls_back=falls_back)
    except RenderError as error:
        cause = str(error).rstrip(".")
        if not falls_back:
            raise ConfigError(f"the chat template cannot be compiled: it {cause}. {FIX}") from None
    # A template that can render no chat at all is a mistake in the config, and not in the data.
    chat = Conversation([*_QUESTION, {"role": "assistant", "content": "!"}])
    if not (_renders(formatter, chat) or _renders(with_tools, tool_probe())):
        raise ConfigError(f"the chat template {cause}.")
    return python


def _renders(formatter: Formatter, chat: Conversation) -> bool:
    try:
        return bool(formatter.pieces(chat))
    except RenderError:
        return False


def _shapers(
    tokenizer: Tokenizer, settings: Settings, variables: Mapping[str, Any], source: str | None
) -> tuple[Shaper, Shaper]:
    """Returns the template for chats that have no tools of their own, and that for the others.

    `source` is the text of a template that takes the place of the tokenizer's.
    """
    values = {**tokenizer.named_tokens, **variables, **settings.variables}
    shared = {name: objects_in(values.pop(name, None), name) for name in ("tools", "documents")}
    shared = {name: items for name, items in shared.items() if items}
    # As in transformers, a model's "tool_use" template is for the chats that have tools.
    has_second = not (source or settings.template) and "tool_use" in tokenizer.chat_templates
    name = "tool_use" if has_second and "tools" in shared else settings.template
    date = _date(settings.date)
    try:
        source = source or _source(tokenizer, name)
        if shared:
            shaper = Shaper(Template(source, values, date))
            values.update(shaper.shaped_variables(Conversation(_QUESTION, shared)))
        shaper = Shaper(Template(source, values, date))
        if not has_second:
            return shaper, shaper
        return shaper, Shaper(Template(_source(tokenizer, "tool_use"), values, date))
    except RenderError as error:
        raise ConfigError(f"the chat template {str(error).rstrip('.')}.") from None


def _check_read(read: set[str], variables: Mapping[str, Any], settings: Settings) -> None:
    for name in sorted(variables.keys() - read - {"tools", "documents"}):
        hint = did_you_mean(name, [*read, *dataclasses.asdict(settings), "inkey", "outkey"])
        raise ConfigError(f"the chat template has no variable {name!r}.{hint or ' Remove it.'}")
    if settings.date is not None and "strftime_now" not in read:
        dates = sorted(name for name in read if "date" in name.split("_"))
        hint = f" Pass {dates[0]}=, as the text to print." if dates else ""
        warn(f"the chat template never asks for today's date, so date= has no effect.{hint}")


def _starts_with_bos(shaper: Shaper, tokenizer: Tokenizer) -> bool:
    try:
        text = shaper.render(Conversation(_QUESTION)).text
    except RenderError:
        return False
    return tokenizer.bos_token is not None and text.startswith(
        tokenizer.to_piece(tokenizer.bos_token)
    )


def _processors_template(model: str) -> str | None:
    """Returns the text in the chat_template.json of a folder or a hub model, if it has one."""
    # A download must name some file, and the tokenizer's settings are there already.
    wanted = (_PROCESSORS_TEMPLATE, "tokenizer_config.json", "config.json", "tokenizer.json")
    folder = local_path(model, lambda names, _: [name for name in wanted if name in names][:1])
    path = os.path.join(folder, _PROCESSORS_TEMPLATE)
    return _text_of(read_file(path)) if tf.io.gfile.exists(path) else None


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
    return _text_of(file)


def _text_of(file: ModelFile) -> str:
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
